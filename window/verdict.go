package window

func (st *step) left(q *Query, i int) int64 { return q.Limits[i].Capacity() - st.readings[i].used }

func (st *step) fits(q *Query, cost int64) bool {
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
			if wait := st.readings[i].waitFor(st.now, limit, limit.Capacity()-cost); wait > v.RetryAfter {
				v.Tightest, v.RetryAfter = uint8(i), wait
			}
		}
	}
	st.describe(&v, q)
	return v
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
