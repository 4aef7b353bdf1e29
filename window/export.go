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
	return t.export(now, from, size, chunk, func(*record) bool { return true })
}

// Save is Export for a snapshot. Unless whole, it leaves out the keys that have not
// changed since Save last wrote them.
func (t *Table) Save(now Micros, from Position, size int, chunk []byte, whole bool) ([]byte, Position) {
	if from == 0 {
		if !whole && !t.unsaved {
			return chunk, from
		}
		t.unsaved = false
	}
	return t.export(now, from, size, chunk, func(rec *record) bool {
		wanted := whole || rec.unsaved
		rec.unsaved = false
		return wanted
	})
}

// Unsaved reports whether Save has anything new to write.
func (t *Table) Unsaved() bool { return t.unsaved }

func (t *Table) export(now Micros, from Position, size int, chunk []byte, wanted func(*record) bool) ([]byte, Position) {
	if from == 0 || int(from) > t.len {
		from = Position(t.len)
	}
	b := wire.Buffer(chunk)
	size += len(b)
	for scanned := 0; from > 0 && len(b) < size && scanned < maxExportScan; scanned++ {
		from--
		if rec := t.record(int(from)); wanted(rec) && rec.expiry() > now {
			rec.appendKey(&b, now)
		}
	}
	return b, from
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
	t.record(t.len-1).appendKey((*wire.Buffer)(&chunk), now)
	t.remove(t.len - 1)
	t.unsaved = true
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

// Restore reads a chunk that this table's Save wrote, in place of what it had of those keys.
func (t *Table) Restore(now Micros, chunk []byte) error {
	return t.eachWhole(now, chunk, func(rec *record, l *log) { rec.makeRoomFor(now, l.header.logName).replace(*l) })
}

func (t *Table) eachWhole(now Micros, chunk []byte, visit func(*record, *log)) error {
	return EachKey(chunk, func(rule, key string, patch []byte) error {
		rec := t.findOrInsert(rule, key)
		defer t.changed(rec, rec.bytes())
		r := wire.NewReader(patch)
		for r.More() {
			if f := r.Field(); f.Number == pieceWhole {
				l, err := t.readWhole(now, f.Bytes)
				if err != nil {
					return err
				} else if l.header != nil {
					visit(rec, &l)
				}
			}
		}
		return r.Err()
	})
}

// ImportAnonymous is Import for only the logs of a chunk whose author is anonymous.
func (t *Table) ImportAnonymous(now Micros, chunk []byte) error {
	return t.eachWhole(now, chunk, func(rec *record, l *log) {
		if l.header.author.anonymous() {
			t.mergeLog(now, rec, l)
		}
	})
}
