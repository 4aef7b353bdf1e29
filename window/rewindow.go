package window

import "slices"

// Changing a rule's window must hand nobody a fresh quota, on the way there or
// on the way back.

const (
	// maxSeedEntries bounds the work and the patch when a new window starts from
	// an old log. Beyond it, neighbouring entries are joined at the later time.
	maxSeedEntries = 4096
	// unnamedBuckets bounds the entries of a log that calls no longer name.
	unnamedBuckets = 1000
)

// seedNewWindows starts each sliding log that the key lacks from its longest one.
func (st *step) seedNewWindows(h *history, q *Query) {
	var longest Micros
	for i := range h.len() {
		if s := h.at(i); s.used > 0 && h.established(s.log) > 0 {
			longest = max(longest, s.log)
		}
	}
	for i := range q.Limits {
		if l := &q.Limits[i]; longest > 0 && l.Special == 0 && h.established(l.Window) == 0 {
			st.used[i] += st.seed(h, l, longest)
		}
	}
}

func (st *step) seed(h *history, l *Limit, source Micros) int64 {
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

// chargeUnnamed charges the key's other sliding logs too. Nodes disagree about
// windows during a rollout, and a rollback returns to the old one: neither may
// find a log that has missed admissions.
func (st *step) chargeUnnamed(h *history, q *Query) {
	for _, log := range h.logs(make([]Micros, 0, MaxLimits)) {
		if log > 0 && !names(q.Limits, log) {
			used, _ := h.used(log)
			st.charge(h, q, &Limit{Window: log, Tick: log / unnamedBuckets / Millisecond * Millisecond}, used, true)
		}
	}
}

// dropUnnamed ends a log that calls no longer name, with the last admission that
// did. The patch says so: a copy that kept the log would take it for complete.
func (st *step) dropUnnamed(h *history, limits []Limit) {
	for i := h.len() - 1; i >= 0; i = min(i, h.len()) - 1 {
		s := h.at(i)
		if ended := s.dead(st.now) || s.provisional() && h.established(s.log) == 0; !ended || names(limits, s.log) {
			continue
		}
		// A provisional table lacks the key's history, so it cannot speak for other copies.
		if st.patch != nil && s.log > 0 && !st.table.provisional {
			s.appendLogEnded(st.patch)
		}
		h.removeLog(s.log)
	}
}

func (h *history) crowdedBy(now Micros, limits []Limit) bool {
	if h.len()+len(limits) <= MaxWindows {
		return false
	}
	var others []Micros
	for i := range h.len() {
		if s := h.at(i); s.tail > now && !s.provisional() && !names(limits, s.log) && !slices.Contains(others, s.log) {
			others = append(others, s.log)
		}
	}
	return len(others)+len(limits) > MaxWindows
}
