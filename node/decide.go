package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/engine"
	"github.com/ringfence-go/ringfence/internal/protocol"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/window"
)

// Allow is the [ringfence.Limiter]'s. It does what the engine does for every other
// call, without the layers: they would double the cost of a decision in memory.
func (n *Node) Allow(ctx context.Context, req ringfence.Request) (d ringfence.Decision, err error) {
	var (
		q   window.Query
		res protocol.Result
	)
	rule, err := n.engine.Resolve(&req, &q)
	if err != nil || len(q.Limits) == 0 || n.closing.Load() || ctx.Err() != nil {
		return n.limiter.Allow(ctx, req)
	}
	n.decide(ctx, &res, rule, &q)
	err = n.conclude(ctx, &d, rule, &req, &q, &res)
	return d, err
}

// conclude fills in a zero Decision with the result of an Allow, and counts it.
func (n *Node) conclude(ctx context.Context, d *ringfence.Decision, rule *engine.Rule, req *ringfence.Request, q *window.Query, res *protocol.Result) error {
	if err := n.noteCause(ctx, res.Cause); err != nil {
		return err
	}
	if err := rule.Report(d, q, &res.Verdict, res.Cause != protocol.Exact); err != nil {
		return err
	}
	n.engine.Count(ctx, rule, req, d)
	return nil
}

// store is the node as its rules see it.
type store Node

func (s *store) Usable() error {
	if s.closing.Load() {
		return ringfence.ErrClosed
	}
	return nil
}

func (s *store) Decide(ctx context.Context, rule *engine.Rule, q window.Query) (engine.Answer, error) {
	var res protocol.Result
	(*Node)(s).decide(ctx, &res, rule, &q)
	err := (*Node)(s).noteCause(ctx, res.Cause)
	return engine.Answer{Verdict: res.Verdict, Degraded: res.Cause != protocol.Exact, Unreached: res.Cause == protocol.TimedOut}, err
}

func (n *Node) decide(ctx context.Context, res *protocol.Result, rule *engine.Rule, q *window.Query) {
	now := n.clock.now()
	if !n.core.DecideAtOnce(res, now, q, rule.Policy, rule.Local) {
		n.submit(ctx, res, now, q, rule.Policy)
	} else if res.Repeats > floodRepeats {
		n.giveWay(now, res.Repeats)
	}
}

// noteCause counts a degraded answer, and gives an error where there is no answer.
func (n *Node) noteCause(ctx context.Context, cause protocol.Cause) error {
	switch cause {
	case protocol.Exact:
	case protocol.Stopped:
		return cmp.Or(ctx.Err(), ringfence.ErrClosed)
	case protocol.Unanswered:
		return fmt.Errorf("%w: the key's owner did not confirm the call", ringfence.ErrUnavailable)
	default:
		n.degraded[cause].Add(1)
	}
	return nil
}

// floodRepeats is how often a denial is repeated, within a tenth of a second, before
// its callers give way.
const floodRepeats = 2048

// giveWay keeps callers that spin on a repeated denial from starving everything else.
// They never block, and Go looks at sockets only every 10 ms unless a core is idle.
func (n *Node) giveWay(now protocol.Now, repeats uint32) {
	if repeats%8 == 0 && n.core.Admitting(now) {
		time.Sleep(time.Millisecond)
	} else if repeats%256 == 0 {
		runtime.Gosched()
	}
}

func (n *Node) submit(ctx context.Context, res *protocol.Result, now protocol.Now, q *window.Query, policy ringfence.Policy) {
	w, _ := n.waiters.Get().(*waiter)
	if w == nil {
		w = newWaiter()
	}
	w.Query, w.Policy = *q, policy
	n.core.Submit(now, &w.Call)
	n.await(ctx, w)
	*res, w.Query = w.Result, window.Query{}
	n.waiters.Put(w)
}

// A waiter is a call that a goroutine can block on.
type waiter struct {
	protocol.Call
	done  chan struct{}
	timer *time.Timer
}

func newWaiter() *waiter {
	w := &waiter{done: make(chan struct{}, 1), timer: time.NewTimer(time.Hour)}
	w.timer.Stop()
	w.Done = func() { w.done <- struct{}{} }
	return w
}

// patience is how long a call may wait for an exact answer. The protocol ends a call
// by the timeout, so only one whose deadline comes sooner must be hurried.
func (n *Node) patience(ctx context.Context, deadline time.Time) (patience time.Duration, hurried bool) {
	if deadline.IsZero() {
		return 0, false
	}
	patience = request.PatienceOf(ctx, deadline)
	return patience, patience < n.cfg.Timeout+2*protocol.TickEvery.Duration()
}

// await returns once the call has ended.
func (n *Node) await(ctx context.Context, w *waiter) {
	if ctx.Done() == nil {
		<-w.done
		return
	}
	var hurry <-chan time.Time
	deadline, _ := ctx.Deadline()
	if patience, hurried := n.patience(ctx, deadline); hurried {
		w.timer.Reset(patience)
		defer w.timer.Stop()
		hurry = w.timer.C
	}
	select {
	case <-w.done:
		return
	case <-hurry:
	case <-ctx.Done():
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		n.core.Abandon(n.clock.now(), &w.Call)
	} else {
		n.core.Hurry(n.clock.now(), &w.Call)
	}
	<-w.done
}
