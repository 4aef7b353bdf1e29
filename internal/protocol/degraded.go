package protocol

import (
	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/window"
)

// degradedRetry is the wait suggested with a denial that no log stands behind.
const degradedRetry = window.Second

// byPolicy answers without a log.
func byPolicy(policy ringfence.Policy, cause Cause) Result {
	if policy == ringfence.Allow {
		return Result{Verdict: window.Verdict{Allowed: true}, Cause: cause}
	}
	return Result{Verdict: window.Verdict{RetryAfter: degradedRetry, ResetAfter: degradedRetry}, Cause: cause}
}

func (p *partition) applyByPolicy(table *window.Table, q window.Query, policy ringfence.Policy, patch *[]byte) window.Verdict {
	if policy == ringfence.Allow && q.Op == window.Take {
		q.Op = window.Charge
	}
	return table.Apply(p.now.Windows, &q, patch)
}

// degrade answers a call from what this node alone knows. What it admits goes
// into the share table, to be offered to the owner, and into this node's copy.
func (p *partition) degrade(call *Call, cause Cause) Result {
	q := call.Query
	if call.Policy == ringfence.Deny || p.refusesNew(p.share, &q) && !p.held.Has(q.Rule, q.Key) {
		return byPolicy(call.Policy, cause)
	}
	known := window.Verdict{Remaining: ringfence.Unlimited}
	if call.Policy == ringfence.Share {
		peek := q
		peek.Op = window.Peek
		if known = p.held.Apply(p.now.Windows, &peek, nil); !known.Allowed {
			return Result{Verdict: known, Cause: cause}
		}
		q.Limits = shareOf(q.Limits, p.standing.shares, q.Cost)
	}
	p.patch = p.patch[:0]
	v := p.applyByPolicy(p.share, q, call.Policy, &p.patch)
	if len(p.patch) > 0 {
		p.offer.markShare()
		// A hole only delays this copy until the offer has gone round.
		_, _ = p.held.Merge(p.now.Windows, q.Rule, q.Key, p.patch)
		known.Remaining -= q.Cost
	}
	v.Remaining = max(0, min(v.Remaining, known.Remaining))
	return Result{Verdict: v, Cause: cause}
}

// shareOf divides limits among nodes, rounding up. A call that is dearer than a
// share still fits an empty log.
func shareOf(limits []window.Limit, shares, cost int64) []window.Limit {
	divided := make([]window.Limit, len(limits))
	for i, l := range limits {
		l.Count = max((l.Count+shares-1)/shares, cost)
		divided[i] = l
	}
	return divided
}
