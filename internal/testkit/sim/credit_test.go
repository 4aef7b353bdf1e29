package sim

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/internal/caller"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/internal/testkit/invariant"
	"github.com/ringfence-go/ringfence/window"
)

// This load comes in runs of calls at one node, on limits that are large enough for credit.
// It takes each of them to its end, changes them, and takes admissions back.

const (
	busyRate, busyBurst = 60, 200
	// creditReach is how long after a call a loan that it has earned can be open.
	creditReach = 3300 * ms
)

type busy struct {
	calls      []*busyCall
	fromCredit int
}

type busyCall struct {
	invariant.NamingCall
	node *node
}

func busyVersions() [][]window.Limit {
	const s = window.Second
	calendar := window.Limit{Count: 350, Kind: window.Calendar}
	return [][]window.Limit{
		{{Count: 200, Window: 2 * s}},
		{{Count: 110, Window: 2 * s}},
		{{Count: 150, Window: s}, {Count: 300, Window: 4 * s}},
		{{Count: 300, Window: 4 * s, Grain: s}},
		{{Count: 300, Window: 4 * s}, calendar},
		{calendar},
	}
}

func (w *world) startBusy() {
	var next func()
	next = func() {
		if n := w.anyAwake(); n != nil && !w.load.paused {
			kind, cost, at := pick(w, []string{"short", "hourly", "changing", "bucket"}), 1+w.random.Int64N(6), time.Duration(0)
			key := fmt.Sprint(kind, "#", w.load.round)
			if kind == "hourly" {
				key += fmt.Sprint("/", int(w.now/(4*sec)))
			}
			for range 1 + w.random.IntN(24) {
				at += pick(w, []time.Duration{0, w.between(0, 20*ms), w.between(0, 20*ms), w.between(0, 300*ms)})
				w.after(at, func() { n.callBusy(kind, key, cost) })
			}
		}
		w.after(w.between(0, 250*ms), next)
	}
	next()
}

func (n *node) callBusy(kind, key string, cost int64) {
	w := n.world
	if n.dead || n.frozen || n.leaveBy > 0 || w.load.paused {
		return
	}
	seen := &busyCall{node: n}
	seen.Call = invariant.Call{Key: key, Cost: cost, Start: w.now, End: time.Hour, Failed: true, Doubts: 16}
	c := &caller.Call{Query: window.Query{Rule: "busy", Key: key, Cost: cost, Revocable: w.chance(0.1)}}
	c.Query.Limits, seen.Limits = w.nameLimits(map[string][]window.Limit{
		"short":    {{Count: 120, Window: window.Second * 3 / 2}},
		"hourly":   {{Count: 250, Window: 3600 * window.Second}},
		"changing": busyVersions()[n.version],
		"bucket":   {{Kind: window.Tokens, Count: busyRate, Window: window.Second, Burst: busyBurst}},
	}[kind])
	w.busy.calls = append(w.busy.calls, seen)
	q := c.Query
	if w.settling.serial++; w.chance(0.05) { // a remote client's, which does not hear the first answer
		origin := behalf.Origin{Client: w.settling.serial, ID: 1}
		first := &caller.Call{Query: q, Behalf: behalf.Step{Origin: origin}, Done: func() {}}
		if ok, _ := n.core.DecideAtOnce(&first.Result, n.now(), &first.Query, &first.Behalf, first.Fallback, false); !ok {
			n.core.Submit(n.now(), first)
		}
		origin.Stream, origin.Repeated, seen.Doubts = 1, true, seen.Doubts+1
		c.Behalf.Origin, n = origin, w.anyAwake()
		if n == nil { // the only one was killed in that step
			return
		}
		seen.node = n
	}
	c.Done = func() {
		if n.dead {
			return
		}
		seen.End, seen.Failed, seen.Allowed, seen.Degraded = w.now, false, c.Result.Allowed, c.Result.Cause != peer.Exact
		if seen.Doubts -= 16; c.Tries() > 1 && (w.faulty() || !seen.Allowed) {
			w.doubtCredit(n, c.Tries()-1) // an answer that was lost may have had a loan
		}
		if n.troubled {
			seen.Doubts++
		} else if took := w.now - seen.Start; !w.load.wild && (seen.Degraded || took > w.load.patience) {
			w.failf("a call on the busy key %s at %s took %s, with cause %d", key, n.Name, took, c.Result.Cause)
		}
		if seen.Undone = q.Revocable && seen.Allowed; seen.Undone {
			w.after(0, func() {
				n.do(func() { n.ask(q.TakingBack(window.Revoke, c.Result.Receipt), func(peer.Result, int64) {}) })
			})
		}
	}
	ok, repeats := n.core.DecideAtOnce(&c.Result, n.now(), &c.Query, &c.Behalf, c.Fallback, false)
	if repeats > 0 && c.Result.Allowed {
		w.busy.fromCredit++
	}
	if ok {
		c.Done()
	} else {
		n.core.Submit(n.now(), c)
	}
}

// doubtCredit allows for what a node may leave charged: as much again as it has lately asked for.
func (w *world) doubtCredit(n *node, times int) { w.doubtCreditSince(n, times, w.now) }

func (w *world) doubtCreditSince(n *node, times int, trouble time.Duration) {
	for _, c := range slices.Backward(w.busy.calls) {
		if c.node == n && c.End > trouble-creditReach {
			c.Doubts += times
		}
	}
}

func (w *world) checkBusy(slack time.Duration) {
	var (
		history []invariant.NamingCall
		bucket  []invariant.Call
	)
	for _, c := range w.busy.calls {
		switch {
		case !strings.Contains(c.Key, fmt.Sprint("#", w.load.round)):
		case strings.HasPrefix(c.Key, "bucket"):
			bucket = append(bucket, c.Call)
			if c.Undone {
				bucket[len(bucket)-1].Failed = true
			}
		case strings.HasPrefix(c.Key, "changing"): // whose entries may be in another version's buckets
			history = append(history, heldLoosely(c.NamingCall, slack+sec))
		default:
			history = append(history, heldLoosely(c.NamingCall, slack))
		}
	}
	report := invariant.CheckChanging(history, w.changing.lossAt)
	report.Add(invariant.CheckBucket(invariant.Bucket{Burst: busyBurst, PerSecond: busyRate, Drift: 2 * maxDrift, Slack: slack}, bucket))
	if w.load.wild && w.load.round == 0 {
		report.Needless = 0 // any loan may have been lost
	}
	if err := report.Safe(); err != nil {
		w.failf("busy keys: %v", err)
	}
}

// creditRun has no fault, so no credit is lost, and denials are held to the letter.
func creditRun(seed uint64) *world {
	w := newWorld(seed, 11)
	if !w.found(2+w.random.IntN(7), 0) {
		return w
	}
	w.load.patience = healthyPatience
	w.changeVersions()
	w.startBusy()
	for range 3 {
		w.run(w.between(sec, 6*sec))
		if nodes := w.staying(); len(nodes) > 2 && w.chance(0.5) {
			pick(w, nodes).leave()
		} else {
			w.join()
		}
		w.mustSettle(15*sec, "a join or a leave")
		for _, n := range w.running() {
			n.troubled = false
		}
	}
	w.load.paused = true
	w.run(sec)
	w.checkBusy(4*w.network.delay + 5*ms)
	if calls := len(w.busy.calls); w.busy.fromCredit < calls/20 {
		w.failf("only %d of %d calls were admitted from credit", w.busy.fromCredit, calls)
	}
	return w
}

func TestCredit(t *testing.T) { runSeeds(t, creditRun, 2) }

func TestSteadyCallsNeverWaitForALoan(t *testing.T) {
	const calls, perSecond = 200, 20
	w, r := settledWorld(t, 3), hourly(10_000, ringfence.Share)
	n := w.running()[0]
	waits := func(key string, limit window.Limit) (waited int) {
		for range calls {
			c := &caller.Call{Query: window.Query{Rule: r.name, Key: key, Cost: 1, Limits: []window.Limit{limit}}, Done: func() {}}
			if ok, _ := n.core.DecideAtOnce(&c.Result, n.now(), &c.Query, &c.Behalf, c.Fallback, false); !ok {
				waited++
				n.core.Submit(n.now(), c)
			}
			w.run(sec / perSecond)
			require.True(t, c.Result.Allowed)
		}
		return waited
	}
	for i := range 6 { // whichever node owns them
		assert.Equal(t, 2, waits(fmt.Sprint("refills at once ", i), window.Limit{Kind: window.Tokens, Count: 1e9, Window: window.Second, Burst: 1e9}))
	}
	assert.Equal(t, 2, waits("k", r.limit), "until the key is known to be busy")

	n.crash(false)
	w.run(5 * sec)
	charged := r.limit.Count - w.running()[0].apply(window.Peek, r, "").Remaining
	assert.GreaterOrEqual(t, charged, int64(calls))
	assert.LessOrEqual(t, charged, int64(calls+2*perSecond), "a lost node leaves at most two seconds' worth charged")
}

func TestBorrowerThatStallsLosesNothing(t *testing.T) {
	w, r := settledWorld(t, 6), hourly(1000, ringfence.Share)
	borrower := w.callers()[0]
	borrower.apply(window.Take, r, "")
	borrower.apply(window.Take, r, "")
	borrower.freeze()
	w.after(1400*ms, borrower.wake)
	w.run(900 * ms)
	assert.EqualValues(t, 998, w.holders()[0].apply(window.Peek, r, "").Remaining)
}
