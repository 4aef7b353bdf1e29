package window

import "github.com/ringfence-go/ringfence/internal/wire"

// Apply runs one query. If patch is not nil, whatever changed is appended to
// it in the form that Merge reads.
func (t *Table) Apply(now Micros, q *Query, patch *[]byte) (v Verdict) {
	t.ApplyInto(&v, now, q, patch)
	return v
}

// ApplyInto is Apply for a hot path, where copying a verdict from call to call
// costs as much as reaching it. The verdict must be zero.
func (t *Table) ApplyInto(v *Verdict, now Micros, q *Query, patch *[]byte) {
	hash := t.hash(q.Rule, q.Key)
	rec := t.find(hash, q.Rule, q.Key)
	if rec != nil && t.admitPlainly(v, rec, now, q, patch) {
		return
	}
	st := step{table: t, now: now, patch: (*wire.Buffer)(patch)}
	if rec == nil {
		var h history
		if *v = st.run(&h, q); h.len() > 0 {
			rec = t.insert(hash, q.Rule, q.Key)
			rec.history = h
			t.changed(rec, 0)
		}
		return
	}
	before := rec.bytes()
	*v = st.run(&rec.history, q)
	t.changed(rec, before)
}

// admitPlainly is a short cut for the commonest step: one sliding limit, on a key
// that has only the segment which this table is writing, with room.
func (t *Table) admitPlainly(v *Verdict, rec *record, now Micros, q *Query, patch *[]byte) bool {
	s, l := &rec.only, &q.Limits[0]
	if q.Op != Take || q.Undoable || len(q.Limits) > 1 || rec.more != nil || l.Special != 0 || s.log != l.Window || s.provisional() {
		return false
	}
	expires, before := l.expiry(now), cap(s.packed)
	if s.head <= now {
		s.expire(now)
	}
	if v.Allowed = s.used <= l.Count-q.Cost && s.takes(expires); v.Allowed {
		s.add(expires, q.Cost)
		v.Remaining, v.ResetAfter, s.unsaved, t.unsaved = l.Count-s.used, s.tail-now, true, true
		if patch != nil {
			s.appendPiece((*wire.Buffer)(patch), now, s.end()-1, s.end())
		}
	}
	t.grow(cap(s.packed) - before)
	return v.Allowed
}

// A step is the context of one query.
type step struct {
	table   *Table
	now     Micros
	patch   *wire.Buffer
	used    [MaxLimits]int64 // by limit
	receipt wire.Buffer
}

func (st *step) run(h *history, q *Query) Verdict {
	if h.expire(st.now); !q.onlyLooks() {
		st.dropUnnamed(h, q.Limits)
	}
	if !st.count(h, q) && h.len() > 0 {
		if h.crowdedBy(st.now, q.Limits) {
			return Verdict{Crowded: true}
		}
		if q.onlyLooks() {
			scratch := h.clone()
			h, st.patch = &scratch, nil
		}
		st.seedNewWindows(h, q)
	}
	switch q.Op {
	case Peek:
		return st.judge(h, q, q.Cost)
	case Take:
		if !st.fits(q, q.Cost) {
			return st.denial(h, q, q.Cost)
		}
		fallthrough
	case Charge:
		st.chargeAll(h, q)
		return st.admission(h, q)
	case Renew:
		return st.renew(h, q)
	case Record:
		st.chargeAll(h, q)
	default:
		st.free(h, q)
	}
	return st.judge(h, q, 1)
}

// count sums each limit's log, and reports whether all are established.
func (st *step) count(h *history, q *Query) bool {
	all := true
	for i := range q.Limits {
		sum, established := h.used(q.Limits[i].Log())
		st.used[i], all = sum, all && established
	}
	return all
}

func (st *step) fits(q *Query, cost int64) bool {
	for i := range q.Limits {
		if st.used[i] > q.Limits[i].Count-cost {
			return false
		}
	}
	return true
}

func (st *step) chargeAll(h *history, q *Query) {
	for i := range q.Limits {
		if l := &q.Limits[i]; l.Special != InFlight || q.Op != Record {
			st.used[i] += st.charge(h, q, l, st.used[i], st.table.provisional)
		}
	}
	if h.len() > len(q.Limits) || q.Op == Record { // which names slots without having a log of them
		st.chargeUnnamed(h, q)
	}
}

// charge returns what it added, which is nothing once a log that is charged
// past its limit is about to overflow.
func (st *step) charge(h *history, q *Query, l *Limit, used int64, provisional bool) int64 {
	if used > maxEntryCost {
		return 0
	}
	expires := l.expiry(st.now)
	s := st.writable(h, l.Log(), expires, provisional)
	s.add(expires, q.Cost)
	st.record(s, s.end()-1, s.end())
	if q.Undoable || l.Special == InFlight {
		st.receipt.Fixed(s.id)
		st.receipt.Uint(uint64(s.end() - 1))
	}
	return q.Cost
}

func (st *step) writable(h *history, log, expires Micros, provisional bool) *segment {
	for i := h.len() - 1; i >= 0; i-- {
		if s := h.at(i); s.log == log && s.provisional() == provisional && s.takes(expires) {
			return s
		}
	}
	return st.newSegment(h, log, provisional)
}

func (st *step) newSegment(h *history, log Micros, provisional bool) *segment {
	st.table.lastSegment++
	id := st.table.lastSegment << 1
	if provisional {
		id |= 1
	}
	return h.append(segment{log: log, id: id, open: true})
}

func (st *step) record(s *segment, from, to uint32) {
	if s.unsaved = true; st.patch != nil {
		s.appendPiece(st.patch, st.now, from, to)
	}
}

func (st *step) judge(h *history, q *Query, cost int64) Verdict {
	if st.fits(q, cost) {
		return st.admission(h, q)
	}
	return st.denial(h, q, cost)
}

func (st *step) denial(h *history, q *Query, cost int64) (v Verdict) {
	for i := range q.Limits {
		if room := q.Limits[i].Count - cost; st.used[i] > room {
			if wait := st.waitFor(h, q, i, room); wait > v.RetryAfter {
				v.Tightest, v.RetryAfter = uint8(i), wait
			}
		}
	}
	st.describe(&v, h, q)
	return v
}

func (st *step) admission(h *history, q *Query) (v Verdict) {
	for i := 1; i < len(q.Limits); i++ {
		left, least := q.Limits[i].Count-st.used[i], q.Limits[v.Tightest].Count-st.used[v.Tightest]
		if left < least || left == least && q.Limits[i].Window > q.Limits[v.Tightest].Window {
			v.Tightest = uint8(i)
		}
	}
	v.Allowed, v.Receipt = true, string(st.receipt)
	st.describe(&v, h, q)
	return v
}

func (st *step) describe(v *Verdict, h *history, q *Query) {
	i := int(v.Tightest)
	v.Remaining = max(0, q.Limits[i].Count-st.used[i])
	if st.used[i] > 0 {
		v.ResetAfter = st.waitFor(h, q, i, 0)
	}
}

// waitFor is how long until a limit's log holds no more than room.
func (st *step) waitFor(h *history, q *Query, i int, room int64) Micros {
	l := &q.Limits[i]
	if room < 0 || l.Calendar() {
		return l.Window
	}
	return h.fallsTo(l.Log(), st.used[i], room) - st.now
}
