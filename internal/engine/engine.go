package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/window"
)

// An Answer is a store's verdict.
type Answer struct {
	window.Verdict
	Degraded bool
	// Unreached means that the store waited for an exact answer in vain.
	Unreached bool
}

// A Store keeps logs.
type Store interface {
	// Usable is an error once the store is closed.
	Usable() error
	// Decide answers by the rule's policy if ctx's deadline has passed.
	Decide(ctx context.Context, rule *Rule, q window.Query) (Answer, error)
}

// An Engine is a Backend that applies rules to a store.
type Engine struct {
	store  Store
	wall   func() time.Time
	rules  atomic.Pointer[Set]
	denied deniedKeys
}

// NewEngine checks the rules. A nil clock means real time.
func NewEngine(rules []ringfence.Rule, clock ringfence.Clock, store Store) (*Engine, error) {
	e := &Engine{store: store, wall: time.Now}
	e.rules.Store(&Set{undeclared: &Rule{counters: &counters{}}})
	if clock != nil {
		e.wall = clock.Wall
	}
	return e, e.SetRules(rules)
}

// SetRules replaces the rules, unless they are wrong.
func (e *Engine) SetRules(rules []ringfence.Rule) error {
	set, err := e.rules.Load().next(rules)
	if err == nil {
		e.rules.Store(set)
	}
	return err
}

// Resolve is the Resolve of the rules in force.
func (e *Engine) Resolve(req *ringfence.Request, q *window.Query) (*Rule, error) {
	return e.rules.Load().Resolve(req, e.wall, q)
}

// Do makes one call.
func (e *Engine) Do(ctx context.Context, op window.Op, req ringfence.Request) (ringfence.Decision, error) {
	p := part{query: window.Query{Op: op}}
	var err error
	if p.rule, err = e.Resolve(&req, &p.query); err != nil {
		return ringfence.Decision{}, err
	}
	if err := cmp.Or(e.store.Usable(), ctx.Err()); err != nil {
		return ringfence.Decision{}, err
	}
	d, err := e.ask(ctx, &p)
	if !e.tallied(ctx, &req) && err == nil && op == window.Take {
		e.count(p.rule, &req, &d)
	}
	return d, err
}

// A part is one request, and the last answer to it.
type part struct {
	rule   *Rule
	query  window.Query
	answer Answer
}

func (e *Engine) ask(ctx context.Context, p *part) (d ringfence.Decision, err error) {
	if len(p.query.Limits) == 0 {
		return Unlimited(), nil
	}
	if p.answer, err = e.store.Decide(ctx, p.rule, p.query); err != nil {
		return ringfence.Decision{}, err
	}
	err = p.rule.Report(&d, &p.query, &p.answer.Verdict, p.answer.Degraded)
	return d, err
}

// All charges the requests all or none. It looks at every key first, so a request
// that is known to be over holds nothing. It then charges them one by one, the
// scarcest first: callers that race for a small limit lose there, before they
// have touched a large one that others share.
func (e *Engine) All(ctx context.Context, reqs []ringfence.Request) (ringfence.Decisions, error) {
	parts, err := e.resolveAll(reqs)
	if err = cmp.Or(err, e.store.Usable(), ctx.Err()); err != nil {
		return nil, err
	}
	ds, err := e.chargeAll(request.InSteps(ctx), parts)
	for i, allowed := 0, ds.Allowed(); i < len(ds); i++ {
		if ds[i].Allowed == allowed {
			e.Count(ctx, parts[i].rule, &reqs[i], &ds[i])
		}
	}
	return ds, err
}

func (e *Engine) chargeAll(ctx context.Context, parts []part) (ds ringfence.Decisions, err error) {
	ds = make(ringfence.Decisions, len(parts))
	if len(parts) > 1 {
		if err := e.peekAll(ctx, parts, ds, -1); err != nil {
			return nil, err
		} else if !ds.Allowed() {
			return ds, nil
		}
	}
	order := make([]int, len(parts))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(ds[a].Remaining, ds[b].Remaining) })
	for turn, i := range order {
		p := &parts[i]
		p.query.Op, p.query.Undoable = window.Take, turn < len(order)-1
		if ds[i], err = e.ask(patience(ctx, p), p); err == nil && ds[i].Allowed {
			continue
		}
		e.undo(ctx, parts, order[:turn])
		if err == nil {
			// What the others said first may no longer be the longest wait.
			err = e.peekAll(ctx, parts, ds, i)
		}
		if err != nil {
			return nil, err
		}
		break
	}
	return ds, nil
}

func (e *Engine) resolveAll(reqs []ringfence.Request) (_ []part, err error) {
	parts, rules := make([]part, len(reqs)), e.rules.Load()
	for i := range reqs {
		if parts[i].rule, err = rules.Resolve(&reqs[i], e.wall, &parts[i].query); err != nil {
			return nil, fmt.Errorf("request %d: %w", i+1, err)
		}
		if j := slices.IndexFunc(reqs[:i], func(r ringfence.Request) bool { return r.Rule == reqs[i].Rule && r.Key == reqs[i].Key }); j >= 0 {
			return nil, request.Invalid(fmt.Sprintf("requests %d and %d have the same rule and key; add up their costs", j+1, i+1))
		}
	}
	return parts, nil
}

func (e *Engine) peekAll(ctx context.Context, parts []part, ds ringfence.Decisions, except int) error {
	errs := make([]error, len(parts))
	request.Together(len(parts), func(i int) {
		if p := &parts[i]; i != except {
			p.query.Op, p.query.Undoable, p.query.Receipt = window.Peek, except < 0, ""
			ds[i], errs[i] = e.ask(patience(ctx, p), p)
		}
	})
	return cmp.Or(errs...)
}

// undo outlasts the caller's context. If it fails, the charge stays.
func (e *Engine) undo(ctx context.Context, parts []part, charged []int) {
	request.Together(len(charged), func(i int) {
		if p := &parts[charged[i]]; p.answer.Receipt != "" {
			q := p.query
			q.Op, q.Undoable, q.Receipt = window.Undo, false, p.answer.Receipt
			_, _ = e.store.Decide(context.WithoutCancel(ctx), p.rule, q)
		}
	})
}

// patience keeps a call from waiting twice for the same silent store.
func patience(ctx context.Context, p *part) context.Context {
	if !p.answer.Unreached {
		return ctx
	}
	expired, cancel := context.WithDeadline(ctx, time.Time{})
	cancel()
	return expired
}
