package window

import (
	"math"

	"github.com/ringfence-go/ringfence/internal/wire"
)

// maxSpan bounds the times in a piece, far above the longest window.
const maxSpan = 1 << 50

// A piece is a run of one segment's entries, and a patch is a list of pieces of
// one key. Times travel as time left, so tables need no common clock, and delay
// on the way only makes an entry count longer.
type piece struct {
	log         Micros
	id          uint64
	floor, from uint32
	count       uint32
	// left is the time left to the first entry or, without any, to the segment.
	left Micros
}

// logEnded, as the time left in a piece without entries, says that its whole log is gone.
const logEnded = -1

func (s *segment) appendRange(b *wire.Buffer, from, to uint32) {
	b.Int(int64(s.log))
	b.Fixed(s.id)
	b.Uint(uint64(s.first))
	b.Uint(uint64(from - s.first))
	b.Uint(uint64(to - from))
}

func (s *segment) appendLogEnded(b *wire.Buffer) {
	s.appendRange(b, s.end(), s.end())
	b.Int(logEnded)
}

func (s *segment) appendPiece(b *wire.Buffer, now Micros, from, to uint32) {
	if s.appendRange(b, from, to); from == to {
		b.Int(int64(max(0, s.tail-now)))
		return
	}
	c := s.fromIndex(from)
	previous := c.expires
	b.Int(int64(previous - now))
	for range to - from {
		e := c.newer()
		b.Uint(uint64(e.expires - previous))
		b.Uint(uint64(e.cost))
		b.Uint(uint64(e.cancelled))
		previous = e.expires
	}
}

func readPiece(r *wire.Reader) (p piece) {
	p.log, p.id = Micros(r.Int()), r.Fixed()
	p.floor = uint32(r.UpTo(maxEntryIndex))
	p.from = p.floor + uint32(r.UpTo(uint64(maxEntryIndex-p.floor)))
	p.count = uint32(r.UpTo(uint64(math.MaxUint32 - p.from)))
	p.left = Micros(r.Int())
	if p.log == 0 || p.left < -maxSpan || p.left > maxSpan {
		r.Fail()
	}
	return p
}

func readEntry(r *wire.Reader, previous Micros) (e entry) {
	e.expires = previous + Micros(r.UpTo(maxSpan))
	e.cost = int64(r.UpTo(maxEntryCost))
	e.cancelled = int64(r.UpTo(uint64(e.cost)))
	return e
}

// Merge adds another table's patch to a key. If a piece starts beyond what this
// table holds of its segment, Merge leaves it out and returns a description of
// the hole, which the other table's Fill turns into a patch.
func (t *Table) Merge(now Micros, rule, key string, patch []byte) (holes []byte, err error) {
	if len(patch) == 0 {
		return nil, nil
	}
	rec := t.findOrInsert(rule, key)
	if rec.lastExpiry() <= now {
		// The other table may have swept the key, and so never says that its logs ended.
		t.grow(-rec.bytes())
		rec.history = history{}
	}
	return t.mergeInto(rec, now, patch)
}

func (t *Table) mergeInto(rec *record, now Micros, patch []byte) (holes []byte, err error) {
	before := rec.bytes()
	r := wire.NewReader(patch)
	for r.More() {
		if p := readPiece(&r); r.Err() == nil {
			rec.mergePiece(now, p, &r, (*wire.Buffer)(&holes))
		}
	}
	if rec.more != nil || rec.only.head <= now {
		rec.expire(now)
	}
	t.changed(rec, before)
	return holes, r.Err()
}

func (h *history) mergePiece(now Micros, p piece, r *wire.Reader, holes *wire.Buffer) {
	if p.count == 0 && p.left == logEnded {
		h.endLog(now, p)
		return
	}
	s := h.find(p.id)
	if s == nil {
		s = h.append(segment{log: p.log, id: p.id})
	}
	s.unsaved = true
	// What any copy has dropped is expired or cancelled for all of them.
	if p.floor > s.first {
		s.raiseFloor(p.floor)
	}
	if p.count == 0 && s.count == 0 && s.tail <= now {
		s.tail = now + p.left
	}
	if p.from <= s.end() {
		s.mergeEntries(now, p, r)
		return
	}
	holes.Fixed(p.id)
	holes.Uint(uint64(s.end()))
	holes.Uint(uint64(p.from + p.count))
	for i := uint32(0); i < p.count && r.Err() == nil; i++ {
		readEntry(r, 0)
	}
}

// endLog spares a log that calls have named since, in case the patch is an old one.
// A little time left is no sign of that: a copy runs late by its time in transit.
func (h *history) endLog(now Micros, p piece) {
	for i := range h.len() {
		if s := h.at(i); s.log == p.log && s.id != p.id && !s.provisional() && s.tail > now+p.log/16 {
			return
		}
	}
	h.removeLog(p.log)
}

func (s *segment) mergeEntries(now Micros, p piece, r *wire.Reader) {
	if p.count == 0 {
		return
	}
	known := make([]entry, 0, 8)
	for s.count > 0 && s.end() > p.from {
		known = append(known, s.popNewest())
	}
	e := entry{expires: now + p.left}
	for index := p.from; index < p.from+p.count; index++ {
		if e = readEntry(r, e.expires); r.Err() != nil {
			break
		}
		switch last := len(known) - 1; {
		case index < s.first:
		case last < 0:
			s.push(e)
		default:
			s.push(known[last].merge(e))
			known = known[:last]
		}
	}
	for i := len(known) - 1; i >= 0; i-- {
		s.push(known[i])
	}
}

// merge keeps the time of a known entry, unless the copy holds later admissions.
func (e entry) merge(copied entry) entry {
	if copied.cost > e.cost {
		e.cost, e.expires = copied.cost, max(e.expires, copied.expires)
	}
	e.cancelled = max(e.cancelled, copied.cancelled)
	return e
}

// Fill appends to patch the entries that another table's Merge reported missing.
func (t *Table) Fill(now Micros, rule, key string, holes, patch []byte) ([]byte, error) {
	rec := t.find(t.hash(rule, key), rule, key)
	r := wire.NewReader(holes)
	for rec != nil && r.More() {
		id, from, to := r.Fixed(), uint32(r.UpTo(math.MaxUint32)), uint32(r.UpTo(math.MaxUint32))
		if s := rec.find(id); s != nil {
			// The newest entry that the other table holds may have grown since.
			from = min(max(from, s.first+1)-1, s.end())
			s.appendPiece((*wire.Buffer)(&patch), now, from, max(from, min(to, s.end())))
		}
	}
	return patch, r.Err()
}
