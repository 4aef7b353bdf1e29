package window

import (
	"slices"

	"github.com/ringfence-go/ringfence/internal/wire"
)

// maxSeedEntries bounds the work and the patch when a new window starts from
// an old log. Beyond it, neighbouring entries are joined at the later time.
const maxSeedEntries = 4096

// unnamedBuckets bounds the entries of a log that calls no longer name.
const unnamedBuckets = 1000

// Apply runs one query. If patch is not nil, whatever changed is appended to
// it in the form that Merge reads.
func (t *Table) Apply(now Micros, q *Query, patch *[]byte) Verdict {
	st := step{table: t, now: now, patch: (*wire.Buffer)(patch)}
	hash := t.hash(q.Rule, q.Key)
	rec := t.find(hash, q.Rule, q.Key)
	if rec == nil {
		var h history
		v := st.run(&h, q)
		if h.len() > 0 {
			rec = t.insert(hash, q.Rule, q.Key)
			rec.history = h
			t.changed(rec, 0)
		}
		return v
	}
	before := rec.bytes()
	v := st.run(&rec.history, q)
	t.changed(rec, before)
	return v
}

// A step is the context of one query.
type step struct {
	table *Table
	now   Micros
	patch *wire.Buffer
}

func (st step) run(h *history, q *Query) Verdict {
	if q.Op != Peek {
		h.expire(st.now, q.Limits)
	} else {
		h.expire(st.now, nil)
	}
	var used [MaxLimits]int64
	fits, newWindows := true, 0
	for i, l := range q.Limits {
		sum, exists := h.used(l.Window)
		if !exists {
			newWindows++
		}
		used[i], fits = sum, fits && sum <= l.Count-q.Cost
	}
	if newWindows > 0 && h.len() > 0 {
		if h.crowdedBy(q.Limits) {
			return Verdict{Crowded: true}
		}
		if q.Op == Peek {
			scratch := h.clone()
			h, st.patch = &scratch, nil
		}
		fits = st.seedNewWindows(h, q, &used)
	}
	if !fits && q.Op != Charge {
		return st.denial(h, q, &used)
	}
	if q.Op != Peek {
		for i, l := range q.Limits {
			used[i] += st.charge(h, l, q.Cost, used[i], st.table.provisional)
		}
		if h.len() > len(q.Limits) {
			st.chargeUnnamed(h, q)
		}
	}
	return st.admission(h, q, &used)
}

// charge returns what it added, which is nothing once a log that is charged
// past its limit is about to overflow.
func (st step) charge(h *history, l Limit, cost, used int64, provisional bool) int64 {
	if used > maxEntryCost {
		return 0
	}
	expires := l.expiry(st.now)
	s := st.writable(h, l.Window, expires, provisional)
	s.add(expires, cost)
	st.record(s, s.end()-1, s.end())
	return cost
}

// chargeUnnamed charges the key's other logs too. Nodes disagree about windows
// during a rollout, and a rollback returns to the old one: neither may find a log
// that has missed admissions.
func (st step) chargeUnnamed(h *history, q *Query) {
	for _, w := range h.windows(make([]Micros, 0, MaxLimits)) {
		if !names(q.Limits, w) {
			used, _ := h.used(w)
			st.charge(h, Limit{Window: w, Tick: w / unnamedBuckets / Millisecond * Millisecond}, q.Cost, used, true)
		}
	}
}

func (h *history) crowdedBy(limits []Limit) bool {
	if h.len()+len(limits) <= MaxWindows {
		return false
	}
	others := slices.DeleteFunc(h.windows(nil), func(w Micros) bool { return names(limits, w) })
	return len(others)+len(limits) > MaxWindows
}

func (st step) writable(h *history, window, expires Micros, provisional bool) *segment {
	for i := h.len() - 1; i >= 0; i-- {
		if s := h.at(i); s.window == window && s.provisional() == provisional && s.takes(expires) {
			return s
		}
	}
	return st.newSegment(h, window, provisional)
}

func (st step) newSegment(h *history, window Micros, provisional bool) *segment {
	st.table.lastSegment++
	id := st.table.lastSegment << 1
	if provisional {
		id |= 1
	}
	return h.append(segment{window: window, id: id, open: true})
}

func (st step) record(s *segment, from, to uint32) {
	if st.patch != nil {
		s.appendPiece(st.patch, st.now, from, to)
	}
}

// seedNewWindows starts each log that the key lacks from its longest one, so
// that changing a rule's window hands nobody a fresh quota. It reports whether
// the query still fits.
func (st step) seedNewWindows(h *history, q *Query, used *[MaxLimits]int64) bool {
	var longest Micros
	for i := range h.len() {
		if s := h.at(i); s.used > 0 && h.established(s.window) > 0 {
			longest = max(longest, s.window)
		}
	}
	fits := true
	for i, l := range q.Limits {
		if longest > 0 && h.established(l.Window) == 0 {
			used[i] += st.seed(h, l, longest)
		}
		fits = fits && used[i] <= l.Count-q.Cost
	}
	return fits
}

func (st step) seed(h *history, l Limit, source Micros) int64 {
	var newestFirst []entry
	for w := h.walk(source, true, nil); ; {
		e, ok := w.next()
		// A bucketed source has rounded times up, perhaps into the future.
		e.expires = l.expiry(min(e.expires-source, st.now))
		if !ok || e.expires <= st.now {
			break
		}
		if e.live() > 0 {
			newestFirst = append(newestFirst, e)
		}
	}
	s := st.newSegment(h, l.Window, false)
	group := len(newestFirst)/maxSeedEntries + 1
	for i := len(newestFirst) - 1; i >= 0; i-- {
		s.add(newestFirst[i-i%group].expires, newestFirst[i].live())
	}
	st.record(s, s.first, s.end())
	return s.used
}

func (st step) denial(h *history, q *Query, used *[MaxLimits]int64) (v Verdict) {
	for i, l := range q.Limits {
		room := l.Count - q.Cost
		if used[i] <= room {
			continue
		}
		wait := l.Window
		if room >= 0 {
			wait = h.fallsTo(l.Window, used[i], room) - st.now
		}
		if wait > v.RetryAfter {
			v.Tightest, v.RetryAfter = uint8(i), wait
		}
	}
	st.describe(&v, h, q.Limits[v.Tightest], used[v.Tightest])
	return v
}

func (st step) admission(h *history, q *Query, used *[MaxLimits]int64) Verdict {
	tight := 0
	for i := 1; i < len(q.Limits); i++ {
		left, least := q.Limits[i].Count-used[i], q.Limits[tight].Count-used[tight]
		if left < least || left == least && q.Limits[i].Window > q.Limits[tight].Window {
			tight = i
		}
	}
	v := Verdict{Allowed: true, Tightest: uint8(tight)}
	st.describe(&v, h, q.Limits[tight], used[tight])
	return v
}

func (st step) describe(v *Verdict, h *history, l Limit, used int64) {
	v.Remaining = max(0, l.Count-used)
	if used > 0 {
		v.ResetAfter = h.fallsTo(l.Window, used, 0) - st.now
	}
}
