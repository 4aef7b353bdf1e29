package sim

import (
	"fmt"
	"time"

	"github.com/ringfence-go/ringfence/internal/caller"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/window"
)

// This load blocks, overrides and locks out keys that have credit out. Once any of those is
// confirmed, and until it ends, no call under the usual limit may pass.

const exceptionLasts = 1500 * ms

type exceptions struct {
	closed   map[string][]interval
	admitted map[string][]interval
}

type interval struct{ from, to time.Duration }

func (w *world) startExceptions() {
	x := &w.exceptions
	x.closed, x.admitted = map[string][]interval{}, map[string][]interval{}
	var next func()
	next = func() {
		if n := w.anyAwake(); n != nil && !w.load.paused && w.load.round == 0 {
			q := window.Query{Rule: "excepted", Key: fmt.Sprint("excepted/", w.random.IntN(2)), Cost: 4, For: window.Span(exceptionLasts)}
			q.Limits = []window.Limit{{Count: 120, Window: 2 * window.Second}}
			if w.chance(0.1) {
				if q.Op = pick(w, []window.Op{window.Block, window.Override}); q.Op == window.Override {
					q.Override = "other limits"
				}
				n.callExcepted(q)
			}
			for i := 0; q.Op == window.Take && i < 6; i++ {
				w.after(w.between(0, 200*ms), func() { n.callExcepted(q) })
			}
		}
		w.after(w.between(0, 300*ms), next)
	}
	next()
}

func (n *node) callExcepted(q window.Query) {
	w, c, began := n.world, &caller.Call{Query: q}, n.world.now
	if n.dead || n.frozen {
		return
	}
	c.Done = func() {
		switch x, res := &w.exceptions, &c.Result; {
		case n.dead || res.Cause != peer.Exact || res.Outdated:
		case q.Op != window.Take, res.Paused && res.RetryAfter == q.For && !w.faulty():
			x.closed[q.Key] = append(x.closed[q.Key], interval{w.now, began + exceptionLasts - driftOver(exceptionLasts)})
		case res.Allowed:
			x.admitted[q.Key] = append(x.admitted[q.Key], interval{began, w.now})
		}
	}
	if ok, repeats := n.core.DecideAtOnce(&c.Result, n.now(), &c.Query, &c.Behalf, c.Fallback, false); !ok {
		n.core.Submit(n.now(), c)
	} else if repeats == 0 || c.Result.Allowed { // a denial that is repeated tells nothing new
		c.Done()
	}
}

func (w *world) checkExceptions() {
	for _, key := range []string{"excepted/0", "excepted/1"} {
		for _, closed := range w.exceptions.closed[key] {
			for _, call := range w.exceptions.admitted[key] {
				if call.from > closed.from && call.to < closed.to {
					w.failf("key %s was admitted at %s, despite an exception from %s", key, call.from, closed.from)
				}
			}
		}
	}
}
