package window

import (
	"slices"
	"unsafe"
)

// A log is what one key has been charged under one kind of limit. A sliding log has the
// times at which admissions were made. Slots and calendar periods have the times at
// which they end.
//
// Its times are on the clock of the table that started it, so they are the same in every
// copy. A copy only has to know how far its own clock is from that.
type log struct {
	newest run
	header *header // nil while the log is unused
	// skew is this table's clock minus the log's. It includes the transit of the last
	// copy, which can only make an entry count longer.
	skew Micros
	// These describe the last writer.
	writerID, edits uint32
	charged         int64
	more            *extras
}

// extras are what most logs do without.
type extras struct {
	older   olderRuns
	next    *log // of the same key
	earlier []writer
	notes   []note
	open    []receiptBlock
	lending *lending
	// keepUntil outlasts what has been freed, or a stale copy could bring it back.
	keepUntil Micros
	// mergeID is set when two copies are combined. Tables that combine the same two may
	// differ in detail.
	mergeID uint32
}

func (l *log) extras() *extras {
	if l.more == nil {
		l.more = &extras{}
	}
	return l.more
}

func (l *log) next() *log {
	if l.more == nil {
		return nil
	}
	return l.more.next
}

// replace keeps the log's place among those of its key.
func (l *log) replace(by log) {
	next := l.next()
	if *l = by; next != nil {
		l.extras().next = next
	}
}

// bytes is the heap that the log holds beyond its own struct.
func (l *log) bytes() int {
	x := l.more
	if x == nil {
		return cap(l.newest.packed)
	}
	lending := 0
	if x.lending != nil {
		lending = int(unsafe.Sizeof(*x.lending)) + cap(x.lending.loans)*int(unsafe.Sizeof(loan{})) + len(x.lending.recent)*int(unsafe.Sizeof(entry{}))
	}
	return cap(l.newest.packed) + int(unsafe.Sizeof(*x)) + lending + x.older.size() + cap(x.earlier)*int(unsafe.Sizeof(writer{})) +
		cap(x.notes)*int(unsafe.Sizeof(note{})) + cap(x.open)*int(unsafe.Sizeof(receiptBlock{}))
}

// horizon is the time through which entries no longer count for any limit.
func (l *log) horizon(at Micros) Micros {
	if l.header.kind != Sliding {
		return at
	}
	horizon := at
	for v := range l.views(at) {
		horizon = min(horizon, v.cutoff(at))
	}
	return horizon
}

// endOf is when an entry with the given time has stopped counting for every limit.
func (l *log) endOf(time Micros) (end Micros) {
	if l.header.kind != Sliding {
		return time
	}
	for _, v := range l.header.views {
		end = max(end, v.expiry(time))
	}
	for _, n := range l.notes() {
		end = max(end, min(n.expiry(time), n.keptUntil))
	}
	return end
}

// expiry is when the log may be forgotten, on this table's clock.
func (l *log) expiry() Micros {
	end := Micros(-maxTime)
	if l.newest.cost > 0 {
		end = l.endOf(l.newest.tail)
	}
	if l.more != nil && l.more.keepUntil != 0 {
		end = max(end, l.more.keepUntil)
	}
	for i := range l.loans() {
		if o := &l.more.lending.loans[i]; l.header.kind == Sliding {
			end = max(end, l.endOf(o.end()))
		} else {
			end = max(end, o.keep)
		}
	}
	if l.header.kind == Tokens && l.loans() != nil {
		end = l.refilledDespiteLoans(end)
	}
	return end + l.skew
}

func (l *log) keepUntil(end Micros) { l.extras().keepUntil = max(l.extras().keepUntil, end) }

// trim forgets what no longer counts. Doing so early or late gives the same log.
func (l *log) trim(at Micros) {
	if l.header.kind == Tokens {
		return
	}
	horizon := l.horizon(at)
	if l.dropThrough(horizon); l.more == nil {
		return
	}
	x := l.more
	x.notes = shrunk(slices.DeleteFunc(x.notes, func(n note) bool { return n.keptUntil <= at && n.floorUntil <= at }))
	ended := 0
	for ended < len(x.open) && x.open[ended].newest <= horizon {
		ended++
	}
	x.open = shrunk(slices.Delete(x.open, 0, ended))
}

func (l *log) dropIdleExtras(at Micros) {
	if x := l.more; x != nil && x.older.runs == nil && x.next == nil && x.lending == nil && len(x.earlier)+len(x.notes)+len(x.open) == 0 &&
		(x.keepUntil <= at || l.newest.cost > 0 && x.keepUntil <= l.endOf(l.newest.tail)) {
		l.more = nil
	}
}

// shrunk gives back the memory of a list that was once much longer.
func shrunk[T any](list []T) []T {
	if cap(list) > 8 && len(list) < cap(list)/4 {
		return append([]T(nil), list...)
	}
	return list
}

// A reading is how much of a log one limit counts.
type reading struct {
	log *log // nil if there is none
	// lent may have been used too.
	used, lent int64
}

func (l *log) read(now Micros, limit *Limit) reading {
	if l == nil {
		return reading{}
	}
	at := now - l.skew
	switch limit.Kind {
	case Tokens:
		bucket := l.folded()
		return reading{bucket, bucket.owedUnder(at, limit.refill()), l.lent()}
	case Sliding:
		return reading{l, l.total() - l.outside(at, limit.view()), l.lent()}
	default:
		ended, _ := l.through(at)
		return reading{l, l.total() - ended, l.lent()}
	}
}

// waitFor is how long until the limit counts no more than room.
func (r reading) waitFor(now Micros, limit *Limit, room int64) Micros {
	if room < 0 || limit.Kind == Calendar {
		return limit.Length() - limit.Elapsed
	}
	l := r.log
	switch limit.Kind {
	case Tokens:
		return l.timeToOwe(now-l.skew, limit.refill(), room)
	case Sliding:
		return limit.view().expiry(l.timeOf(l.total()-room)) + l.skew - now
	default:
		return l.timeOf(l.total()-room) + l.skew - now
	}
}
