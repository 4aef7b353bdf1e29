package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/calls"
	"github.com/ringfence-go/ringfence/internal/protocol"
	"github.com/ringfence-go/ringfence/internal/ruleset"
	"github.com/ringfence-go/ringfence/window"
)

// store is the node as its rules see it.
type store Node

func (s *store) Usable() error {
	if s.closing.Load() {
		return ringfence.ErrClosed
	}
	return nil
}

func (s *store) Decide(ctx context.Context, rule *ruleset.Rule, q window.Query) (ruleset.Answer, error) {
	switch res := (*Node)(s).decide(ctx, rule, &q); res.Cause {
	case protocol.Stopped:
		return ruleset.Answer{}, cmp.Or(ctx.Err(), ringfence.ErrClosed)
	case protocol.Unanswered:
		return ruleset.Answer{}, fmt.Errorf("%w: the key's owner did not confirm the call", ringfence.ErrUnavailable)
	case protocol.Exact:
		return ruleset.Answer{Verdict: res.Verdict}, nil
	default:
		s.degraded[res.Cause].Add(1)
		return ruleset.Answer{Verdict: res.Verdict, Degraded: true, Unreached: res.Cause == protocol.TimedOut}, nil
	}
}

func (n *Node) decide(ctx context.Context, rule *ruleset.Rule, q *window.Query) protocol.Result {
	now := n.clock.now()
	if rule.Local {
		return n.core.DecideLocal(now, q, rule.Policy)
	}
	if res, ok := n.core.DecideAtOnce(now, q, rule.Policy); ok {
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
		if patience := calls.Patience(time.Until(deadline)); patience < n.cfg.Timeout+2*protocol.TickEvery.Duration() {
			w.timer.Reset(patience)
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
