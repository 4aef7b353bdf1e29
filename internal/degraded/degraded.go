// Package degraded is what the on_degraded policies mean, for a node and for the
// Redis mode alike.
package degraded

import (
	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/budget"
	"github.com/ringfence-go/ringfence/window"
)

// retry is the wait suggested with a denial that no log stands behind.
const retry = window.Second

// Blind answers without a log.
func Blind(policy ringfence.Policy) window.Verdict {
	if policy == ringfence.Allow {
		return window.Verdict{Allowed: true}
	}
	return window.Verdict{RetryAfter: retry, ResetAfter: retry}
}

// A Fallback is what a rule says of calls that cannot be answered exactly.
type Fallback struct {
	Policy ringfence.Policy
	// Shadow calls give way first when memory is short.
	Shadow          bool
	AcceptLossAfter window.Micros
}

// Decide fills in a zero Verdict at the table that has the key's count, and returns why it
// is not exact, if it is not.
func Decide(v *window.Verdict, table *window.Table, b *budget.Budget, now window.Micros, q *window.Query, f Fallback, patch *[]byte) ringfence.Cause {
	switch {
	case table.Outdated(v, now, q):
		return ""
	case b.Refuses(q, f.Shadow, table, nil) && !blocked(table, now, q):
		*v = Blind(f.Policy)
		return ringfence.CauseMemory
	case !table.Lacks(now, q):
		table.ApplyInto(v, now, q, patch)
		return ""
	case blocked(table, now, q):
		table.ApplyInto(v, now, q, patch)
		return ringfence.CauseLost
	case f.Policy == ringfence.Deny && q.Op.Traits().Judges && (f.AcceptLossAfter == 0 || now < table.Loss().FoundAt+f.AcceptLossAfter):
		*v = Blind(f.Policy)
		return ringfence.CauseLost
	}
	if *v = apply(table, now, *q, f.Policy, patch); q.Op == window.Reset && !table.Lacks(now, q) {
		return ""
	}
	return ringfence.CauseLost
}

// blocked reports whether a call must be denied whatever the policy.
func blocked(table *window.Table, now window.Micros, q *window.Query) bool {
	return q.Op.Traits().Judges && table.Paused(now, q)
}

// apply answers from a log that is known to be incomplete.
func apply(table *window.Table, now window.Micros, q window.Query, policy ringfence.Policy, patch *[]byte) window.Verdict {
	if policy != ringfence.Allow || !q.Op.Traits().Judges {
		return table.Apply(now, &q, patch)
	}
	if q.Op == window.Take {
		q.Op = window.Charge
	}
	v := table.Apply(now, &q, patch)
	v.Allowed, v.RetryAfter = true, 0
	return v
}
