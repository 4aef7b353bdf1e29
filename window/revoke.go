package window

import "github.com/ringfence-go/ringfence/internal/wire"

// A stub is a mark of which the log keeps no trace, so that any admission can have one for
// free. It is good for one Revoke at the table that gave it, until that table next frees some of the
// key's quota without a receipt, or merges a log into it. That of a bucket is followed by a mark whose cost is
// what its writer had charged.
func (t *Table) stub(l *log, time Micros, cost int64) mark {
	return mark{^l.writerID, t.stubEra, time, cost}
}

// voidedKeys has the hash of the key with which each of the last eras began. Older stubs are all void.
type voidedKeys [256]uint32

func (t *Table) voidStubs(rule, key string) {
	if t.voided == nil {
		t.voided = new(voidedKeys)
	}
	t.stubEra++
	t.voided[uint8(t.stubEra)] = t.hash(rule, key)
}

func (t *Table) stubStands(q *Query, l *log, m mark) bool {
	if m.writerID != ^l.writerID || !l.header.author.is(t.author) || m.serial != t.stubEra && (t.voided == nil || t.stubEra-m.serial > uint32(len(t.voided))) {
		return false
	}
	for era := t.stubEra; era != m.serial; era-- {
		if t.voided[uint8(era)] == t.hash(q.Rule, q.Key) {
			return false
		}
	}
	return true
}

// revoke is Undo for a receipt that may hold stubs.
func (st *step) revoke(q *Query) {
	st.settle(q, 0)
	for r := wire.NewReader([]byte(q.Receipt)); r.More(); {
		m := readMark(&r)
		for l := range st.rec.logs {
			if r.Err() == nil && st.table.stubStands(q, l, m) && l.expiry() > st.now {
				c := l.revocation(st.now-l.skew, m)
				if l.header.kind == Tokens {
					c = l.tokenRevocation(st.now-l.skew, m, (l.charged+maxCost-readMark(&r).cost)%maxCost)
				}
				if c.cost > 0 && r.Err() == nil {
					st.write(l.header, c)
				}
				break
			}
		}
	}
}

// tokenRevocation gives back no more than the bucket has surely owed ever since, because
// without the admission it might have been full.
func (l *log) tokenRevocation(at Micros, m mark, takenSince int64) change {
	f := l.header.refill
	refilled := f.tokensIn(at - m.time)
	if owed := l.owed(at) - takenSince - min(takenSince, 1); min(owed, m.cost) >= m.cost-refilled {
		return change{verb: refund, cost: min(owed, m.cost)}
	}
	return change{verb: refund, cost: m.cost - refilled, skip: int64(max(0, at-m.time-f.timeFor(refilled)))}
}

// revocation is a refund of just that admission.
func (l *log) revocation(at Micros, m mark) change {
	c := change{verb: refund}
	if horizon := l.horizon(at); m.time > horizon {
		ended, _ := l.through(horizon)
		// The entry may have gone under a shorter window than there is now, but not if an earlier
		// one is left. That of a loan is somewhat later than its stub, and an earlier one stands in for it.
		if earlier, own := l.through(m.time - 1); l.header.kind != Sliding || earlier > 0 || own.time-own.spread < m.time+Millisecond {
			c.cost, c.skip = m.cost, earlier-ended
		}
	}
	return c
}
