package window

// A pause is an entry in a log of its own, at the time that it ends. So is an override, whose
// log has its text in the header. The text means nothing to a table.

func pauseLog() logName    { return logName{kind: pauses} }
func overrideLog() logName { return logName{kind: overrides} }

// MaxOverrides is for one table.
const MaxOverrides = 512

// MaxOverrideBytes bounds the text of one.
const MaxOverrideBytes = 4096

func (rec *record) leftOf(now Micros, name logName) Micros {
	if l := rec.find(name); l != nil && l.newest.cost > 0 {
		return max(0, l.newest.tail+l.skew-now)
	}
	return 0
}

func (rec *record) override(now Micros) (text string, left Micros) {
	if left = rec.leftOf(now, overrideLog()); left > 0 {
		text = rec.find(overrideLog()).header.text
	}
	return text, left
}

func (rec *record) pausedFor(now Micros) Micros {
	return max(rec.leftOf(now, pauseLog()), rec.leftOf(now, lockoutLog()))
}

// Paused reports whether a query's key is paused, blocked or locked out.
func (t *Table) Paused(now Micros, q *Query) bool {
	rec := t.find(q.Rule, q.Key)
	return rec != nil && rec.pausedFor(now) > 0
}

func (st *step) pause(length Micros) {
	if length > st.rec.leftOf(st.now, pauseLog()) {
		st.write(&header{logName: pauseLog()}, change{verb: admit, cost: 1, time: length})
	}
}

// setException replaces a pause, a lockout or an override. A length of zero ends it.
func (st *step) setException(h *header, length Micros) {
	if st.rec.leftOf(st.now, h.logName) > 0 {
		st.write(h, change{verb: wipe})
	}
	if length > 0 {
		st.write(h, change{verb: admit, cost: 1, time: length})
	}
}

func (st *step) hasRoomToOverride() bool {
	t, count := st.table, 0
	if st.rec.leftOf(st.now, overrideLog()) > 0 {
		return true
	}
	for i := 0; t.headers.hadOverride && i < t.len; i++ {
		if t.record(i).leftOf(st.now, overrideLog()) > 0 {
			count++
		}
	}
	return count < MaxOverrides
}

// Outdated reports whether a query was made without the key's override, or under one that has
// ended. It then fills in a zero Verdict that says so, and the query must not be applied.
func (t *Table) Outdated(v *Verdict, now Micros, q *Query) bool {
	if !t.headers.hadOverride && q.Override == "" || !q.Op.Traits().HeedsOverride {
		return false
	}
	text, left := "", Micros(0)
	if rec := t.find(q.Rule, q.Key); rec != nil {
		text, left = rec.override(now)
	}
	if text == q.Override {
		return false
	}
	v.Outdated, v.Detail, v.ResetAfter = true, text, left
	return true
}

// overrideEnd is on the clock of the limit's log, or zero if the limit is not an override's.
func (st *step) overrideEnd(q *Query, limit *Limit) Micros {
	if q.Override == "" {
		return 0
	}
	end := st.now + st.rec.leftOf(st.now, overrideLog())
	if l := st.find(limit); l != nil {
		end -= l.skew
	}
	return end
}
