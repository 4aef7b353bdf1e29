package node

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/protocol"
	"github.com/ringfence-go/ringfence/internal/ruleset"
	"github.com/ringfence-go/ringfence/window"
)

// maxDeadlineMargin caps how long before the caller's deadline a call stops
// waiting, so that the policy's answer arrives while it is still of use.
const maxDeadlineMargin = 50 * time.Millisecond

// Allow charges the request if every limit has room. If no exact answer comes
// within Config.Timeout, or before ctx's deadline, the rule's policy answers.
func (n *Node) Allow(ctx context.Context, req ringfence.Request) (ringfence.Decision, error) {
	q := window.Query{Op: window.Take}
	rule, err := n.rules.Load().Resolve(&req, &q)
	if err != nil {
		return ringfence.Decision{}, err
	}
	if err := n.usable(ctx); err != nil {
		return ringfence.Decision{}, err
	}
	if len(q.Limits) == 0 {
		return ruleset.Unlimited(), nil
	}
	res := n.decide(ctx, rule, &q)
	if res.Cause == protocol.Stopped {
		return ringfence.Decision{}, cmp.Or(ctx.Err(), ringfence.ErrClosed)
	}
	return rule.Decision(&q, res.Verdict, res.Cause != protocol.Exact)
}

func (n *Node) usable(ctx context.Context) error {
	if n.closing.Load() {
		return ringfence.ErrClosed
	}
	return ctx.Err()
}

func (n *Node) decide(ctx context.Context, rule *ruleset.Rule, q *window.Query) protocol.Result {
	now := n.clock.now()
	if rule.Local {
		return n.core.DecideLocal(now, q, rule.Policy)
	}
	if res, ok := n.core.DecideAlone(now, q, rule.Policy); ok {
		return res
	}
	w, _ := n.waiters.Get().(*waiter)
	if w == nil {
		w = newWaiter()
	}
	w.Query, w.Policy = *q, rule.Policy
	n.core.Submit(now, &w.Call)
	n.await(ctx, w)
	res := w.Result
	w.Query = window.Query{}
	n.waiters.Put(w)
	return res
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

// await returns once the call has ended. The protocol ends it by the timeout,
// so a timer is needed only for a deadline that comes sooner.
func (n *Node) await(ctx context.Context, w *waiter) {
	if ctx.Done() == nil {
		<-w.done
		return
	}
	var hurry <-chan time.Time
	if deadline, ok := ctx.Deadline(); ok {
		if left := time.Until(deadline); left < n.cfg.Timeout+3*maxDeadlineMargin {
			w.timer.Reset(left - min(left/4, maxDeadlineMargin))
			defer w.timer.Stop()
			hurry = w.timer.C
		}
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
