package window

import (
	"iter"
	"slices"

	"github.com/ringfence-go/ringfence/internal/wire"
)

// Quota is freed by cancelling particular entries. A negative entry would
// outlive what it offsets, and so create quota.

func (st *step) free(h *history, q *Query) {
	switch q.Op {
	case Release:
		st.release(h, q.Receipt)
	case Undo:
		for s, index := range h.entriesOf(q.Receipt) {
			st.cancel(s, index, index+1, q.Cost)
		}
	case Refund:
		for _, log := range h.logs(nil) {
			if log != InFlight {
				st.refund(h, log, q.Cost)
			}
		}
	default:
		for i := range h.len() {
			s := h.at(i)
			s.raiseFloor(s.end() - min(s.count, s.unfinished()))
			st.cancel(s, s.first, s.end(), maxEntryCost)
		}
	}
	st.count(h, q)
}

// unfinished is 1 if another table may yet add to the newest entry. That entry is
// cancelled but kept, or a merge would drop those admissions with it.
func (s *segment) unfinished() uint32 {
	if s.open || s.log == InFlight {
		return 0
	}
	return 1
}

// entriesOf yields the entries that a receipt names and the key still holds.
func (h *history) entriesOf(receipt string) iter.Seq2[*segment, uint32] {
	return func(yield func(*segment, uint32) bool) {
		for r := wire.NewReader([]byte(receipt)); r.More(); {
			s, index := h.find(r.Fixed()), r.Uint()
			if s != nil && r.Err() == nil && index >= uint64(s.first) && index < uint64(s.end()) && !yield(s, uint32(index)) {
				return
			}
		}
	}
}

// Holds reports whether the table has an entry that the query's receipt names. For
// a renewal that must be a slot which is still taken.
func (t *Table) Holds(now Micros, q *Query) bool {
	if rec := t.find(t.hash(q.Rule, q.Key), q.Rule, q.Key); rec != nil {
		for s, index := range rec.entriesOf(q.Receipt) {
			c := s.fromIndex(index)
			if e := c.newer(); q.Op != Renew || s.log == InFlight && e.expires > now && e.live() > 0 {
				return true
			}
		}
	}
	return false
}

// release returns the cost that the slot held.
func (st *step) release(h *history, receipt string) (freed int64) {
	for s, index := range h.entriesOf(receipt) {
		if s.log == InFlight {
			freed += st.cancel(s, index, index+1, maxEntryCost)
		}
	}
	return freed
}

// renew needs no room if the slot is still held, even under a lowered limit.
func (st *step) renew(h *history, q *Query) Verdict {
	i := slices.IndexFunc(q.Limits, func(l Limit) bool { return l.Special == InFlight })
	if i < 0 {
		return st.admission(h, q)
	}
	held := st.release(h, q.Receipt)
	st.used[i] -= held
	if room := q.Limits[i].Count - q.Cost; held < q.Cost && st.used[i] > room {
		v := Verdict{Tightest: uint8(i), RetryAfter: st.waitFor(h, q, i, room)}
		st.describe(&v, h, q)
		return v
	}
	st.used[i] += st.charge(h, q, &q.Limits[i], st.used[i], st.table.provisional)
	return st.admission(h, q)
}

func (st *step) refund(h *history, log Micros, cost int64) {
	w := h.walk(log, true, nil)
	shares := make([]int64, len(w.cursors))
	for e, ok := w.next(); ok && cost > 0; e, ok = w.next() {
		share := min(cost, e.live())
		shares[w.last] += share
		cost -= share
	}
	for i, c := range w.cursors {
		if shares[i] > 0 {
			st.cancel(c.seg, c.seg.first, c.seg.end(), shares[i])
		}
	}
}

// cancel takes up to cost off entries from to to-1, newest first, and returns
// how much it took.
func (st *step) cancel(s *segment, from, to uint32, cost int64) (taken int64) {
	popped := make([]entry, 0, 8)
	for s.end() > from && taken < cost {
		e := s.popNewest()
		if s.end() < to {
			share := min(cost-taken, e.live())
			e.cancelled += share
			taken += share
		}
		popped = append(popped, e)
	}
	from = s.end()
	for _, e := range slices.Backward(popped) {
		s.push(e)
	}
	for s.count > s.unfinished() {
		if oldest, _, _ := s.readForward(int(s.start)); oldest.live() > 0 {
			break
		}
		s.dropOldest()
	}
	st.record(s, max(from, s.first), max(to, s.first))
	return taken
}
