package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/internal/testkit/invariant"
	"github.com/ringfence-go/ringfence/window"
)

// This load has several limits a call. Its rule changes and is rolled back at any
// moment, and each node hears of that in its own time.

const period = 7 * sec

type changing struct {
	versions [][]window.Limit
	history  []*invariant.NamingCall
	// lossAt is when a node last lacked some history, and with it the windows named there.
	lossAt time.Duration
}

func (w *world) startChanging() {
	const s = window.Second
	calendar := window.Limit{Count: 9, Kind: window.Calendar}
	w.changing.versions = [][]window.Limit{
		{{Count: 6, Window: 4 * s}},
		{{Count: 5, Window: s / 2}},
		{{Count: 2, Window: s}, {Count: 8, Window: 4 * s}},
		{{Count: 3, Window: s}, {Count: 20, Window: 12 * s, Grain: 2 * s}},
		{{Count: 12, Window: 12 * s}, calendar},
		{calendar},
	}
	var next func()
	next = func() {
		if !w.load.paused && w.load.round == 0 {
			key := fmt.Sprint("changing/", w.random.IntN(12))
			if w.chance(0.2) {
				w.allOrNone(key, "changing/total")
			} else {
				w.take(key, false, func(*invariant.NamingCall, window.Query) {})
			}
		}
		w.after(w.between(0, 50*ms), next)
	}
	w.changeVersions()
	next()
}

func (w *world) changeVersions() {
	version := w.random.IntN(len(busyVersions()))
	for _, n := range w.running() {
		w.after(pick(w, []time.Duration{0, 0, w.between(0, 3*sec)}), func() { n.version = version })
	}
	w.after(w.between(0, 6*sec), w.changeVersions)
}

func (w *world) nameLimits(given []window.Limit) (limits []window.Limit, named []invariant.Named) {
	for _, l := range given {
		name := invariant.Named{Limit: invariant.Limit{Count: l.Count, Window: l.Window.Duration(), Slack: l.Grain.Duration()}}
		if l.Kind == window.Calendar {
			name.Period = 1 + int64(w.now/period)
			l.Name, l.Elapsed = name.Period, window.Span(w.now%period)
			l.Window = window.Span(period) - l.Elapsed
		}
		limits, named = append(limits, l), append(named, name)
	}
	return limits, named
}

// take gives then the call, and the query that would undo it.
func (w *world) take(key string, undoable bool, then func(*invariant.NamingCall, window.Query)) {
	n := w.anyAwake()
	if n == nil {
		return
	}
	// Until it is answered, it is a call that may have been charged any number of times.
	c := &invariant.NamingCall{Call: invariant.Call{Key: key, Cost: pick(w, []int64{1, 1, 2}), Start: w.now, End: time.Hour, Failed: true, Doubts: 16}}
	q := window.Query{Rule: "changing", Key: key, Cost: c.Cost, Reserve: undoable}
	q.Limits, c.Limits = w.nameLimits(w.changing.versions[n.version])
	w.changing.history = append(w.changing.history, c)
	n.ask(q, func(res peer.Result, tries int64) {
		c.End, c.Failed, c.Allowed, c.Degraded, c.Doubts = w.now, false, res.Allowed, res.Cause != peer.Exact, int(max(0, tries-1))
		q.Op, q.Reserve, q.Receipt = window.Undo, false, res.Receipt
		then(c, q)
	})
}

func (w *world) allOrNone(first, second string) {
	w.take(first, true, func(charged *invariant.NamingCall, undo window.Query) {
		if !charged.Allowed {
			return
		}
		w.take(second, false, func(c *invariant.NamingCall, _ window.Query) {
			if charged.Undone = !c.Allowed; charged.Undone {
				w.ask(undo, func(peer.Result, int64) {})
			}
		})
	})
}

func (w *world) checkChanging(slack time.Duration) {
	var history []invariant.NamingCall
	for _, c := range w.changing.history {
		history = append(history, heldLoosely(*c, slack+2*sec))
	}
	if err := invariant.CheckChanging(history, w.changing.lossAt).Safe(); err != nil {
		w.failf("changing limits: %v", err)
	}
}

// heldLoosely allows for the clocks' drift, and for charges that count longer.
func heldLoosely(c invariant.NamingCall, slack time.Duration) invariant.NamingCall {
	c.Limits = slices.Clone(c.Limits)
	for i := range c.Limits {
		l := &c.Limits[i]
		drift := driftOver(l.Window)
		l.Window, l.Slack = l.Window-drift, l.Slack+slack+2*drift
	}
	return c
}
