package node

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/engine"
	"github.com/ringfence-go/ringfence/internal/protocol"
	"github.com/ringfence-go/ringfence/window"
)

// AllowFunc is Allow for a server with many calls in flight, and spares each a
// goroutine. It calls done once, perhaps before it returns and perhaps under a
// lock, so done must neither block nor use the node. The deadline may be zero.
// Bound the calls that are open: a backlog of over a second gets degraded answers.
func (n *Node) AllowFunc(req ringfence.Request, deadline time.Time, done func(ringfence.Decision, error)) {
	c, _ := n.callbacks.Get().(*callback)
	if c == nil {
		c = newCallback(n)
	}
	c.req, c.done = req, done
	var err error
	c.rule, err = n.engine.Resolve(&c.req, &c.Query)
	patience, hurried := n.patience(context.Background(), deadline)
	if err = cmp.Or(err, (*store)(n).Usable()); err == nil && hurried && patience <= 0 {
		err = context.DeadlineExceeded
	}
	switch now := n.clock.now(); {
	case err != nil:
		done(ringfence.Decision{}, err)
	case len(c.Query.Limits) == 0:
		d := engine.Unlimited()
		n.engine.Count(context.Background(), c.rule, &c.req, &d)
		c.deliver(d, nil)
	case n.core.DecideAtOnce(&c.Result, now, &c.Query, c.rule.Policy, c.rule.Local):
		c.finish()
	default:
		c.submitting.Lock()
		if c.Policy, c.hurried = c.rule.Policy, hurried; hurried {
			c.timer.Reset(patience)
		}
		n.core.Submit(now, &c.Call)
		c.submitting.Unlock()
	}
}

// A callback is a call that nothing blocks on.
type callback struct {
	protocol.Call
	node    *Node
	rule    *engine.Rule
	req     ringfence.Request
	done    func(ringfence.Decision, error)
	hurried bool // the timer was started
	timer   *time.Timer
	// submitting keeps the timer from hurrying a call that has not begun.
	submitting sync.Mutex
}

func newCallback(n *Node) *callback {
	c := &callback{node: n}
	c.Done, c.timer = c.finish, time.AfterFunc(time.Hour, c.hurry)
	c.timer.Stop()
	return c
}

func (c *callback) hurry() {
	c.submitting.Lock()
	defer c.submitting.Unlock()
	c.node.core.Hurry(c.node.clock.now(), &c.Call)
}

func (c *callback) finish() {
	var d ringfence.Decision
	err := c.node.conclude(context.Background(), &d, c.rule, &c.req, &c.Query, &c.Result)
	c.deliver(d, err)
}

func (c *callback) deliver(d ringfence.Decision, err error) {
	c.done(d, err)
	// A timer that has fired might hurry the next user's call.
	if !c.hurried || c.timer.Stop() {
		c.Query, c.Result, c.done, c.hurried = window.Query{}, protocol.Result{}, nil, false
		c.node.callbacks.Put(c)
	}
}
