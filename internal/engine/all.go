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

// All charges the requests all or none.
func (e *Engine) All(ctx context.Context, reqs []ringfence.Request) (ringfence.Decisions, error) {
	room := e.takeParts(len(reqs))
	defer e.parts.Put(room)
	parts := *room
	err := e.resolveAll(parts, reqs)
	if err = cmp.Or(err, e.store.Usable(), ctx.Err()); err != nil {
		return nil, err
	}
	if err := e.checkCosts(ctx, parts); err != nil {
		return nil, err
	}
	by := cmp.Or(behalf.From(ctx), &behalf.Call{})
	for i := range parts {
		parts[i].OnBehalf(by, i)
	}
	try, ds := by.Try, make(ringfence.Decisions, len(parts))
	if try != nil && try.Leaving {
		return ds, e.peekAll(ctx, parts, ds, nil, false)
	}
	// A repeat must not be denied for what its first try has taken.
	ctx, several, tried := request.InSteps(ctx), len(parts) > 1 && !by.Origin.Repeated, false
	if several && (try == nil || try.Age == 0) {
		tried, err = e.chargeAtOnce(ctx, parts, ds)
	}
	if !tried {
		err = e.chargeInTurn(ctx, parts, ds, several)
	}
	if err != nil {
		return nil, err
	}
	for i := 0; several && i < len(parts); i++ {
		e.scarcity.note(e.wall, &parts[i], &ds[i])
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

// chargeInTurn looks at every key first, so a request that is known to be over holds
// nothing. It then charges them one by one, the scarcest first: callers that race for a
// small limit lose there, before they have touched a large one that others share.
func (e *Engine) chargeInTurn(ctx context.Context, parts []Call, ds ringfence.Decisions, lookFirst bool) (err error) {
	if lookFirst {
		if err := e.peekAll(ctx, parts, ds, nil, true); err != nil || !ds.Allowed() {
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
		if p.Query.Tentative = false; turn < len(order)-1 && !p.wantsReceipt {
			p.keepUndoable()
		}
		if ds[i], err = e.ask(withoutWaitingTwice(ctx, p), p); err == nil && ds[i].Allowed {
			continue
		}
		e.undo(ctx, parts, order[:turn])
		if err != nil {
			return err
		}
		// What the others said first may no longer be the longest wait.
		return e.peekAll(ctx, parts, ds, []int{i}, false)
	}
	return nil
}

// keepUndoable asks for a receipt. One that stays open is a bit in a log, but would cost a token bucket memory and time.
func (c *Call) keepUndoable() {
	if c.Query.Tentative = true; slices.ContainsFunc(c.Query.Limits, window.Limit.IsBucket) {
		c.Query.Revocable = true
	} else {
		c.Query.Reserve = true
	}
}

// takeParts reuses the memory of an earlier check, since calls are large.
func (e *Engine) takeParts(n int) *[]Call {
	parts, _ := e.parts.Get().(*[]Call)
	if parts == nil {
		parts = new([]Call)
	}
	*parts = slices.Grow((*parts)[:0], n)[:n]
	clear(*parts)
	return parts
}

func (e *Engine) resolveAll(parts []Call, reqs []ringfence.Request) error {
	rules := e.rules.Load()
	for i := range reqs {
		req := &reqs[i]
		if err := e.resolve(&parts[i], rules, window.Take, req); err != nil {
			return ofRequest(i, parts, err)
		}
		for j := range i {
			if reqs[j].Key == req.Key && reqs[j].Rule == req.Rule {
				return request.Invalid(fmt.Sprintf("requests %d and %d have the same rule and key; add up their costs", j+1, i+1))
			}
		}
	}
	return nil
}

func ofRequest(i int, parts []Call, err error) error {
	if len(parts) == 1 {
		return err
	}
	return fmt.Errorf("request %d: %w", i+1, err)
}

// checkCosts refuses a cost above its limit before anything is charged, unless the key turns out to have an override.
func (e *Engine) checkCosts(ctx context.Context, parts []Call) error {
	for i := range parts {
		for p := &parts[i]; p.lookingOnly; {
			if err := e.store.Decide(ctx, p); err != nil || !e.Again(p) {
				return cmp.Or(err, ofRequest(i, parts, p.refusal))
			}
		}
	}
	return nil
}

func (e *Engine) peekAll(ctx context.Context, parts []Call, ds ringfence.Decisions, except []int, beforeCharge bool) error {
	errs := make([]error, len(parts))
	request.Together(len(parts), func(i int) {
		if p := &parts[i]; !slices.Contains(except, i) {
			origin := p.Behalf.Origin
			p.Query.Op, p.Query.Reserve, p.Query.Glance, p.Behalf.Origin = window.Peek, beforeCharge, true, behalf.Origin{}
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
			if p.Query.Reserve && !p.FromCredit {
				op = window.Undo
			}
			undo := Call{Rule: p.Rule, Fallback: p.Fallback, Query: p.Query.TakingBack(op, p.Receipt), Behalf: behalf.Step{Origin: p.Behalf.Origin}}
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
	if err = e.decide(ctx, c); err == nil {
		err = c.report(&d)
	}
	return d, err
}
