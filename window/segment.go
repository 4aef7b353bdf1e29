package window

import (
	"encoding/binary"
	"math"
	"math/bits"
	"slices"
)

const (
	// A full segment is closed, which bounds every copy and every message.
	maxSegmentBytes = 256 << 10
	maxEntryIndex   = math.MaxUint32 - 1
	// maxEntryCost leaves room to add costs, and to shift one, in 64 bits.
	maxEntryCost = 1 << 60
)

// An entry is what one writer admitted in one tick. Both cost and cancelled
// only rise, so the larger of two copies is the newer.
type entry struct {
	expires         Micros
	cost, cancelled int64
}

func (e entry) live() int64 { return e.cost - e.cancelled }

// A segment holds entries first to first+count-1 of one writer's run, packed as
// varints that read in both directions:
//
//	delta<<1|c, cancelled (only if c is 1), cost<<1|c
//
// where delta is the time since the entry before. Most keys have one entry, which
// tail and used describe, so it is not packed until a second comes. An empty segment
// stays until tail, so that a stale copy cannot bring its entries back.
type segment struct {
	log          Micros // the window, or a Special name
	id           uint64
	used         int64  // the sum of live costs
	head, tail   Micros // when the oldest and the newest entry expire
	first, count uint32
	start        uint32 // where the oldest entry begins in packed
	open         bool   // this table wrote it, and may add to it
	unsaved      bool   // changed since Save last wrote it
	packed       []byte
}

// A provisional segment counts, but does not show that its log is complete: it
// was written by a table that lacked the key's history, or by calls that did not
// name its window. The id says so, because that never changes.
func (s *segment) provisional() bool { return s.id&1 == 1 }

func (s *segment) end() uint32 { return s.first + s.count }

func (s *segment) dead(now Micros) bool { return s.count == 0 && s.tail <= now }

// takes reports whether an admission that expires then can be added, in order.
func (s *segment) takes(expires Micros) bool {
	return s.open && (s.log < InFlight || expires/Millisecond >= s.tail/Millisecond) &&
		len(s.packed)-int(s.start) < maxSegmentBytes && s.end() < maxEntryIndex
}

// add records an admission, in the newest entry if that expires in the same
// millisecond or period. The entry takes the later time, so none leaves early.
func (s *segment) add(expires Micros, cost int64) {
	e := entry{expires: expires, cost: cost}
	if s.count > 0 && (s.log < InFlight || s.log > 0 && expires/Millisecond == s.tail/Millisecond) {
		newest := s.popNewest()
		if newest.cost > maxEntryCost-cost {
			s.push(newest)
		} else {
			e = entry{max(expires, newest.expires), newest.cost + cost, newest.cancelled}
		}
	}
	s.push(e)
}

func (s *segment) push(e entry) {
	e.expires = max(e.expires, s.tail)
	if s.count == 0 {
		if s.head, s.start, s.packed = e.expires, 0, s.packed[:0]; e.cancelled > 0 {
			s.pack(e, 0)
		}
	} else {
		if len(s.packed) == 0 {
			s.pack(entry{cost: s.used}, 0)
		}
		s.pack(e, uint64(e.expires-s.tail))
	}
	s.tail = e.expires
	s.count++
	s.used += e.live()
}

func (s *segment) pack(e entry, delta uint64) {
	var hasCancelled uint64
	size := varintBytes(delta<<1) + varintBytes(uint64(e.cost)<<1)
	if e.cancelled > 0 {
		hasCancelled, size = 1, size+varintBytes(uint64(e.cancelled))
	}
	if len(s.packed)+size > cap(s.packed) {
		s.makeRoom(size)
	}
	b := binary.AppendUvarint(s.packed, delta<<1|hasCancelled)
	if e.cancelled > 0 {
		b = binary.AppendUvarint(b, uint64(e.cancelled))
	}
	s.packed = s.packed[:len(binary.AppendUvarint(b, uint64(e.cost)<<1|hasCancelled))]
}

func varintBytes(v uint64) int { return (bits.Len64(v|1) + 6) / 7 }

// makeRoom slides the entries down if that frees enough to be worth the copy,
// so a log in steady use stops allocating.
func (s *segment) makeRoom(extra int) {
	held := s.packed[s.start:]
	need := len(held) + extra
	if need+need/8 <= cap(s.packed) {
		s.packed = s.packed[:copy(s.packed, held)]
	} else {
		s.packed = append(slices.Grow([]byte(nil), need+max(need/5, 12)), held...) // all of its size class
	}
	s.start = 0
}

func (s *segment) popNewest() entry {
	e, delta, begin := s.readBackward(len(s.packed))
	e.expires = s.tail
	s.packed = s.packed[:begin]
	s.count--
	s.used -= e.live()
	if s.count > 0 {
		s.tail -= delta
	}
	return e
}

func (s *segment) dropOldest() {
	e, _, next := s.readForward(int(s.start))
	s.start = uint32(next)
	s.first++
	s.count--
	s.used -= e.live()
	if s.count > 0 {
		delta, _ := binary.Uvarint(s.packed[next:])
		s.head += Micros(delta >> 1)
	}
}

func (s *segment) expire(now Micros) {
	if s.count == 0 || s.head > now {
		return
	}
	if s.tail <= now {
		s.raiseFloor(s.end())
		return
	}
	for s.head <= now {
		s.dropOldest()
	}
	s.shrink()
}

// raiseFloor forgets the entries below the given index.
func (s *segment) raiseFloor(floor uint32) {
	if floor >= s.end() {
		s.first, s.count, s.used, s.start, s.packed = floor, 0, 0, 0, s.packed[:0]
	}
	for s.first < floor {
		s.dropOldest()
	}
	s.shrink()
}

func (s *segment) shrink() {
	held := s.packed[s.start:]
	if cap(s.packed) > 64 && len(held) < cap(s.packed)/4 {
		s.packed, s.start = append(make([]byte, 0, 2*len(held)), held...), 0
	}
}

func (s *segment) readForward(at int) (e entry, delta Micros, next int) {
	if len(s.packed) == 0 {
		return entry{cost: s.used}, 0, 0
	}
	v, n := binary.Uvarint(s.packed[at:])
	at += n
	if v&1 == 1 {
		cancelled, n := binary.Uvarint(s.packed[at:])
		e.cancelled, at = int64(cancelled), at+n
	}
	cost, n := binary.Uvarint(s.packed[at:])
	e.cost = int64(cost >> 1)
	return e, Micros(v >> 1), at + n
}

func (s *segment) readBackward(end int) (e entry, delta Micros, begin int) {
	if len(s.packed) == 0 {
		return entry{cost: s.used}, 0, 0
	}
	cost, end := s.varintBefore(end)
	e.cost = int64(cost >> 1)
	if cost&1 == 1 {
		var cancelled uint64
		cancelled, end = s.varintBefore(end)
		e.cancelled = int64(cancelled)
	}
	v, begin := s.varintBefore(end)
	return e, Micros(v >> 1), begin
}

func (s *segment) varintBefore(end int) (v uint64, begin int) {
	begin = end - 1
	v = uint64(s.packed[begin])
	for begin > int(s.start) && s.packed[begin-1] >= 0x80 {
		begin--
		v = v<<7 | uint64(s.packed[begin]&0x7f)
	}
	return v, begin
}

// A cursor stands between two entries of a segment, and moves one way only.
type cursor struct {
	seg     *segment
	at      int
	left    uint32
	expires Micros // of the entry that the next move returns
}

func (s *segment) fromOldest() cursor { return cursor{s, int(s.start), s.count, s.head} }
func (s *segment) fromNewest() cursor { return cursor{s, len(s.packed), s.count, s.tail} }

// fromIndex starts a forward walk at the given entry, which is found from the
// newest end because changes are nearly always there.
func (s *segment) fromIndex(index uint32) cursor {
	if index == s.first {
		return s.fromOldest()
	}
	c := s.fromNewest()
	var e entry
	for range s.end() - index {
		e = c.older()
	}
	return cursor{s, c.at, s.end() - index, e.expires}
}

func (c *cursor) newer() entry {
	e, _, next := c.seg.readForward(c.at)
	e.expires, c.at = c.expires, next
	if c.left--; c.left > 0 {
		delta, _ := binary.Uvarint(c.seg.packed[next:])
		c.expires += Micros(delta >> 1)
	}
	return e
}

func (c *cursor) older() entry {
	e, delta, begin := c.seg.readBackward(c.at)
	e.expires, c.at = c.expires, begin
	c.expires -= delta
	c.left--
	return e
}
