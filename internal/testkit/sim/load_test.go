package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/caller"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/internal/testkit/invariant"
	"github.com/ringfence-go/ringfence/window"
)

// healthyPatience bounds a call while nodes only join and leave.
const healthyPatience = 250 * ms

// offeredAgain is how often a degraded admission may reach an owner again when faults pile up:
// from its node's journal, and at an owner that lacks the record of its first coming.
const offeredAgain = 2

type rule struct {
	name    string
	limit   window.Limit
	policy  ringfence.Policy
	keys    int
	history []invariant.Call
}

type load struct {
	rules []*rule
	// wild runs promise nothing of speed, or of degraded answers.
	wild   bool
	paused bool
	// While all nodes stop, none waits to hand over, so a call may be charged twice.
	stoppingAll bool
	// patience is how long a call at an untroubled node may take now.
	patience time.Duration
	// round is part of every key, so a new round starts on fresh ones.
	round int
}

type openCall struct {
	caller.Call
	seen     invariant.Call
	rule     *rule
	troubled bool
}

func (w *world) startLoad() {
	w.load.patience = healthyPatience
	w.load.rules = []*rule{
		{name: "short", limit: window.Limit{Count: 3, Window: window.Second}, keys: 6},
		{name: "hard", limit: window.Limit{Count: 6, Window: 5 * window.Second}, keys: 4, policy: ringfence.Deny},
		{name: "bucketed", limit: window.Limit{Count: 12, Window: 6 * window.Second, Grain: window.Second}, keys: 3, policy: ringfence.Allow},
		{name: "long", limit: window.Limit{Count: 12, Window: 3600 * window.Second}, keys: 40},
	}
	var next func()
	next = func() {
		if nodes := w.staying(); len(nodes) > 0 && !w.load.paused {
			r := pick(w, w.load.rules[:4])
			key := fmt.Sprint(r.name, w.load.round, "/", w.random.IntN(r.keys))
			for range 1 + w.random.IntN(3) {
				pick(w, nodes).call(r, key, pick(w, []int64{1, 1, 1, 2}))
			}
		}
		w.after(w.between(0, 40*ms), next)
	}
	next()
}

func (w *world) faulty() bool {
	return w.load.wild || w.load.stoppingAll || w.load.patience > healthyPatience
}

func (n *node) call(r *rule, key string, cost int64) {
	if n.frozen {
		return
	}
	w := n.world
	c := &openCall{rule: r, troubled: n.troubled, seen: invariant.Call{Key: key, Cost: cost, Start: w.now}}
	c.Query = window.Query{Rule: r.name, Key: key, Cost: cost, Limits: []window.Limit{r.limit}}
	c.Fallback.Policy = r.policy
	c.Done = func() {
		if n.dead {
			return
		}
		took := w.now - c.seen.Start
		c.seen.Allowed, c.seen.Degraded = c.Result.Allowed, c.Result.Cause != peer.Exact
		// In a mere handoff no call is charged twice, but one that ends up denied
		// may have held quota at the old owner.
		if w.faulty() || !c.seen.Allowed {
			c.seen.Doubts = max(0, c.Tries()-1)
		}
		if w.load.wild && c.seen.Degraded && c.seen.Allowed {
			c.seen.Doubts += offeredAgain
		}
		n.endCall(c)
		if !c.troubled && !w.load.wild && (c.seen.Degraded || took > w.load.patience) {
			w.failf("a call on %.20s at %s took %s, with cause %d", key, n.Name, took, c.Result.Cause)
		}
		if !c.troubled && took > 3200*ms {
			w.failf("a call at %s hung for %s", n.Name, took)
		}
	}
	n.open = append(n.open, c)
	if ok, _ := n.core.DecideAtOnce(&c.Result, n.now(), &c.Query, &c.Behalf, c.Fallback, false); ok {
		c.Done()
	} else {
		n.core.Submit(n.now(), &c.Call)
	}
}

func (n *node) endCall(c *openCall) {
	c.seen.End = n.world.now
	c.rule.history = append(c.rule.history, c.seen)
	n.open = slices.DeleteFunc(n.open, func(other *openCall) bool { return other == c })
}

func (n *node) failOpenCalls() {
	for len(n.open) > 0 {
		n.open[0].seen.Failed, n.open[0].seen.Doubts = true, n.open[0].Tries()
		n.endCall(n.open[0])
	}
}

func (n *node) trouble() {
	n.troubled = true
	n.world.doubtCredit(n, 1)
	for _, c := range n.open {
		c.troubled = true
	}
}

// doubtDegradedAdmissions allows for those that are on their way to the owner, and are offered again after a kill.
func (w *world) doubtDegradedAdmissions() {
	for _, r := range w.load.rules {
		for i, c := range r.history {
			if c.Degraded && c.Allowed {
				r.history[i].Doubts++
			}
		}
	}
}

// drain lets every open call end.
func (w *world) drain() {
	w.load.paused = true
	w.runUntil(4*sec, func() bool {
		return !slices.ContainsFunc(w.running(), func(n *node) bool { return len(n.open) > 0 })
	})
}

// spendIdleKeys spends a part of many long keys, enough that a partition takes
// several chunks to move. The function that it returns spends the rest.
func (w *world) spendIdleKeys(keys int) (spendRest func()) {
	r := &rule{name: "idle", limit: window.Limit{Count: 3, Window: 3600 * window.Second}}
	w.load.rules = append(w.load.rules, r)
	spend := func(cost int64) {
		for i := range keys {
			pick(w, w.staying()).call(r, fmt.Sprint(i, strings.Repeat(".", 1000)), cost)
		}
		w.run(200 * ms)
	}
	spend(2)
	return func() {
		spend(1)
		spend(1)
	}
}

func driftOver(span time.Duration) time.Duration {
	return time.Duration(2*maxDrift*float64(span)) + 2*time.Microsecond
}

// check runs the checker over the calls that began at or after the given time.
func (w *world) check(from, slack time.Duration, judge func(invariant.Report) error) {
	for _, r := range w.load.rules {
		history := slices.DeleteFunc(slices.Clone(r.history), func(c invariant.Call) bool { return c.Start < from })
		if len(history) == 0 {
			continue
		}
		span := r.limit.Window.Duration()
		drift := driftOver(span)
		limit := invariant.Limit{Count: r.limit.Count, Window: span - drift, Slack: slack + 2*drift + r.limit.Grain.Duration()}
		if err := judge(invariant.Check(limit, history)); err != nil {
			w.failf("rule %s: %v", r.name, err)
		}
	}
}
