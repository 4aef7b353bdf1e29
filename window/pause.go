package window

// A pause is an entry in a log of its own, at the time that it ends.

func pauseLog() logName { return logName{kind: pauses} }

func (st *step) pausedFor() Micros {
	if l := st.rec.find(pauseLog()); l != nil && l.newest.cost > 0 {
		return max(0, l.newest.tail+l.skew-st.now)
	}
	return 0
}

func (st *step) pause(q *Query) {
	if q.For > st.paused {
		st.write(&header{logName: pauseLog()}, change{verb: admit, cost: 1, time: q.For})
	}
}
