package degraded

import (
	"slices"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/budget"
	"github.com/ringfence-go/ringfence/window"
)

// A Share is what one process has admitted without the holder of the counts.
type Share struct {
	// Admitted bounds what more it may admit. Unsent is the part that the holder has yet to get.
	Admitted, Unsent *window.Table
	// Known is any part of the true history that the process has. It is only read.
	Known  *window.Table
	Budget *budget.Budget
	spent  spentKeys
}

// Decide answers a query that amends nothing. The limits are divided among shares.
func (s *Share) Decide(now window.Micros, q window.Query, f Fallback, shares int64) window.Verdict {
	// A share is small, and passes its logs on, which no stub would outlast.
	q.Reserve, q.Revocable = q.Reserve || q.Tentative || q.Revocable && slices.ContainsFunc(q.Limits, window.Limit.IsBucket), false
	q.For = 0 // a share that is spent is no cause for a lockout
	judges, whole, policy := q.Op.Traits().Judges, q, f.Policy
	var outdated window.Verdict
	if s.Known.Outdated(&outdated, now, &q) && outdated.Detail != "" { // that it knows of none says nothing
		return outdated
	}
	if blocked(s.Known, now, &q) {
		return s.Known.Apply(now, new(q.AsPeek()), nil)
	}
	if v, spent := s.spent.denial(now, &q); spent && judges {
		return v
	}
	if policy == ringfence.Deny && judges || s.Budget.Refuses(&q, f.Shadow, s.Admitted, s.Known) {
		return Blind(policy)
	}
	if policy == ringfence.Share && judges {
		peek := q.AsPeek()
		peek.Ahead = 0
		if known := s.Known.Apply(now, &peek, nil); !known.Allowed {
			return known
		}
		q.Limits = s.divide(now, peek, shares)
	}
	v := apply(s.Admitted, now, q, policy, nil)
	if q.Op == window.Take && v.Allowed {
		whole.Op = window.Charge
	}
	if whole.Op == window.Charge || whole.Op == window.Record {
		v.Receipt += s.Unsent.Apply(now, &whole, nil).Receipt
	}
	return v
}

// divide rounds up, and lets a call that is dearer than a share fit an empty log. No share
// is more than the known history leaves room for.
func (s *Share) divide(now window.Micros, peek window.Query, shares int64) []window.Limit {
	limits, divided := peek.Limits, make([]window.Limit, len(peek.Limits))
	for i, l := range limits {
		peek.Limits = limits[i : i+1]
		share := min(max((l.Capacity()+shares-1)/shares, peek.Cost), max(1, s.Known.Apply(now, &peek, nil).Remaining))
		if l.Kind == window.Tokens {
			l.Burst, l.Window = share, l.Window*window.Micros(shares)
		} else {
			l.Count = share
		}
		divided[i] = l
	}
	return divided
}

// Amend keeps the share in step with a query that amends an admission. It reports whether
// the receipt was one of the share's, and whether that is all there is to do.
func (s *Share) Amend(now window.Micros, q *window.Query) (v window.Verdict, held, done bool) {
	if q.Receipt == "" && q.Op != window.Reset || s.Admitted.Len() == 0 {
		return v, false, false
	}
	held, done = s.Admitted.Holds(now, q), s.Unsent.Holds(now, q)
	if done || q.Op == window.Reset || held && q.Op != window.Renew {
		v = s.applyToBoth(now, q)
	}
	return v, held, done
}

// KeepSlot answers a renewal or a release that has reached nobody, if the slot was the share's.
func (s *Share) KeepSlot(now window.Micros, q *window.Query, held bool) (v window.Verdict, ok bool) {
	if !held || q.Op != window.Renew && q.Op != window.Release {
		return v, false
	}
	return s.applyToBoth(now, q), true
}

func (s *Share) applyToBoth(now window.Micros, q *window.Query) window.Verdict {
	v := s.Admitted.Apply(now, q, nil)
	if q.Op != window.Renew || v.Allowed {
		v.Receipt += s.Unsent.Apply(now, q, nil).Receipt
	}
	return v
}

// Resume follows a restart, after which the process knows of its share only what was unsent.
func (s *Share) Resume(now window.Micros) {
	for at, more := window.Position(0), true; more; more = at != 0 {
		var chunk []byte
		chunk, at = s.Unsent.Export(now, at, 1<<20, nil)
		_ = s.Admitted.Import(now, chunk) // this process has just written it
	}
}
