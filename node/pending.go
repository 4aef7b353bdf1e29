package node

import (
	"context"
	"errors"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/caller"
	"github.com/ringfence-go/ringfence/internal/engine"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/window"
)

// A pending call is one that needs other nodes. Either a goroutine awaits it, or it has a callback.
type pending struct {
	caller.Call
	node  *Node
	ended chan struct{}
	timer *time.Timer
	timed bool // the timer was started
	held  bool // by the brake, to be shed

	callback func(ringfence.Decision, error)
	// These are only for a callback.
	call     engine.Call
	req      ringfence.Request
	deadline time.Time
}

func (n *Node) newPending() *pending {
	p, _ := n.pendings.Get().(*pending)
	if p == nil {
		p = &pending{node: n, ended: make(chan struct{}, 1)}
		p.Done, p.timer = p.end, time.AfterFunc(time.Hour, func() { n.core.Hurry(n.clock.now(), &p.Call) })
		p.timer.Stop()
	}
	return p
}

func (p *pending) submit(now peer.Now, c *engine.Call, patience time.Duration, hurried, cancellable bool) {
	p.Query, p.Fallback, p.Behalf = c.Query, c.Fallback, c.Behalf
	p.Query.Revocable = p.Query.Op == window.Take && (p.Query.Revocable || hurried || cancellable)
	if p.timed = hurried; hurried {
		p.Patience = max(1, window.Span(patience))
		p.timer.Reset(patience)
	}
	p.node.core.Submit(now, &p.Call)
}

// finish waits for the answer, and gives it to the call.
func (p *pending) finish(ctx context.Context, c *engine.Call) error {
	defer p.release()
	if !p.held {
		p.await(ctx)
	} else if <-p.ended; errors.Is(ctx.Err(), context.Canceled) {
		p.Result.Cause = peer.Stopped
	} else {
		p.shed(c)
		<-p.ended
	}
	return p.node.setAnswer(ctx, c, &p.Result)
}

func (p *pending) shed(c *engine.Call) {
	p.Query, p.Fallback = c.Query, c.Fallback
	p.node.core.Shed(p.node.clock.now(), &p.Call)
}

func (p *pending) await(ctx context.Context) {
	if ctx.Done() == nil {
		<-p.ended
		return
	}
	select {
	case <-p.ended:
		return
	case <-ctx.Done():
	}
	if core, now := p.node.core, p.node.clock.now(); errors.Is(ctx.Err(), context.Canceled) {
		core.Abandon(now, &p.Call)
	} else {
		core.Hurry(now, &p.Call)
	}
	<-p.ended
}

// launch puts a call with a callback to the cluster.
func (p *pending) launch() {
	n, now := p.node, p.node.clock.now()
	patience, hurried := n.patience(context.Background(), p.deadline)
	if hurried && patience <= 0 {
		p.fail(context.DeadlineExceeded)
		return
	}
	switch answered, _ := n.decideAtOnce(&p.Result, now, &p.call); {
	case answered:
		p.end()
	case hurried && n.sheds(now, &p.call, patience):
		p.shed(&p.call)
	default:
		p.submit(now, &p.call, patience, hurried, false)
	}
}

func (p *pending) fail(err error) {
	callback := p.callback
	p.release()
	callback(ringfence.Decision{}, err)
}

func (p *pending) end() {
	if p.callback == nil {
		p.ended <- struct{}{}
		return
	}
	var d ringfence.Decision
	ctx, callback := context.Background(), p.callback
	err := p.node.setAnswer(ctx, &p.call, &p.Result)
	if err == nil && p.node.engine.Again(&p.call) {
		next := p.node.newPending()
		next.callback, next.call, next.req, next.deadline = callback, p.call, p.req, p.deadline
		p.release()
		next.launch()
		return
	} else if err == nil {
		err = p.node.engine.Conclude(ctx, &d, &p.call, &p.req)
	}
	p.release()
	callback(d, err)
}

// release keeps back one whose timer has fired, which might hurry the next user's call.
func (p *pending) release() {
	if !p.timed || p.timer.Stop() {
		if p.Call, p.timed = (caller.Call{Done: p.Done}), false; p.callback != nil {
			p.callback, p.call, p.req = nil, engine.Call{}, ringfence.Request{}
		}
		p.node.pendings.Put(p)
	}
}
