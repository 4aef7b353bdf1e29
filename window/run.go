package window

import (
	"encoding/binary"
	"math/bits"
	"slices"
)

// runBytes is where a run is full. It bounds the work of finding or changing an entry.
const runBytes = 512 - maxEntryBytes

const maxEntryBytes = 3 * 9

// An entry is the cost of one or more admissions, at the time of the latest. Its spread
// is how much earlier the first was, or zero within one millisecond.
type entry struct {
	time, spread Micros
	cost         int64
}

// A run is a few entries in order of time, packed as varints:
//
//	delta<<1|s, spread (only if s is 1), cost
//
// where delta is the time since the entry before. Most keys have one entry, which tail
// and cost describe, so it is not packed until a second comes. No entry costs zero.
type run struct {
	packed      []byte
	cost        int64  // of all entries
	head, tail  Micros // the times of the oldest and the newest
	start, last uint16 // where those two begin in packed
}

func (r *run) full() bool { return len(r.packed)-int(r.start) >= runBytes }

// push adds an entry that is no older than the newest.
func (r *run) push(e entry) {
	if r.cost == 0 {
		r.head, r.tail, r.start, r.last, r.packed = e.time, e.time, 0, 0, r.packed[:0]
		if e.spread == 0 {
			r.cost = e.cost
			return
		}
	} else if len(r.packed) == 0 {
		r.pack(entry{cost: r.cost}, 0)
	}
	r.pack(e, e.time-r.tail)
	r.tail, r.cost = e.time, r.cost+e.cost
}

func (r *run) pack(e entry, delta Micros) {
	size := varintBytes(int64(delta<<1)) + varintBytes(e.cost)
	if e.spread > 0 {
		size += varintBytes(int64(e.spread))
	}
	if len(r.packed)+size > cap(r.packed) {
		r.makeRoom(size)
	}
	r.last = uint16(len(r.packed))
	b := binary.AppendUvarint(r.packed, uint64(delta<<1|min(e.spread, 1)))
	if e.spread > 0 {
		b = binary.AppendUvarint(b, uint64(e.spread))
	}
	r.packed = r.packed[:len(binary.AppendUvarint(b, uint64(e.cost)))]
}

func varintBytes(v int64) int { return (bits.Len64(uint64(v)|1) + 6) / 7 }

// makeRoom slides the entries down if that frees enough to be worth the copy,
// so a log in steady use stops allocating.
func (r *run) makeRoom(extra int) {
	held := r.packed[r.start:]
	need := len(held) + extra
	if need+need/8 <= cap(r.packed) {
		r.packed = r.packed[:copy(r.packed, held)]
	} else {
		r.packed = append(slices.Grow([]byte(nil), need+max(need/5, 12)), held...) // all of its size class
	}
	r.start = 0
}

// unpack leaves the entry's delta in its time.
func (r *run) unpack(at int) (e entry, next int) {
	if len(r.packed) == 0 {
		return entry{cost: r.cost}, 0
	}
	v, at := r.uvarint(at)
	if e.time = Micros(v >> 1); v&1 == 1 {
		v, at = r.uvarint(at)
		e.spread = Micros(v)
	}
	v, at = r.uvarint(at)
	e.cost = int64(v)
	return e, at
}

func (r *run) uvarint(at int) (v uint64, next int) {
	for shift := 0; ; shift += 7 {
		b := r.packed[at]
		if v, at = v|uint64(b&0x7f)<<shift, at+1; b < 0x80 {
			return v, at
		}
	}
}

// growNewest replaces the newest entry by what join makes of it, if join agrees.
func (r *run) growNewest(join func(newest entry) (entry, bool)) bool {
	newest, _ := r.unpack(int(r.last))
	delta := newest.time
	newest.time = r.tail
	e, ok := join(newest)
	switch {
	case !ok:
	case r.last == r.start:
		r.cost = 0
		r.push(e)
	default:
		r.packed, r.tail, r.cost = r.packed[:r.last], r.tail-delta, r.cost-newest.cost
		r.push(e)
	}
	return ok
}

// addToNewest joins an entry with the newest, unless there is none or that has a spread.
func (r *run) addToNewest(e entry) bool {
	switch {
	case r.cost == 0 || len(r.packed) > 0 && r.packed[r.last]&1 == 1:
		return false
	case r.last == r.start:
		r.packed, r.start, r.last, r.head = r.packed[:0], 0, 0, e.time
	default:
		delta, at := r.uvarint(int(r.last))
		cost, _ := r.uvarint(at)
		r.packed = r.packed[:r.last]
		r.pack(entry{cost: int64(cost) + e.cost}, Micros(delta>>1)+e.time-r.tail)
	}
	r.tail, r.cost = e.time, r.cost+e.cost
	return true
}

// dropThrough forgets the entries up to a time.
func (r *run) dropThrough(time Micros) {
	if r.tail <= time {
		r.cost, r.packed, r.start, r.last = 0, r.packed[:0], 0, 0
	}
	for r.cost > 0 && r.head <= time {
		oldest, next := r.unpack(int(r.start))
		delta, _ := r.uvarint(next)
		r.start, r.cost, r.head = uint16(next), r.cost-oldest.cost, r.head+Micros(delta>>1)
	}
	if held := r.packed[r.start:]; cap(r.packed) > 64 && len(held) < cap(r.packed)/4 {
		r.packed, r.last, r.start = append(make([]byte, 0, 2*len(held)), held...), r.last-r.start, 0
	}
}

// all yields the entries, oldest first.
func (r *run) all(yield func(entry) bool) {
	time := r.head
	for at, left := int(r.start), r.cost; left > 0; {
		e, next := r.unpack(at)
		if at != int(r.start) {
			time += e.time
		}
		if e.time, at, left = time, next, left-e.cost; !yield(e) {
			return
		}
	}
}

// cutAfter removes the entries later than a time, and appends them to a list.
func (r *run) cutAfter(time Micros, later []entry) []entry {
	whole, now, end := *r, r.head, int(r.start)
	r.cost = 0
	for at, left := end, whole.cost; left > 0; {
		e, next := whole.unpack(at)
		if at != int(r.start) {
			now += e.time
		}
		if e.time = now; now > time {
			later = append(later, e)
		} else {
			r.cost, r.tail, r.last, end = r.cost+e.cost, now, uint16(at), next
		}
		at, left = next, left-e.cost
	}
	r.packed = r.packed[:end]
	return later
}
