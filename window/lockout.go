package window

// A lockout is a pause that follows a denial. Its entry has the cost that was denied.

func lockoutLog() logName { return logName{kind: pauses, name: 1} }

// locksOut reports whether a denial starts a lockout. It does not if the call would have
// fitted but for those ahead of it, or if its caller will wait the denial out.
func (st *step) locksOut(q *Query, denial *Verdict) bool {
	return q.For > 0 && st.paused == 0 && denial.RetryAfter >= q.Patience && !st.hasRoom(q, q.Cost)
}

func (st *step) lockOut(q *Query) {
	st.write(&header{logName: lockoutLog()}, change{verb: admit, cost: max(q.Cost, 1), time: q.For})
}

func (st *step) endLockout() { st.setException(&header{logName: lockoutLog()}, 0) }

// correct changes an admission by its receipt. If the call that began a lockout was denied
// only for what is given back here, the lockout ends: six right passwords at once lock no account.
func (st *step) correct(q *Query) {
	var denied int64
	if st.rec.leftOf(st.now, lockoutLog()) > 0 {
		denied = st.rec.find(lockoutLog()).newest.cost
	}
	stood := denied > 0 && !st.hasRoom(q, denied)
	st.free(q)
	if !stood {
		return
	}
	st.read(q)
	if st.hasRoom(q, denied) {
		st.endLockout()
	}
}
