package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/window"
)

// A Call is one request on its way to a store, and the store's last answer.
type Call struct {
	Rule   *Rule
	Query  window.Query
	Behalf behalf.Step
	// These are what the caller asked for. A query may have either for the engine's own use.
	wantsReceipt, wantsRevocable bool

	window.Verdict
	// Cause is empty if the answer is exact.
	Cause ringfence.Cause
	// Unreached means that the store waited for an exact answer in vain.
	Unreached bool
	// Ordered means that the store keeps the order of waiters.
	Ordered bool
	Err     error
}

// Unlimited reports whether the key has no limits, so that there is nothing to decide.
func (c *Call) Unlimited() bool { return len(c.Query.Limits) == 0 }

// A Store keeps logs.
type Store interface {
	// Usable is an error once the store is closed.
	Usable() error
	// Decide fills in the answer, by the rule's policy if ctx's deadline has passed.
	Decide(ctx context.Context, c *Call) error
	// DecideAll is Decide for several calls at the same time, and sets the Err of each.
	DecideAll(ctx context.Context, calls []*Call)
	// HasCredit reports whether Decide would now admit a call without asking anyone.
	HasCredit(c *Call) bool
}

// An Engine is a Backend that applies rules to a store.
type Engine struct {
	store    Store
	wall     func() time.Time
	rules    atomic.Pointer[Set]
	denied   deniedKeys
	scarcity scarcity
	parts    sync.Pool
}

// NewEngine checks the rules. A nil clock means real time.
func NewEngine(rules []ringfence.Rule, clock ringfence.Clock, store Store) (*Engine, error) {
	e := &Engine{store: store, wall: time.Now}
	e.rules.Store(&Set{undeclared: &Rule{counters: newCounters()}})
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

// Prepare fills in a zero Call, for the store to decide.
func (e *Engine) Prepare(ctx context.Context, c *Call, op window.Op, req *ringfence.Request) error {
	if err := e.rules.Load().resolve(c, op, req, e.wall); err != nil {
		return err
	}
	if err := e.store.Usable(); err != nil {
		return err
	}
	if by := behalf.From(ctx); by != nil {
		c.OnBehalf(by, 0)
	}
	return ctx.Err()
}

// OnBehalf follows Prepare, for the request with that position in its batch.
func (c *Call) OnBehalf(by *behalf.Call, position int) {
	q := &c.Query
	if q.Op == window.Take || q.Op == window.Record || q.Op == window.Renew {
		c.Behalf.Origin, c.wantsRevocable = by.Origin, by.Revocable && q.Op == window.Take
		q.Revocable = c.wantsRevocable
		c.Behalf.Origin.ID += uint64(position)
	}
	if try := by.Try; try != nil && !c.Rule.Shadow {
		claim := try.Claims[position]
		c.Behalf.Turn = behalf.Turn{Room: try.Room.ID, Serial: try.Serial, Age: window.Span(try.Age), Patience: window.Span(claim.Patience)}
		q.Ahead = claim.Ahead
	}
}

// Conclude fills in a zero Decision with the store's answer, and counts it.
func (e *Engine) Conclude(ctx context.Context, d *ringfence.Decision, c *Call, req *ringfence.Request) error {
	err := c.report(d)
	if !e.tallied(ctx, req) && err == nil && c.Query.Op == window.Take {
		e.count(c.Rule, req, d)
	}
	return err
}

// Do makes one call.
func (e *Engine) Do(ctx context.Context, op window.Op, req ringfence.Request) (d ringfence.Decision, err error) {
	var c Call
	if err = e.Prepare(ctx, &c, op, &req); err == nil && !c.Unlimited() {
		err = e.store.Decide(ctx, &c)
	}
	if err == nil {
		err = e.Conclude(ctx, &d, &c, &req)
	}
	return d, err
}
