package window

// A Loss says that a table lacks some admissions. The zero Loss is none.
type Loss struct {
	// Term is the latest whose admissions are missing.
	Term uint32
	// None of them was made after Until. The table was written without them from FoundAt on.
	FoundAt, Until Micros
}

// SetLoss replaces what the table is known to lack.
func (t *Table) SetLoss(loss Loss) { t.loss = loss }

// Loss is what SetLoss has said.
func (t *Table) Loss() Loss { return t.loss }

// Lacks reports whether a limit of the query may count an admission that is lost. It does
// not once its window has passed the loss, or the key has been reset since.
func (t *Table) Lacks(now Micros, q *Query) bool {
	if t.loss.Until == 0 {
		return false
	}
	st := step{table: t, now: now, rec: t.find(q.Rule, q.Key)}
	for i := range q.Limits {
		if limit := &q.Limits[i]; now < t.loss.Until+limit.Reach() && (st.rec == nil || !t.isWhole(st.find(limit), limit)) {
			return true
		}
	}
	return false
}

func (t *Table) isWhole(l *log, limit *Limit) bool {
	if l == nil || t.vouchesFor(l) {
		return l != nil
	}
	for _, n := range l.notes() {
		if n.window == limit.Window && n.floorUntil != 0 && n.floorAt+l.skew > t.loss.FoundAt {
			return true
		}
	}
	return false
}

// vouchesFor reports whether a log was last written with all that counts, whatever else is lost.
func (t *Table) vouchesFor(l *log) bool {
	a := l.header.author
	return a.Whole && t.loss.Until != 0 && (a.Term > t.loss.Term || a.is(t.author))
}

// outlastLoss follows a reset. It leaves a trace in each log, even one that is empty, for
// as long as the loss would count. That ends the marking, and keeps out a copy that returns.
func (st *step) outlastLoss(q *Query) {
	loss := st.table.loss
	st.eachLog(q, func(first *Limit, h *header) {
		for i := range q.Limits {
			limit := &q.Limits[i]
			if limit.logName() != first.logName() || st.now >= loss.Until+limit.Reach() {
				continue
			}
			c := change{verb: wipe, vouches: true, time: max(0, loss.Until-st.now) + limit.Length()}
			if limit.Kind == Sliding && q.OnlyNamed {
				c.verb, c.vouches, c.view = floor, false, limit.view()
			}
			if l := st.find(limit); l != nil {
				h = l.header
			}
			st.write(h, c)
		}
	})
}
