package window

import "slices"

func (st *step) free(q *Query) {
	lost := st.table.loss.Until != 0
	if q.Op == Refund || q.Op == Reset {
		st.table.voidStubs(q.Rule, q.Key)
	}
	switch {
	case q.Op == Revoke:
		st.revoke(q)
	case q.Op == Refund:
		st.refund(q)
	case q.Op == Settle:
		st.settle(q, q.Cost)
	case q.Op != Reset:
		st.settle(q, 0)
	case !q.OnlyNamed:
		for l := range st.rec.logs {
			if l.expiry() > st.now && l.header.kind != overrides {
				st.write(l.header, change{verb: wipe, vouches: lost})
			}
		}
	default:
		st.endLockout()
		for i := range q.Limits {
			if l := st.find(&q.Limits[i]); l != nil && l.header.kind == Sliding {
				st.write(l.header, change{verb: floor, view: q.Limits[i].view()})
			} else if l != nil {
				st.write(l.header, change{verb: wipe, vouches: lost})
			}
		}
	}
	if q.Op == Reset && lost {
		st.outlastLoss(q)
	}
}

// settle sets the cost of what the query's receipt names, and returns what that was.
func (st *step) settle(q *Query, cost int64) (was int64) {
	for l, m := range st.rec.marks(st.now, q.Receipt) {
		if q.Op.touches(l.header.kind) {
			st.write(l.header, change{verb: settle, mark: m, cost: cost})
			was += m.cost
		}
	}
	return was
}

// refund names no admission, so it takes the oldest that any of the limits counts. If
// a later one was meant, that errs toward denying.
func (st *step) refund(q *Query) {
	st.eachLog(q, func(limit *Limit, _ *header) {
		l, used := st.find(limit), int64(0)
		for i := range q.Limits {
			if q.Limits[i].logName() == limit.logName() {
				used = max(used, st.readings[i].used)
			}
		}
		if limit.Kind == Slots || min(used, q.Cost) == 0 {
			return
		}
		c := change{verb: refund, cost: min(used, q.Cost)}
		if limit.Kind != Tokens {
			ended, _ := l.through(l.horizon(st.now - l.skew))
			c.skip = l.total() - used - ended
		}
		st.write(l.header, c)
	})
}

// renew needs no room if the slot is still held, even under a lowered limit.
func (st *step) renew(q *Query) Verdict {
	i := slices.IndexFunc(q.Limits, func(l Limit) bool { return l.Kind == Slots })
	if i < 0 {
		return st.admission(q)
	}
	limit, held := &q.Limits[i], st.settle(q, 0)
	if st.read(q); held < q.Cost && st.left(q, i) < q.Cost {
		v := Verdict{Tightest: uint8(i), RetryAfter: st.readings[i].waitFor(st.now, limit, limit.Count-q.Cost)}
		st.describe(&v, q)
		return v
	}
	st.chargeLog(q, limit, &header{logName: limit.logName()})
	st.read(q)
	return st.admission(q)
}
