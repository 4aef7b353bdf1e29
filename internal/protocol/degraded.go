package protocol

import (
	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/degraded"
	"github.com/ringfence-go/ringfence/window"
)

func byPolicy(policy ringfence.Policy, cause Cause) Result {
	return Result{Verdict: degraded.Blind(policy), Cause: cause}
}

// degrade answers a call from what this node alone knows. What it admits goes
// into the share table, to be offered to the owner, and into this node's copy.
func (p *partition) degrade(call *Call, cause Cause) Result {
	q := call.Query
	switch {
	case q.Op.Frees() || q.Op == window.Renew:
		return Result{Cause: Unanswered}
	case call.Policy == ringfence.Deny && q.Op != window.Record, p.refusesNew(p.share, &q) && !p.held.Has(q.Rule, q.Key):
		return byPolicy(call.Policy, cause)
	case q.Op == window.Record:
		return Result{Verdict: p.applyToShare(q, call.Policy), Cause: cause}
	}
	known := window.Verdict{Remaining: ringfence.Unlimited}
	if call.Policy == ringfence.Share {
		peek := q.AsPeek()
		if known = p.held.Apply(p.now.Windows, &peek, nil); !known.Allowed {
			return Result{Verdict: known, Cause: cause}
		}
		q.Limits = degraded.Share(q.Limits, p.standing.shares, q.Cost)
	}
	v := p.applyToShare(q, call.Policy)
	if v.Allowed && q.Op != window.Peek {
		known.Remaining -= q.Cost
	}
	v.Remaining = max(0, min(v.Remaining, known.Remaining))
	return Result{Verdict: v, Cause: cause}
}

func (p *partition) applyToShare(q window.Query, policy ringfence.Policy) window.Verdict {
	buf := p.buffers()
	buf.patch = buf.patch[:0]
	v := degraded.Apply(p.share, p.now.Windows, q, policy, &buf.patch)
	if len(buf.patch) > 0 {
		p.offer.markShare()
		// A hole only delays this copy until the offer has gone round.
		_, _ = p.held.Merge(p.now.Windows, q.Rule, q.Key, buf.patch)
	}
	return v
}

// amendShare keeps the share table in step with a call that frees quota. A receipt
// from that table is settled there alone, and reaches the owner by offer.
func (p *partition) amendShare(q *window.Query) (res Result, done bool) {
	if q.Op < window.Renew || !p.share.Has(q.Rule, q.Key) {
		return res, false
	}
	done = p.share.Holds(p.now.Windows, q)
	if done || q.Op == window.Reset {
		res = Result{Verdict: p.applyToShare(*q, ringfence.Share), Cause: NoMajority}
	}
	return res, done
}
