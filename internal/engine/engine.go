package engine

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/internal/degraded"
	"github.com/ringfence-go/ringfence/window"
)

// A Call is one request on its way to a store, and the store's last answer.
type Call struct {
	Rule   *Rule
	Query  window.Query
	Behalf behalf.Step
	// Fallback is the rule's, unless the key is unlimited.
	Fallback degraded.Fallback
	// usual are the limits of the rule or the request, and inForce those or an override's.
	usual, inForce *limits
	op             window.Op
	cost           int64
	retries        uint8
	// refusal is the answer whatever the store says, unless that is an override. With lookingOnly, the query is only to find out.
	refusal     error
	lookingOnly bool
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
	// List finds the exceptions of a rule, or of all, on keys with a prefix.
	List(ctx context.Context, rule, prefix string) (found []window.Exception, more bool, err error)
}

// An Engine is a Backend that applies rules to a store.
type Engine struct {
	store      Store
	wall       func() time.Time
	rules      atomic.Pointer[Set]
	denied     deniedKeys
	scarcity   scarcity
	overrides  knownOverrides
	brought    recentLimits
	logger     *slog.Logger
	staleRules atomic.Bool
	parts      sync.Pool
}

// NewEngine checks the rules. A nil clock means real time.
func NewEngine(rules []ringfence.Rule, clock ringfence.Clock, logger *slog.Logger, store Store) (*Engine, error) {
	e := &Engine{store: store, wall: time.Now, logger: cmp.Or(logger, slog.Default()), overrides: knownOverrides{byKey: xsync.NewMap[name, *overridden]()}}
	e.rules.Store(&Set{undeclared: &Rule{counters: newCounters()}, unlimited: convert(nil)})
	if clock != nil {
		e.wall = clock.Wall
	}
	return e, e.SetRules(rules)
}

// SetRules replaces the rules, unless they are wrong.
func (e *Engine) SetRules(rules []ringfence.Rule) error {
	set, err := e.rules.Load().next(rules)
	if e.staleRules.Store(err != nil); err == nil {
		e.rules.Store(set)
	}
	return err
}

// MarkRulesStale lasts until rules are next set.
func (e *Engine) MarkRulesStale() { e.staleRules.Store(true) }

// Rules describes those in force.
func (e *Engine) Rules() ringfence.RuleSet {
	set := e.rules.Load().described
	set.Stale = e.staleRules.Load()
	return set
}

// Prepare fills in a zero Call, for the store to decide.
func (e *Engine) Prepare(ctx context.Context, c *Call, op window.Op, req *ringfence.Request) error {
	if err := e.resolve(c, e.rules.Load(), op, req); err != nil {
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
	if c.op == window.Take || c.op == window.Record || c.op == window.Renew {
		c.Behalf.Origin, c.wantsRevocable = by.Origin, by.Revocable && c.op == window.Take
		q.Revocable = c.wantsRevocable
		c.Behalf.Origin.ID += uint64(position)
	}
	if try := by.Try; try != nil && !c.Rule.Shadow {
		claim := try.Claims[position]
		c.Behalf.Turn = behalf.Turn{Room: try.Room.ID, Serial: try.Serial, Age: window.Span(try.Age), Patience: window.Span(claim.Patience)}
		if q.Ahead, q.Patience = claim.Ahead, window.Span(claim.Patience); try.Leaving {
			q.For = 0
		}
	}
}

// Conclude fills in a zero Decision with the store's answer, and counts it.
func (e *Engine) Conclude(ctx context.Context, d *ringfence.Decision, c *Call, req *ringfence.Request) error {
	err := c.report(d)
	if !e.tallied(ctx, req) && err == nil && c.Query.Op == window.Take {
		e.count(c.Rule, req, d)
	} else if err == nil && (c.op == window.Block || c.op == window.Override) {
		e.noteException(c, req)
	}
	return err
}

// Do makes one call.
func (e *Engine) Do(ctx context.Context, op window.Op, req ringfence.Request) (d ringfence.Decision, err error) {
	var c Call
	if err = e.Prepare(ctx, &c, op, &req); err == nil {
		err = e.decide(ctx, &c)
	}
	if err == nil {
		err = e.Conclude(ctx, &d, &c, &req)
	}
	return d, err
}
