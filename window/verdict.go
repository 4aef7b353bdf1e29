package window

func (st *step) left(q *Query, i int) int64 {
	return q.Limits[i].Capacity() - st.readings[i].used - st.readings[i].lent
}

func (st *step) fits(q *Query, cost int64) bool { return st.paused == 0 && st.hasRoom(q, cost) }

func (st *step) hasRoom(q *Query, cost int64) bool {
	for i := range q.Limits {
		if st.left(q, i) < cost {
			return false
		}
	}
	return true
}

func (st *step) judge(q *Query, cost int64) (v Verdict) {
	if st.fits(q, cost) {
		return st.admission(q)
	}
	for i := range q.Limits {
		if limit := &q.Limits[i]; st.left(q, i) < cost {
			if wait := st.readings[i].waitInLine(st.now, limit, cost, q.Ahead > 0); wait > v.RetryAfter {
				v.Tightest, v.RetryAfter = uint8(i), wait
			}
		}
	}
	if st.describe(&v, q); st.paused > 0 {
		if q.Limits[v.Tightest].Kind == Slots {
			v.RetryAfter = 0 // one may be free by then
		}
		v.Paused, v.Remaining, v.RetryAfter, v.ResetAfter = true, 0, max(v.RetryAfter, st.paused), max(v.ResetAfter, st.paused)
	}
	return v
}

// waitInLine is the least time until a cost that does not fit has been admitted. If it is
// that of several calls, it may take several windows.
func (r reading) waitInLine(now Micros, limit *Limit, cost int64, several bool) (wait Micros) {
	capacity := limit.Capacity()
	switch {
	case r.lent > 0 && r.used <= capacity-cost: // only a copy gives such a denial
		return LoanLife
	case cost <= capacity || !several:
		return r.waitFor(now, limit, capacity-cost)
	case limit.Kind == Tokens && r.used == 0:
		return limit.refill().timeFor(cost - capacity)
	case limit.Kind == Tokens:
		return r.log.timeToOwe(now-r.log.skew, limit.refill(), capacity-cost)
	}
	windows := (cost - 1) / capacity
	if room := (windows+1)*capacity - cost; r.used > room {
		wait = r.waitFor(now, limit, room)
	} else {
		wait = -limit.Elapsed
	}
	return wait + min(Micros(windows), maxSpan/limit.Length())*limit.Length()
}

func (st *step) admission(q *Query) (v Verdict) {
	for i := 1; i < len(q.Limits); i++ {
		left, least := st.left(q, i), st.left(q, int(v.Tightest))
		if left < least || left == least && q.Limits[i].Window > q.Limits[v.Tightest].Window {
			v.Tightest = uint8(i)
		}
	}
	v.Allowed, v.Receipt = true, string(st.receipt)
	st.describe(&v, q)
	return v
}

func (st *step) describe(v *Verdict, q *Query) {
	i := int(v.Tightest)
	if v.Remaining = max(0, st.left(q, i)); st.readings[i].used > 0 {
		v.ResetAfter = st.readings[i].waitFor(st.now, &q.Limits[i], 0)
	}
}
