// Package degraded is what the on_degraded policies mean, for a node and for the
// Redis mode alike.
package degraded

import (
	"github.com/ringfence-go/ringfence"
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

// Apply answers from a log that is known to be incomplete.
func Apply(table *window.Table, now window.Micros, q window.Query, policy ringfence.Policy, patch *[]byte) window.Verdict {
	if policy != ringfence.Allow || q.Op > window.Peek {
		return table.Apply(now, &q, patch)
	}
	if q.Op == window.Take {
		q.Op = window.Charge
	}
	v := table.Apply(now, &q, patch)
	v.Allowed, v.RetryAfter = true, 0
	return v
}

// Share divides limits among nodes, rounding up. A call that is dearer than a
// share still fits an empty log.
func Share(limits []window.Limit, shares, cost int64) []window.Limit {
	divided := make([]window.Limit, len(limits))
	for i, l := range limits {
		l.Count = max((l.Count+shares-1)/shares, min(cost, l.Count))
		divided[i] = l
	}
	return divided
}
