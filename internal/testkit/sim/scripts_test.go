package sim

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/caller"
	"github.com/ringfence-go/ringfence/internal/degraded"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/internal/testkit/invariant"
	"github.com/ringfence-go/ringfence/internal/wire"
	"github.com/ringfence-go/ringfence/window"
)

func settledWorld(t *testing.T, size int) *world {
	w := newWorld(1, 31)
	w.load.wild = true
	require.True(t, w.found(size, 0))
	return w
}

func hourly(count int64, policy ringfence.Policy) *rule {
	return &rule{name: fmt.Sprint("r", policy), limit: window.Limit{Count: count, Window: 3600 * window.Second}, policy: policy}
}

// burst makes calls on a key, and reports on those alone.
func (n *node) burst(r *rule, key string, calls int, cost int64) (admitted int, report invariant.Report) {
	r.history = nil
	for range calls {
		n.call(r, key, cost)
	}
	n.world.drain()
	for _, c := range r.history {
		if c.Allowed {
			admitted++
		}
	}
	return admitted, invariant.Tally(r.history)
}

func TestAllCutOffShareTheLimit(t *testing.T) {
	w, r := settledWorld(t, 3), hourly(90, ringfence.Share)
	w.split(w.nodes[:1], w.nodes[1:])
	w.split(w.nodes[1:2], w.nodes[2:])
	w.run(2 * sec)
	for _, n := range w.nodes {
		admitted, report := n.burst(r, "k", 100, 1)
		assert.Equal(t, 30, admitted)
		assert.Equal(t, 100, report.Degraded)
		assert.Zero(t, report.Slowest, "without a majority no call waits")
	}
	admitted, _ := w.nodes[0].burst(r, "dear", 2, 40)
	assert.Equal(t, 1, admitted, "one call dearer than a share")

	w.heal()
	require.True(t, w.mustSettle(15*sec, "healing"))
	w.run(sec)
	_, report := w.nodes[0].burst(r, "k", 1, 1)
	assert.Equal(t, 1, report.Denied, "degraded admissions count once they reach the owner")
}

func TestBacklogDropsNoHolder(t *testing.T) {
	w, r := settledWorld(t, 3), hourly(90, ringfence.Deny)
	epochs := len(w.epochs)
	for _, n := range w.nodes {
		w.backlog(n, 2500*ms)
	}
	admitted, report := w.nodes[0].burst(r, "k", 100, 1)
	assert.Equal(t, 90, admitted)
	assert.Zero(t, report.Degraded)
	assert.Len(t, w.epochs, epochs)
}

func TestLoneSurvivorGetsTheWholeLimitButNoMore(t *testing.T) {
	w, r := settledWorld(t, 2), hourly(10, ringfence.Share)
	oldest := w.byID[w.nodes[0].core.Status().Epoch.Roster[0].ID]
	oldest.burst(r, "k", 3, 1)
	oldest.crash(false)
	survivor := w.running()[0]
	w.run(sec)
	admitted, _ := survivor.burst(r, "k", 20, 1)
	assert.Equal(t, 5, admitted)
	w.run(60 * sec)
	admitted, report := survivor.burst(r, "k", 20, 1)
	assert.Equal(t, 2, admitted, "what its own copy leaves room for")
	assert.Equal(t, 20, report.Degraded)

	w.join()
	require.True(t, w.mustSettle(15*sec, "outnumbering the absent"))
	w.run(sec)
	_, report = survivor.burst(r, "k", 1, 1)
	assert.Equal(t, 1, report.Denied)
}

func TestLossIsMarkedUntilACopyReturns(t *testing.T) {
	w := settledWorld(t, 5)
	share, deny := hourly(1, ringfence.Share), hourly(1, ringfence.Deny)
	brief := &rule{name: "brief", limit: window.Limit{Count: 1, Window: window.Second}}
	everyKey := func(r *rule) (admitted int, all invariant.Report) {
		for i := range 200 {
			n, report := w.nodes[4].burst(r, fmt.Sprint(i), 1, 1)
			admitted += n
			all.Add(report)
		}
		return admitted, all
	}
	everyKey(share)
	everyKey(deny)
	w.split(w.nodes[:2], w.nodes[2:])
	w.run(5 * sec)

	admitted, report := everyKey(share)
	assert.Positive(t, admitted)
	assert.Equal(t, admitted, report.Degraded, "exactly the lost keys get a fresh quota, marked")
	admitted, report = everyKey(deny)
	assert.Zero(t, admitted)
	assert.Positive(t, report.Degraded)
	_, report = everyKey(brief)
	assert.Zero(t, report.Degraded, "its window no longer reaches the loss")

	w.heal()
	require.True(t, w.mustSettle(15*sec, "healing"))
	w.run(sec)
	_, report = everyKey(deny)
	assert.Equal(t, 200, report.Denied)
}

func TestClustersFoundedApartMergeTheirCounts(t *testing.T) {
	w, r := newWorld(1, 31), hourly(10, ringfence.Share)
	w.load.wild = true
	a, b := w.join(), w.join()
	w.split(w.nodes[:1], w.nodes[1:])
	w.run(2 * sec)
	a.burst(r, "k", 3, 1)
	b.burst(r, "k", 4, 1)
	w.heal()
	require.True(t, w.mustSettle(15*sec, "meeting"))
	w.run(sec)
	admitted, report := a.burst(r, "k", 10, 1)
	assert.Equal(t, 3, admitted)
	assert.Zero(t, report.Degraded)
}

func TestStaleNodeDoesNotForkAsASplitHeals(t *testing.T) {
	w := settledWorld(t, 3)
	w.seeds = []string{"h1", "h2", "h3"}
	stale, others := w.nodes[0], w.nodes[1:3:3]
	w.split(w.nodes[:1], others)
	w.run(7 * sec)
	for _, n := range others {
		n.leave()
		w.run(sec)
		w.start(n.Name, n.Addr)
		w.run(sec)
	}
	w.heal()
	stale.redial() // which proves its whole roster dead, before any successor is heard
	require.True(t, w.mustSettle(15*sec, "healing"))
	assert.Zero(t, stale.core.Epoch().Lineage.Forks)
}

func TestJoinerServesOnlyOnceItHasItsCopy(t *testing.T) {
	w := settledWorld(t, 1)
	w.network.delay = 40 * ms
	w.spendIdleKeys(10_000)
	w.startLoad()
	w.join()
	joinedAt := w.now
	require.True(t, w.mustSettle(15*sec, "joining"))
	require.Greater(t, w.now-joinedAt, sec, "the copy must take a while")
	w.drain()
	for _, r := range w.load.rules {
		assert.Less(t, invariant.Tally(r.history).Slowest, 400*ms)
	}
}

// apply makes one call of cost 1 on the key "k".
func (n *node) apply(op window.Op, r *rule, receipt string, more ...window.Limit) peer.Result {
	done := false
	c := &caller.Call{Fallback: degraded.Fallback{Policy: r.policy}, Done: func() { done = true }}
	c.Query = window.Query{Op: op, Rule: r.name, Key: "k", Cost: 1, Limits: append(more, r.limit), Receipt: receipt}
	n.core.Submit(n.now(), c)
	n.world.runUntil(4*sec, func() bool { return done })
	return c.Result
}

// whileCutOff isolates the last node for as long as act takes, and then heals.
func (w *world) whileCutOff(t *testing.T, act func(*node)) {
	last := len(w.nodes) - 1
	w.split(w.nodes[last:], w.nodes[:last])
	w.run(2 * sec)
	act(w.nodes[last])
	w.heal()
	require.True(t, w.mustSettle(15*sec, "healing"))
	w.run(3 * sec)
}

func TestDegradedAdmissionsCountInABucketThatWasFreed(t *testing.T) {
	for _, op := range []window.Op{window.Refund, window.Reset} {
		w, r := settledWorld(t, 3), hourly(90, ringfence.Share)
		r.limit.Window, r.limit.Grain = 1000*r.limit.Window, 1000*r.limit.Window
		w.whileCutOff(t, func(n *node) { n.burst(r, "k", 1, 1) })
		require.EqualValues(t, 90, w.nodes[0].apply(op, r, "").Remaining)
		w.whileCutOff(t, func(n *node) { n.burst(r, "k", 20, 1) })
		admitted, _ := w.nodes[0].burst(r, "k", 100, 1)
		assert.Equal(t, 70, admitted)
	}
}

func TestDegradedSlotThatRanOutIsRenewedOnlyIfThereIsRoom(t *testing.T) {
	w, quota := settledWorld(t, 3), hourly(1000, ringfence.Share).limit // which keeps the key from being swept
	r := &rule{name: "slots", limit: window.Limit{Count: 1, Window: 30 * window.Second, Kind: window.Slots}}
	var slot peer.Result
	w.whileCutOff(t, func(n *node) { slot = n.apply(window.Take, r, "", quota) })
	require.True(t, slot.Allowed)
	w.run(40 * sec)
	require.True(t, w.nodes[0].apply(window.Take, r, "", quota).Allowed)
	renewal := w.nodes[2].apply(window.Renew, r, slot.Receipt, quota)
	assert.False(t, renewal.Allowed)
	assert.Equal(t, peer.Exact, renewal.Cause)
}

func TestNodeThatSendsMoreThanOthersKnow(t *testing.T) {
	w := settledWorld(t, 3)
	w.load.wild = false
	later := w.join()
	var fields wire.Buffer
	fields.UintField(900, 7)
	fields.TextField(901, "a field of a later release")
	later.extra = fields
	later.every(100*ms, func() {
		for _, n := range w.nodes[:3] {
			later.Send(n.ID, []byte{byte(peer.Outbid) + 1, 1, 2})
			later.Send(n.ID, []byte{byte(peer.Recall) + 1, 1, 2})
		}
	})
	w.startLoad()
	w.startFreeing()
	spendRest := w.spendIdleKeys(300)
	require.True(t, w.mustSettle(15*sec, "joining"))
	later.troubled = false
	for _, n := range w.nodes[:2] {
		n.leave()
		require.True(t, w.mustSettle(15*sec, "leaving"))
	}
	spendRest()
	w.drain()
	w.check(0, 50*ms, invariant.Report.Exact)
	w.checkFreeing()

	hourly := hourly(1, ringfence.Share)
	assert.Equal(t, peer.Unsupported, later.apply(window.List+1, hourly, "").Cause)
	assert.Equal(t, peer.Unsupported, later.apply(window.Take, hourly, "", window.Limit{Kind: window.Tokens + 3, Count: 1, Window: 1}).Cause)
	requireClean(t, w)
}

func TestWindowChangeDuringALossGivesNoFreshQuota(t *testing.T) {
	w, r := settledWorld(t, 5), hourly(10, ringfence.Share)
	everyKey := func(calls int) (exactAdmissions int) {
		for i := range 60 {
			_, report := w.nodes[4].burst(r, fmt.Sprint(i), calls, 1)
			exactAdmissions += report.Admitted
		}
		return exactAdmissions
	}
	require.Equal(t, 600, everyKey(10))
	w.split(w.nodes[:2], w.nodes[2:])
	w.run(5 * sec)
	r.limit.Window *= 2
	assert.Zero(t, everyKey(1))
	w.heal()
	require.True(t, w.mustSettle(15*sec, "healing"))
	w.run(sec)
	assert.Zero(t, everyKey(10))
}

func TestMemoryOfDegradedAdmissionsIsGivenBack(t *testing.T) {
	w, r := settledWorld(t, 10), hourly(100, ringfence.Share)
	everyKey := func(n *node) {
		for i := range 5000 {
			n.call(r, fmt.Sprint(i), 1)
		}
		w.drain()
		r.history = nil
	}
	bytes := func() (sum int64) {
		for _, n := range w.nodes {
			sum += n.core.Status().Bytes
		}
		return sum
	}
	everyKey(w.nodes[0])
	before := bytes()
	for i := range w.nodes {
		w.split(w.nodes[i:i+1], w.nodes[i+1:])
	}
	w.run(2 * sec)
	for _, n := range w.nodes {
		everyKey(n)
	}
	w.heal()
	w.run(10 * sec)
	assert.Less(t, bytes(), 2*before)
	admitted, report := w.nodes[0].burst(r, "77", 100, 1)
	assert.Equal(t, []int{89, 0}, []int{admitted, report.Degraded})
}
