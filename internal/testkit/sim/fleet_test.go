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
	"github.com/ringfence-go/ringfence/internal/cluster"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/internal/testkit/invariant"
	"github.com/ringfence-go/ringfence/ring"
	"github.com/ringfence-go/ringfence/window"
)

func TestFleet(t *testing.T) { runSeeds(t, fleetRun, 3) }

func (w *world) holders() []*node {
	return slices.DeleteFunc(w.running(), func(n *node) bool { return !n.core.Epoch().Has(n.ID) })
}

func (w *world) callers() []*node {
	return slices.DeleteFunc(w.running(), func(n *node) bool { return n.core.Epoch().Has(n.ID) })
}

func (w *world) joinToCall() *node {
	host := w.newHost()
	w.callOnly[host] = true
	return w.start(host, host)
}

// fleetRun splits a fleet anywhere, kills any part of it, or both, for longer than a minority
// waits to go on. At most one side may be exact. After a kill alone, the rest must mend itself.
func fleetRun(seed uint64) *world {
	w := newWorld(seed, 11)
	w.load.wild, w.zoneCount = true, pick(w, []int{0, 0, 3})
	if !w.found(7+w.random.IntN(maxNodes-8), pick(w, []time.Duration{0, 2 * sec})) {
		return w
	}
	for range w.random.IntN(3) {
		w.joinToCall()
	}
	w.startLoad()
	w.startLocal()
	w.startBusy()
	spendRest := w.spendIdleKeys(10)
	w.run(2 * sec)
	nodes := w.running()
	w.random.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	splits, kills := w.chance(0.7), w.chance(0.4)
	split := func() {
		if side := 1 + w.random.IntN(len(nodes)-1); splits {
			w.split(nodes[:side], nodes[side:])
		}
	}
	kill := func() {
		spared := pick(w, slices.DeleteFunc(w.callers(), func(n *node) bool { return n.CallOnly }))
		ofHolders, ofCallers := pick(w, []float64{0.6, 1}), pick(w, []float64{0, 0.3, 0.8})
		for _, n := range nodes {
			if odds := map[bool]float64{true: ofHolders, false: ofCallers}[n.core.Epoch().Has(n.ID)]; (kills || !splits) && n != spared && w.chance(odds) {
				n.crash(false)
			}
		}
	}
	first, second := kill, split
	if w.chance(0.5) {
		first, second = split, kill
	}
	first()
	w.run(pick(w, []time.Duration{0, w.between(0, sec)}))
	second()
	if w.run(w.between(7*sec, 10*sec)); !splits {
		w.mustSettle(5*sec, "a mass kill")
	}
	w.drain()
	w.check(0, w.now, invariant.Report.Safe)
	w.checkBusy(w.now)
	if !w.oneHistory() {
		w.failf("two sides went on")
	}
	w.endFaults()
	if w.mustSettle(15*sec, "the faults ended") {
		spendRest()
		w.drain()
		w.check(0, w.now, invariant.Report.Safe)
		w.checkExactAgain()
	}
	return w
}

func fleetOf(t *testing.T, size, zones int) *world {
	w := newWorld(1, ring.Partitions)
	w.zoneCount = zones
	require.True(t, w.found(size, 0), w.log)
	return w
}

func TestCallersComeAndGoWithoutAnEpoch(t *testing.T) {
	w := fleetOf(t, 5, 0)
	epochs := len(w.epochs)
	w.startLoad()
	for i := range 10 {
		n := w.join()
		require.True(t, w.runUntil(sec, func() bool { return n.core.Status().Ready }))
		switch i % 3 {
		case 1:
			n.leave()
		case 2:
			n.crash(i == 2)
		}
		w.mustSettle(3*sec, "a caller's change")
	}
	w.run(6 * sec)
	assert.Len(t, w.epochs, epochs)
	for _, n := range w.callers() {
		assert.Len(t, n.links, 5)
		assert.Zero(t, n.core.Status().Keys)
	}
	requireClean(t, w)
}

func TestRollingDeployMovesEachCopyOnce(t *testing.T) {
	w, moves := fleetOf(t, 30, 3), 0
	w.startLoad()
	old := w.running()
	for batch := range slices.Chunk(old, 8) {
		for range batch {
			w.join()
		}
		w.mustSettle(15*sec, "a surge")
		for _, n := range batch {
			n.leave()
		}
		w.mustSettle(15*sec, "leaving")
	}
	for p := range ring.Partitions {
		held := map[peer.ID]bool{}
		for _, e := range w.epochs {
			held[e.Term(p).Owner], held[e.Term(p).Backup] = true, true
		}
		moves += len(held) - 2
	}
	assert.LessOrEqual(t, moves, 3*ring.Partitions)
	assert.Len(t, zonesOf(w.holders()), 3)
	w.drain()
	w.check(0, 50*ms, invariant.Report.Exact)
	requireClean(t, w)
}

func TestHoldersSpreadToAZoneThatComesLater(t *testing.T) {
	w := fleetOf(t, 6, 1)
	w.zoneCount = 3
	for len(zonesOf(w.running())) < 3 {
		w.join()
	}
	w.mustSettle(15*sec, "joining")
	assert.Len(t, zonesOf(w.holders()), 3)
	assert.Len(t, w.holders(), 5)
	requireClean(t, w)
}

func TestSharesDivideByAllMembers(t *testing.T) {
	w, r := settledWorld(t, 20), hourly(100, ringfence.Share)
	w.run(sec)
	for i := range w.nodes {
		w.split(w.nodes[i:i+1], w.nodes[i+1:])
	}
	w.run(8 * sec)
	for _, n := range w.nodes {
		admitted, _ := n.burst(r, "k", 30, 1)
		assert.Equal(t, 5, admitted)
	}
}

func TestHoldersAreAddedBeforeMemoryRunsShort(t *testing.T) {
	w := newWorld(1, ring.Partitions)
	w.maxBytes = 4 << 20
	require.True(t, w.found(20, 0))
	r := hourly(1, ringfence.Deny)
	for batch := range 60 { // which five could not hold
		for i := range 200 {
			pick(w, w.nodes).call(r, fmt.Sprint(batch, "/", i, strings.Repeat(".", 1000)), 1)
		}
		w.load.patience = sec
		w.run(100 * ms)
	}
	w.mustSettle(15*sec, "growing")
	assert.Equal(t, 12_000, invariant.Tally(r.history).Admitted)
	assert.Greater(t, len(w.holders()), 10)
	requireClean(t, w)
}

// exactAdmissions tries many keys once.
func (n *node) exactAdmissions(r *rule) (admitted int) {
	for i := range 40 {
		_, report := n.burst(r, fmt.Sprint(i), 1, 1)
		admitted += report.Admitted
	}
	return admitted
}

func TestSplitThatLooksLikeDeathLeavesOneSideExact(t *testing.T) {
	w, r := settledWorld(t, 9), hourly(1, ringfence.Share)
	most, rest := w.holders()[:3], slices.Concat(w.holders()[3:], w.callers())
	w.split(most, rest)
	for _, n := range rest {
		for _, other := range most {
			n.core.Cluster(func(s *cluster.State) { s.Refused(n.now().Timers+window.Millisecond, other.ID) })
		}
	}
	w.run(10 * sec)
	require.Positive(t, rest[0].core.Epoch().Lineage.Forks)
	assert.Positive(t, most[0].exactAdmissions(r))
	assert.Zero(t, rest[0].exactAdmissions(r))
}

func TestMostHoldersReturnLateWithTheirFolders(t *testing.T) {
	w, _ := worldWithDisks(t, 9)
	r, dead := hourly(2, ringfence.Deny), w.holders()[:4]
	require.Equal(t, 40, dead[0].exactAdmissions(r))
	for _, n := range dead {
		n.crash(false)
	}
	require.True(t, w.mustSettle(15*sec, "a mass kill"))
	assert.Zero(t, w.running()[0].exactAdmissions(r))
	for _, n := range dead {
		w.start(n.Name, n.Addr)
	}
	w.run(sec)
	require.True(t, w.runUntil(15*sec, w.lossless))
	assert.Equal(t, []int{40, 0}, []int{w.running()[0].exactAdmissions(r), w.running()[0].exactAdmissions(r)})
}

func TestHolderWithAnOldJournalDoesNotGoOnAlone(t *testing.T) {
	w, _ := worldWithDisks(t, 8)
	w.run(sec)
	stale := w.holders()[0]
	stale.crash(false)
	w.run(2 * sec)
	for _, n := range w.running() {
		n.crash(false)
	}
	n := w.start(stale.Name, stale.Addr)
	w.run(130 * sec)
	assert.Zero(t, n.core.Epoch().Lineage.Forks)
}

func TestHoldersThatHangAndThenDieAreReplaced(t *testing.T) {
	w := settledWorld(t, 9)
	dying := w.holders()[:3]
	for _, n := range dying {
		n.freeze()
	}
	w.run(3 * sec)
	for _, n := range dying {
		n.crash(false)
	}
	assert.True(t, w.mustSettle(70*sec, "a slow death"))
}

func TestNodesThatOnlyCallGoOnWithNewHolders(t *testing.T) {
	w := settledWorld(t, 3)
	for range 6 {
		w.joinToCall()
	}
	require.True(t, w.mustSettle(15*sec, "joining"))
	for _, n := range w.holders() {
		n.crash(false)
	}
	for range 3 {
		w.join()
	}
	assert.True(t, w.mustSettle(15*sec, "replacing the holders"))
}

func TestFleetThatDiesInStagesMendsItself(t *testing.T) {
	for _, apart := range []time.Duration{200 * ms, 400 * ms, sec, 3 * sec} {
		for _, holdersAtFirst := range []int{0, 3} {
			w := settledWorld(t, 16)
			holders := w.holders()
			for _, n := range slices.Concat(w.callers()[3:], holders[:holdersAtFirst]) {
				n.crash(false)
			}
			w.run(apart)
			for _, n := range holders[holdersAtFirst:] {
				n.crash(false)
			}
			assert.True(t, w.mustSettle(15*sec, "a mass kill"), "with %d holders at first, and the rest %s later", holdersAtFirst, apart)
		}
	}
}
