package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/window"
)

// All charges the requests all or none. It looks at every key first, so a request
// that is known to be over holds nothing. It then charges them one by one, the
// scarcest first: callers that race for a small limit lose there, before they
// have touched a large one that others share.
func (e *Engine) All(ctx context.Context, reqs []ringfence.Request) (ringfence.Decisions, error) {
	parts, err := e.resolveAll(reqs)
	if err = cmp.Or(err, e.store.Usable(), ctx.Err()); err != nil {
		return nil, err
	}
	by := cmp.Or(behalf.From(ctx), &behalf.Call{})
	for i := range parts {
		parts[i].OnBehalf(by, i)
	}
	try, ds := by.Try, make(ringfence.Decisions, len(parts))
	if try != nil && try.Leaving {
		return ds, e.peekAll(ctx, parts, ds, -1, false)
	}
	// A repeat must not be denied for what its first try has taken.
	if err := e.chargeAll(request.InSteps(ctx), parts, ds, len(parts) > 1 && !by.Origin.Repeated); err != nil {
		return nil, err
	}
	allowed := ds.Allowed()
	// A waiter's denial counts once.
	for i := 0; i < len(ds) && (allowed || try == nil || try.Age == 0); i++ {
		if !e.tallied(ctx, &reqs[i]) && ds[i].Allowed == allowed {
			e.count(parts[i].Rule, &reqs[i], &ds[i])
		}
	}
	if try != nil {
		try.Ordered = true
		for i := range parts {
			try.Ordered = try.Ordered && (ds[i].Allowed || parts[i].Ordered)
		}
	}
	return ds, nil
}

func (e *Engine) chargeAll(ctx context.Context, parts []Call, ds ringfence.Decisions, lookFirst bool) (err error) {
	if lookFirst {
		if err := e.peekAll(ctx, parts, ds, -1, true); err != nil || !ds.Allowed() {
			return err
		}
	}
	order := make([]int, len(parts))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(ds[a].Remaining, ds[b].Remaining) })
	for turn, i := range order {
		p := &parts[i]
		p.Query.Op, p.Query.Reserve = window.Take, p.wantsReceipt
		// A receipt that stays open is a bit in a log, but costs a token bucket memory and time.
		if mayRollBack := turn < len(order)-1; mayRollBack && slices.ContainsFunc(p.Query.Limits, window.Limit.IsBucket) {
			p.Query.Revocable = true
		} else if mayRollBack {
			p.Query.Reserve = true
		}
		if ds[i], err = e.ask(withoutWaitingTwice(ctx, p), p); err == nil && ds[i].Allowed {
			continue
		}
		e.undo(ctx, parts, order[:turn])
		if err != nil {
			return err
		}
		// What the others said first may no longer be the longest wait.
		return e.peekAll(ctx, parts, ds, i, false)
	}
	return nil
}

func (e *Engine) resolveAll(reqs []ringfence.Request) ([]Call, error) {
	parts, rules := make([]Call, len(reqs)), e.rules.Load()
	for i := range reqs {
		if err := rules.resolve(&parts[i], window.Take, &reqs[i], e.wall); err != nil && len(reqs) == 1 {
			return nil, err
		} else if err != nil {
			return nil, fmt.Errorf("request %d: %w", i+1, err)
		}
		if j := slices.IndexFunc(reqs[:i], func(r ringfence.Request) bool { return r.Rule == reqs[i].Rule && r.Key == reqs[i].Key }); j >= 0 {
			return nil, request.Invalid(fmt.Sprintf("requests %d and %d have the same rule and key; add up their costs", j+1, i+1))
		}
	}
	return parts, nil
}

func (e *Engine) peekAll(ctx context.Context, parts []Call, ds ringfence.Decisions, except int, beforeCharge bool) error {
	errs := make([]error, len(parts))
	request.Together(len(parts), func(i int) {
		if p := &parts[i]; i != except {
			origin := p.Behalf.Origin
			p.Query.Op, p.Query.Reserve, p.Behalf.Origin = window.Peek, beforeCharge, behalf.Origin{}
			ds[i], errs[i] = e.ask(withoutWaitingTwice(ctx, p), p)
			p.Behalf.Origin = origin
		}
	})
	return cmp.Or(errs...)
}

// undo outlasts the caller's context. If it fails, the charge stays.
func (e *Engine) undo(ctx context.Context, parts []Call, charged []int) {
	request.Together(len(charged), func(i int) {
		if p := &parts[charged[i]]; p.Receipt != "" {
			op := window.Revoke
			if p.Query.Reserve {
				op = window.Undo
			}
			undo := Call{Rule: p.Rule, Query: p.Query.TakingBack(op, p.Receipt), Behalf: behalf.Step{Origin: p.Behalf.Origin}}
			undo.Behalf.Origin.Voids = true
			_ = e.store.Decide(context.WithoutCancel(ctx), &undo)
		}
	})
}

// withoutWaitingTwice keeps a call from waiting twice for the same silent store.
func withoutWaitingTwice(ctx context.Context, p *Call) context.Context {
	if !p.Unreached {
		return ctx
	}
	expired, cancel := context.WithDeadline(ctx, time.Time{})
	cancel()
	return expired
}

func (e *Engine) ask(ctx context.Context, c *Call) (d ringfence.Decision, err error) {
	if !c.Unlimited() {
		err = e.store.Decide(ctx, c)
	}
	if err == nil {
		err = c.report(&d)
	}
	return d, err
}
