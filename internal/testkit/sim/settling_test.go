package sim

import (
	"fmt"
	"time"

	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/internal/caller"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/internal/testkit/invariant"
	"github.com/ringfence-go/ringfence/window"
)

// This load charges estimates and settles them, cancels calls, waits in line, pauses keys,
// and repeats calls as a remote client does. The checker sees only the true costs.

const (
	settlingRate, settlingBurst = 4, 12
	settlingWindow              = 3 * sec
)

type settling struct {
	sliding, bucket []invariant.Call
	// waiters holds what wakes each that sleeps. A node's room has its ID.
	waiters map[uint64]func()
	serial  uint64
}

func (n *node) Wake(_, serial uint64) {
	if wake := n.world.settling.waiters[serial]; wake != nil {
		n.world.after(0, wake)
	}
}

func (w *world) startSettling() {
	w.settling.waiters = map[uint64]func(){}
	var next func()
	next = func() {
		if n := w.anyAwake(); n != nil && !w.load.paused && w.load.round == 0 {
			q := window.Query{Rule: "settling", Key: fmt.Sprint("sliding/", w.random.IntN(2)), Cost: 1 + w.random.Int64N(4), Revocable: true}
			q.Limits = []window.Limit{{Count: settlingBurst, Window: window.Span(settlingWindow)}}
			if w.chance(0.5) {
				q.Key, q.Limits[0] = "bucket", window.Limit{Kind: window.Tokens, Count: settlingRate, Window: window.Second, Burst: settlingBurst}
			}
			w.settling.serial++
			pick(w, []func(*node, window.Query){w.reserve, w.reserve, w.cancel, w.repeatElsewhere, w.waitInLine, w.pauseRarely})(n, q)
		}
		w.after(w.between(0, 80*ms), next)
	}
	next()
}

// noteTrueCost takes an answer that a user has had.
func (w *world) noteTrueCost(q window.Query, began time.Duration, res peer.Result, cost int64) {
	history := &w.settling.sliding
	if q.Limits[0].Kind == window.Tokens {
		history = &w.settling.bucket
	}
	if res.Allowed && res.Cause == peer.Exact && cost > 0 {
		*history = append(*history, invariant.Call{Key: q.Key, Cost: cost, Start: began, End: w.now, Allowed: true})
	}
}

func (n *node) submit(c *caller.Call, then func(peer.Result)) *caller.Call {
	c.Done = func() {
		if !n.dead {
			n.world.after(0, func() { then(c.Result) })
		}
	}
	n.core.Submit(n.now(), c)
	return c
}

func (w *world) reserve(n *node, q window.Query) {
	began, cost := w.now, w.random.Int64N(q.Cost+1)
	q.Reserve = true
	n.ask(q, func(res peer.Result, _ int64) {
		w.noteTrueCost(q, began, res, cost)
		q.Op, q.Reserve, q.Cost, q.Receipt = window.Settle, false, cost, res.Receipt
		for i := 0; res.Allowed && i < 2; i++ {
			w.after(w.between(0, 4*sec), func() { w.ask(q, func(peer.Result, int64) {}) })
		}
	})
}

func (w *world) cancel(n *node, q window.Query) {
	began := w.now
	c := n.submit(&caller.Call{Query: q}, func(res peer.Result) { w.noteTrueCost(q, began, res, q.Cost) })
	w.after(w.between(0, 3*ms), func() { n.do(func() { n.core.Abandon(n.now(), c) }) })
}

// repeatElsewhere leaves the first node to give up on the call whenever it likes.
func (w *world) repeatElsewhere(n *node, q window.Query) {
	began, origin := w.now, behalf.Origin{Client: w.settling.serial, ID: 1}
	first := n.submit(&caller.Call{Query: q, Behalf: behalf.Step{Origin: origin}}, func(peer.Result) {})
	w.after(w.between(0, 3*ms), func() { n.do(func() { n.core.Abandon(n.now(), first) }) })
	w.after(pick(w, []time.Duration{w.between(0, 5*ms), w.between(0, 2*sec)}), func() {
		if other := w.anyAwake(); other != nil {
			origin.Stream, origin.Repeated = 1, true
			other.submit(&caller.Call{Query: q, Behalf: behalf.Step{Origin: origin}}, func(res peer.Result) { w.noteTrueCost(q, began, res, q.Cost) })
		}
	})
}

func (w *world) waitInLine(n *node, q window.Query) {
	const patience = 4 * sec
	arrived, serial := w.now, w.settling.serial
	var try func()
	try = func() {
		began := w.now
		turn := behalf.Turn{Room: uint64(n.ID), Serial: serial, Age: window.Span(began - arrived), Patience: window.Span(max(0, arrived+patience-began))}
		n.submit(&caller.Call{Query: q, Behalf: behalf.Step{Turn: turn}}, func(res peer.Result) {
			if w.noteTrueCost(q, began, res, q.Cost); res.Allowed || res.RetryAfter >= turn.Patience {
				return
			}
			woken := false
			w.settling.waiters[serial] = func() {
				if !woken {
					woken = true
					delete(w.settling.waiters, serial)
					n.do(try)
				}
			}
			w.after(max(res.RetryAfter.Duration(), ms), w.settling.waiters[serial])
		})
	}
	try()
}

func (w *world) pauseRarely(n *node, q window.Query) {
	if q.Op, q.For = window.Pause, window.Second; w.chance(0.05) {
		n.ask(q, func(peer.Result, int64) {})
	}
}

func (w *world) checkSettling() {
	limit := invariant.Limit{Count: settlingBurst, Window: settlingWindow - driftOver(settlingWindow)}
	if err := invariant.Check(limit, w.settling.sliding).Safe(); err != nil {
		w.failf("true costs: %v", err)
	}
	if err := invariant.CheckBucket(invariant.Bucket{Burst: settlingBurst, PerSecond: settlingRate, Drift: 2 * maxDrift}, w.settling.bucket).Safe(); err != nil {
		w.failf("true costs: %v", err)
	}
}
