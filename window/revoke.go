package window

import "github.com/ringfence-go/ringfence/internal/wire"

// A stub is a mark of which the log keeps no trace, so that any admission can have one for
// free. It is good for one Revoke at the table that gave it, until that table next frees
// quota without a receipt.
func (t *Table) stub(l *log, time Micros, cost int64) mark {
	return mark{^l.writerID, t.blindFrees, time, cost}
}

// revoke is Undo for a receipt that may hold stubs.
func (st *step) revoke(q *Query) {
	st.settle(q, 0)
	for r := wire.NewReader([]byte(q.Receipt)); r.More(); {
		m := readMark(&r)
		for l := range st.rec.logs {
			if r.Err() == nil && m == st.table.stub(l, m.time, m.cost) && l.expiry() > st.now && l.header.author == st.table.author {
				if c := l.revocation(st.now-l.skew, m); c.cost > 0 {
					st.write(l.header, c)
				}
				break
			}
		}
	}
}

// revocation is a refund of just that admission. A bucket might have been full without it,
// so what it has refilled since is not given back.
func (l *log) revocation(at Micros, m mark) change {
	c := change{verb: refund}
	if f := l.header.refill; l.header.kind == Tokens {
		refilled := f.tokensIn(at - m.time)
		c.cost, c.skip = m.cost-refilled, int64(max(0, at-m.time-f.timeFor(refilled)))
	} else if horizon := l.horizon(at); m.time > horizon {
		ended, _ := l.through(horizon)
		// The entry may have gone under a shorter window than there is now.
		if earlier, own := l.through(m.time - 1); l.header.kind != Sliding || own.time-own.spread < m.time+Millisecond {
			c.cost, c.skip = m.cost, earlier-ended
		}
	}
	return c
}
