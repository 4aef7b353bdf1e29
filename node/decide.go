package node

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/internal/engine"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/window"
)

// Every call takes one path: the engine prepares it, decideAtOnce answers it or a pending
// call takes it to the owner, and the engine concludes it.

// Allow is the [ringfence.Limiter]'s.
func (n *Node) Allow(ctx context.Context, req ringfence.Request) (d ringfence.Decision, err error) {
	err = n.do(ctx, &d, window.Take, &req)
	return d, err
}

func (n *Node) do(ctx context.Context, d *ringfence.Decision, op window.Op, req *ringfence.Request) error {
	var c engine.Call
	if err := n.engine.Prepare(ctx, &c, op, req); err != nil {
		return err
	}
	for again := true; again; again = n.engine.Again(&c) {
		if err := n.decide(ctx, &c); err != nil {
			return err
		}
	}
	return n.engine.Conclude(ctx, d, &c, req)
}

// AllowFunc is Allow for a server with many calls in flight, and spares each a goroutine.
// It calls done once, perhaps before it returns. Other calls wait for done, so it must not
// block, but it may use AllowFunc again. The deadline may be zero. Bound the calls that are
// open: a backlog of over a second gets degraded answers.
func (n *Node) AllowFunc(req ringfence.Request, deadline time.Time, done func(ringfence.Decision, error)) {
	n.AllowFor(behalf.Call{}, req, deadline, done)
}

// forClients adds what only limiterd needs of a node.
type forClients struct {
	request.FullLimiter
	node *Node
}

func (f forClients) AllowFor(by behalf.Call, req ringfence.Request, deadline time.Time, done func(ringfence.Decision, error)) {
	n := f.node
	p, ctx := n.newPending(), context.Background()
	p.req, p.callback, p.deadline = req, done, deadline
	if err := n.engine.Prepare(ctx, &p.call, window.Take, &p.req); err != nil {
		p.fail(err)
		return
	}
	p.call.OnBehalf(&by, 0)
	p.launch()
}

// store is the node as the engine sees it.
type store Node

func (s *store) Usable() error {
	if s.closing.Load() {
		return ringfence.ErrClosed
	}
	return nil
}

func (s *store) Decide(ctx context.Context, c *engine.Call) error { return (*Node)(s).decide(ctx, c) }

func (s *store) Do(ctx context.Context, op window.Op, req ringfence.Request) (d ringfence.Decision, err error) {
	err = (*Node)(s).do(ctx, &d, op, &req)
	return d, err
}

func (s *store) All(ctx context.Context, reqs []ringfence.Request) (ringfence.Decisions, error) {
	if try := behalf.TryOf(ctx); try != nil {
		s.rooms.enter(try.Room, reqs)
	}
	return s.engine.All(ctx, reqs)
}

func (s *store) HasCredit(c *engine.Call) bool {
	return !c.Rule.Local && s.core.HasCredit(s.clock.now(), c.Query, &c.Behalf)
}

func (s *store) Each(ctx context.Context, reqs []ringfence.Request) []ringfence.Outcome {
	return s.engine.Each(ctx, reqs)
}

func (s *store) DecideAll(ctx context.Context, calls []*engine.Call) {
	n, pendings := (*Node)(s), make([]*pending, 0, 16)
	for _, c := range calls {
		var res peer.Result
		p := n.start(ctx, c, &res)
		if pendings = append(pendings, p); p == nil {
			c.Err = n.setAnswer(ctx, c, &res)
		}
	}
	for i, p := range pendings {
		if p != nil {
			calls[i].Err = p.finish(ctx, calls[i])
		}
	}
}

func (n *Node) decide(ctx context.Context, c *engine.Call) error {
	var res peer.Result
	if p := n.start(ctx, c, &res); p != nil {
		return p.finish(ctx, c)
	}
	return n.setAnswer(ctx, c, &res)
}

// start returns nil if it has filled in the result.
func (n *Node) start(ctx context.Context, c *engine.Call, res *peer.Result) *pending {
	now := n.clock.now()
	if ok, repeats := n.decideAtOnce(res, now, c); ok {
		n.giveWay(ctx, now, c, !res.Allowed, repeats)
		return nil
	}
	p := n.newPending()
	deadline, _ := ctx.Deadline()
	patience, hurried := n.patience(ctx, deadline)
	if p.held = hurried && n.sheds(now, c, patience); p.held {
		n.brake.hold(now.Timers+min(window.Span(patience), maxHold), p.ended)
	} else {
		p.submit(now, c, patience, hurried, ctx.Done() != nil)
	}
	return p
}

// Callers that never need to wait must not hold up those that do.
const (
	yieldEvery = 31
	// floodRepeats is how often a key is answered here before its callers count as a flood.
	floodRepeats, floodYieldEvery = 2048, 7
)

// giveWay follows an answer that this node has given by itself, so many times in a row.
func (n *Node) giveWay(ctx context.Context, now peer.Now, c *engine.Call, denied bool, repeats uint32) {
	if denied && repeats > floodRepeats && repeats%floodYieldEvery == 0 && n.network != nil && n.core.Admitting(now, &c.Query) {
		n.network.turnstile.wait(ctx)
	} else if repeats%yieldEvery == yieldEvery-1 {
		runtime.Gosched()
	}
}

func (n *Node) decideAtOnce(res *peer.Result, now peer.Now, c *engine.Call) (ok bool, repeats uint32) {
	return n.core.DecideAtOnce(res, now, &c.Query, &c.Behalf, c.Fallback, c.Rule.Local)
}

// setAnswer counts a degraded answer, and gives an error where there is no answer.
func (n *Node) setAnswer(ctx context.Context, c *engine.Call, res *peer.Result) error {
	switch res.Cause {
	case peer.Exact:
	case peer.Stopped:
		return cmp.Or(ctx.Err(), ringfence.ErrClosed)
	case peer.Unanswered:
		return fmt.Errorf("%w: the key's owner did not confirm the call", ringfence.ErrUnavailable)
	case peer.Unsupported:
		return fmt.Errorf("%w: the key's owner is of an earlier release, which lacks this call or kind of limit", ringfence.ErrUnavailable)
	default:
		if !res.Outdated { // or it is made again
			n.degraded[res.Cause].Add(1)
		}
		if res.Cause == peer.Lost && !c.Rule.Local {
			n.reach.markedAt.Store(int64(n.clock.now().Windows))
		}
	}
	c.Verdict, c.Cause, c.Unreached, c.Ordered = res.Verdict, res.Cause.Public(), res.Cause == peer.TimedOut, res.Ordered
	return nil
}

// patience is how long a call may wait for an exact answer. The protocol ends a call
// by the timeout, so only one whose deadline comes sooner must be hurried.
func (n *Node) patience(ctx context.Context, deadline time.Time) (patience time.Duration, hurried bool) {
	if deadline.IsZero() {
		return 0, false
	}
	patience = request.PatienceOf(ctx, deadline)
	return patience, patience < n.cfg.Timeout+2*peer.TickEvery.Duration()
}

func (n *Node) sheds(now peer.Now, c *engine.Call, patience time.Duration) bool {
	return c.Query.Op.Traits().Judges && n.core.Overloaded(now, window.Span(patience))
}
