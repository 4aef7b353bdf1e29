package window

import "github.com/ringfence-go/ringfence/internal/wire"

// A Position says where an export goes on. An export starts at the zero
// Position, and has ended when it returns to it.
type Position struct {
	Records  uint32 // how many are left, the current one included
	Segments uint32 // how many are left of the current record; zero means all
}

// maxExportScan bounds one Export over a table full of expired keys.
const maxExportScan = 8192

// Export appends about size bytes of the table to chunk, in the form that Import
// reads. The table may change between calls: the chunks together hold at least
// what it held at the first.
func (t *Table) Export(now Micros, from Position, size int, chunk []byte) ([]byte, Position) {
	return t.export(now, from, size, chunk, func(*segment) bool { return true })
}

// Save is Export for a snapshot. Unless whole, it leaves out the segments that
// have not changed since Save last wrote them.
func (t *Table) Save(now Micros, from Position, size int, chunk []byte, whole bool) ([]byte, Position) {
	if from == (Position{}) {
		if !whole && !t.unsaved {
			return chunk, from
		}
		t.unsaved = false
	}
	return t.export(now, from, size, chunk, func(s *segment) bool {
		wanted := whole || s.unsaved
		s.unsaved = false
		return wanted
	})
}

// Unsaved reports whether Save has anything new to write.
func (t *Table) Unsaved() bool { return t.unsaved }

func (t *Table) export(now Micros, from Position, size int, chunk []byte, wanted func(*segment) bool) ([]byte, Position) {
	if from.Records == 0 || int(from.Records) > t.len {
		from = Position{Records: uint32(t.len)}
	}
	b := wire.Buffer(chunk)
	size += len(b)
	var patch wire.Buffer
	for scanned := 0; from.Records > 0 && len(b) < size && scanned < maxExportScan; scanned++ {
		rec := t.record(int(from.Records) - 1)
		left := rec.len()
		if rec.lastExpiry() <= now {
			left = 0
		} else if from.Segments > 0 {
			left = min(left, int(from.Segments))
		}
		for patch = patch[:0]; left > 0 && len(b)+len(patch) < size; left-- {
			if s := rec.at(left - 1); wanted(s) {
				s.appendPiece(&patch, now, s.first, s.end())
			}
		}
		if len(patch) > 0 {
			rec.appendPatch(&b, patch)
		}
		if from.Segments = uint32(left); left == 0 {
			from.Records--
		}
	}
	return b, from
}

// ExportKey appends one key to chunk, and stops short once that is above size.
func (t *Table) ExportKey(now Micros, rule, key string, size int, chunk []byte) []byte {
	b := wire.Buffer(chunk)
	if rec := t.find(t.hash(rule, key), rule, key); rec != nil {
		var patch wire.Buffer
		for i := 0; i < rec.len() && len(b)+len(patch) <= size; i++ {
			s := rec.at(i)
			s.appendPiece(&patch, now, s.first, s.end())
		}
		if len(patch) > 0 {
			rec.appendPatch(&b, patch)
		}
	}
	return b
}

func (rec *record) appendPatch(b *wire.Buffer, patch []byte) {
	rule, key := rec.names()
	b.Text(rule)
	b.Text(key)
	b.Bytes(patch)
}

// Import merges a chunk that Export wrote. Unlike Merge it keeps what has run out of
// a key, whose live segments may come in the next chunk.
func (t *Table) Import(now Micros, chunk []byte) error {
	r := wire.NewReader(chunk)
	for r.More() {
		rule, key, patch := r.Text(), r.Text(), r.Bytes()
		if len(patch) == 0 {
			continue
		}
		if _, err := t.mergeInto(t.findOrInsert(rule, key), now, patch); err != nil {
			return err
		}
	}
	return r.Err()
}
