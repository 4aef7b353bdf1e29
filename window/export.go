package window

import "github.com/ringfence-go/ringfence/internal/wire"

// A Position says where an export goes on. An export starts at zero, and has ended when
// it returns to zero. The table may change meanwhile: the export holds at least what the
// table held at its start.
type Position uint32

// maxExportScan bounds one step over a table full of expired keys.
const maxExportScan = 8192

// Export appends about size bytes of the table to chunk, in the form that Import reads.
func (t *Table) Export(now Micros, from Position, size int, chunk []byte) ([]byte, Position) {
	size += len(chunk)
	next := t.scan(now, from, func(rec *record) bool {
		rec.appendKey((*wire.Buffer)(&chunk), now)
		return len(chunk) < size
	})
	return chunk, next
}

// scan visits the keys that have not expired, for as long as visit wants more. It may remove the key that it is given.
func (t *Table) scan(now Micros, from Position, visit func(*record) (more bool)) Position {
	if from == 0 || int(from) > t.len {
		from = Position(t.len)
	}
	for scanned, more := 0, true; from > 0 && more && scanned < maxExportScan; scanned++ {
		from--
		if rec := t.record(int(from)); rec.expiry() > now {
			more = visit(rec)
		}
	}
	return from
}

func (rec *record) appendKey(b *wire.Buffer, now Micros) {
	rule, key := rec.names()
	b.Text(rule)
	b.Text(key)
	start := b.Open()
	rec.appendLogs(b, now)
	b.Close(start)
}

func (rec *record) appendLogs(b *wire.Buffer, now Micros) {
	for l := range rec.logs {
		if l.expiry() > now {
			l.appendWhole(b, now)
		}
	}
}

// ExportKey appends one key to chunk.
func (t *Table) ExportKey(now Micros, rule, key string, chunk []byte) []byte {
	if rec := t.find(rule, key); rec != nil {
		rec.appendKey((*wire.Buffer)(&chunk), now)
	}
	return chunk
}

// Whole appends a patch that brings any copy of the key up to date.
func (t *Table) Whole(now Micros, rule, key string, patch []byte) []byte {
	if rec := t.find(rule, key); rec != nil {
		rec.appendLogs((*wire.Buffer)(&patch), now)
	}
	return patch
}

// TakeOut removes any one key from a table that is not empty, and appends it to chunk.
func (t *Table) TakeOut(now Micros, chunk []byte) []byte {
	rec := t.record(t.len - 1)
	rule, key := rec.names()
	rec.appendKey((*wire.Buffer)(&chunk), now)
	t.enter(keyRemoved, rule, key, nil)
	t.remove(t.len - 1)
	return chunk
}

// EachKey passes on the keys of a chunk, each with its patch, until visit fails.
func EachKey(chunk []byte, visit func(rule, key string, patch []byte) error) error {
	r := wire.NewReader(chunk)
	for r.More() {
		if rule, key, patch := r.Text(), r.Text(), r.Bytes(); r.Err() == nil {
			if err := visit(rule, key, patch); err != nil {
				return err
			}
		}
	}
	return r.Err()
}

// Import merges a chunk.
func (t *Table) Import(now Micros, chunk []byte) error {
	return EachKey(chunk, func(rule, key string, patch []byte) error {
		_, err := t.Merge(now, rule, key, patch)
		return err
	})
}

// IsAnonymous reports whether a chunk comes from an anonymous table, so that merging it twice would count it twice.
func IsAnonymous(chunk []byte) bool {
	r := wire.NewReader(chunk)
	r.Text()
	r.Text()
	patch := wire.NewReader(r.Bytes())
	piece := wire.NewReader(patch.Field().Bytes)
	readLogName(&piece)
	return readAuthor(&piece).anonymous() && piece.Err() == nil
}
