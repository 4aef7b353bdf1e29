package sim

import (
	"slices"
	"time"

	"github.com/ringfence-go/ringfence/internal/cluster"
	"github.com/ringfence-go/ringfence/internal/testkit/invariant"
	"github.com/ringfence-go/ringfence/window"
)

const maxNodes = 30

// anySize is small more often than not: faults then meet the same copies.
func (w *world) anySize() int { return 1 + w.random.IntN(pick(w, []int{5, 9, 9, 9, maxNodes})) }

// gentleRun keeps to what promise 3 covers: joins and leaves at will, and one
// fault at a time. Nothing may be late or degraded.
func gentleRun(seed uint64) *world {
	w := newWorld(seed, 11)
	w.zoneCount = pick(w, []int{0, 0, 2, 3, 3})
	if !w.found(w.anySize(), pick(w, []time.Duration{0, 100 * ms, 3 * sec})) {
		return w
	}
	w.startLoad()
	w.startFreeing()
	w.startChanging()
	w.startSettling()
	w.startBusy()
	w.startExceptions()
	w.startLocal()
	spendRest := w.spendIdleKeys(pick(w, []int{10, 10, 10, 300}))
	for range 4 {
		w.run(w.between(0, 500*ms))
		w.gentleFault()
		if !w.mustSettle(15*sec, "a single fault") {
			return w
		}
		w.run(aftermath)
		for _, n := range w.running() {
			n.troubled = false
		}
		w.load.patience = healthyPatience
	}
	spendRest()
	w.drain()
	if !w.oneHistory() {
		w.failf("the cluster forked")
	}
	// A copy that waits in a frozen or cut-off node's socket looks that much younger.
	slack := max(4*sec, w.network.longestCut) + sec
	w.check(0, slack, invariant.Report.Safe)
	w.checkChanging(slack)
	w.checkBusy(slack)
	w.checkFreeing()
	w.checkSettling()
	w.checkExceptions()
	return w
}

// aftermath outlasts the repeat of a call that was lost just before settling, and the loans of a node that was.
const aftermath = sec

func (w *world) join() *node {
	host := w.newHost()
	n := w.start(host, host)
	n.troubled = true
	return n
}

func (w *world) gentleFault() {
	nodes := w.running()
	w.random.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	victim := nodes[0]
	switch kind := w.random.IntN(8); {
	case w.disks && w.chance(0.2):
		w.restartAll(nodes)
	case w.disks && w.chance(0.3):
		w.killAndRestart(nodes[:pick(w, []int{len(nodes), 1 + w.random.IntN(len(nodes))})])
	case len(zonesOf(nodes)) >= 3 && w.chance(0.3):
		w.loseZone(nodes)
	case len(nodes) == 1 || kind == 0 && len(nodes) < maxNodes:
		for range 1 + w.random.IntN(min(3, maxNodes-len(nodes))) {
			w.join()
			w.run(w.between(0, 100*ms))
		}
	case len(nodes) == 2 || kind <= 1:
		for _, n := range nodes[:1+w.random.IntN(len(nodes)-1)] {
			n.leave()
			w.run(w.between(0, 30*ms))
		}
	case kind == 2:
		victim.leave()
		w.runUntil(16*sec, func() bool { return victim.dead })
		w.start(victim.Name, victim.Addr).trouble()
	case kind == 3 || kind == 4:
		silent := kind == 4
		w.load.patience = map[bool]time.Duration{false: sec, true: 2500 * ms}[silent]
		victim.crash(silent)
		w.run(w.between(0, 2*sec))
		w.start(victim.Name, pick(w, []string{victim.Addr, w.newHost()})).trouble()
	case kind == 5:
		w.load.patience = 2500 * ms
		victim.freeze()
		w.run(w.between(100*ms, 4*sec))
		victim.wake()
	case kind == 6:
		w.load.patience = 2500 * ms
		victim.trouble()
		w.split(nodes[:1], nodes[1:])
		w.run(w.between(100*ms, 4*sec))
		w.heal()
	default:
		// Both ends stay in reach of a majority, so both must stay exact.
		began := w.now
		w.load.patience = 2500 * ms
		w.cut(nodes[:1], nodes[1:2])
		w.run(w.between(100*ms, 4*sec))
		for _, n := range nodes[:2] { // either may be unable to repay the other
			w.doubtCreditSince(n, 1, began)
		}
		w.heal()
	}
}

// wildRun piles faults on each other. Exact answers must hold throughout, and
// once the faults end the cluster must be whole and exact again.
func wildRun(seed uint64) *world {
	w := newWorld(seed, 11)
	w.zoneCount = pick(w, []int{0, 0, 2, 3, 3})
	w.load.wild = true
	size := w.anySize()
	if !w.found(size, pick(w, []time.Duration{0, 2 * sec})) {
		return w
	}
	w.startLoad()
	w.startFreeing()
	w.startChanging()
	w.startSettling()
	w.startBusy()
	w.startExceptions()
	w.startLocal()
	spendRest := w.spendIdleKeys(pick(w, []int{10, 10, 10, 300}))
	for range 3 + w.random.IntN(10) {
		w.wildFault()
		w.run(pick(w, []time.Duration{0, w.between(0, 20*ms), w.between(0, sec), w.between(0, 4*sec)}))
	}
	w.endFaults()
	if !w.mustSettle(15*sec, "the faults ended") {
		return w
	}
	spendRest()
	w.drain()
	if w.oneHistory() {
		// Copies held up in a cut look younger by as long as the cut lasted.
		w.check(0, w.now, invariant.Report.Safe)
		w.checkChanging(w.now)
		w.checkBusy(w.now)
		w.checkFreeing()
		w.checkSettling()
		w.checkExceptions()
	}
	w.checkExactAgain()
	return w
}

func (w *world) wildFault() {
	nodes := w.staying()
	if len(nodes) == 0 {
		w.join()
		return
	}
	w.random.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	victim, side := nodes[0], 1+w.random.IntN((len(nodes)+1)/2)
	switch w.random.IntN(15) {
	case 0:
		for _, n := range nodes[:pick(w, []int{1, 1, 1, 1, len(nodes)})] {
			n.crash(w.chance(0.5))
			n.riskDisk()
		}
	case 1:
		victim.crash(w.chance(0.5))
		victim.riskDisk()
		w.run(w.between(0, 500*ms))
		w.start(victim.Name, pick(w, []string{victim.Addr, w.newHost()}))
	case 2:
		victim.freeze()
		w.after(w.between(0, 5*sec), victim.wake)
	case 3:
		for _, n := range nodes[:side] {
			n.leave()
		}
	case 4:
		if len(nodes) < maxNodes {
			w.join()
		}
	case 5:
		w.split(nodes[:side], nodes[side:])
	case 6:
		w.cut(nodes[:side], nodes[side:side+w.random.IntN(len(nodes)-side+1)])
	case 7:
		w.network.stormy = !w.network.stormy
		w.logf("stormy: %v", w.network.stormy)
	case 8:
		for range nodes {
			w.breakStream(pick(w, nodes), pick(w, nodes))
		}
	case 9:
		// Holders that sleep through a split wake up believing in their old epoch.
		w.split(nodes[:side], nodes[side:])
		wakeAfter := w.between(sec, 6*sec)
		for _, n := range nodes[:side] {
			n.freeze()
			w.after(wakeAfter, n.wake)
		}
		w.run(wakeAfter)
	case 10:
		if victim.disk.killIn = 1 + w.random.IntN(20); w.chance(0.5) {
			victim.fillDisk(w.between(0, 5*sec))
		}
	case 11:
		for _, n := range nodes {
			if n.Zone == victim.Zone && n.Zone != "" {
				n.crash(w.chance(0.5))
			}
		}
	case 12:
		for _, n := range nodes[:side] {
			w.backlog(n, w.between(0, 4*sec))
		}
	default:
		w.heal()
	}
}

// endFaults heals the network, and restarts what crashed or was a seed, as a
// supervisor would.
func (w *world) endFaults() {
	w.network.stormy, w.calmSince = false, w.now
	w.heal()
	for _, n := range w.running() {
		n.disk.killIn = 0
		n.wake()
	}
	w.run(0)
	for again := true; again; {
		for _, n := range slices.Clone(w.nodes) {
			if n.dead && w.at(n.Addr) == n {
				w.start(n.Addr+"'", n.Addr)
			}
		}
		again = len(w.staying()) < len(w.running())
		w.runUntil(16*sec, func() bool { return len(w.staying()) == len(w.running()) })
	}
}

func (w *world) lossless() bool {
	return !slices.ContainsFunc(w.running(), func(n *node) bool { return n.core.Status().Lost > 0 }) && w.settled()
}

// checkExactAgain accepts any loss as an operator would, then wants nothing but
// exact answers.
func (w *world) checkExactAgain() {
	if !w.runUntil(sec, w.lossless) {
		for _, n := range w.nodes {
			if operator := pick(w, w.running()); n.dead {
				_ = operator.operate(func(s *cluster.State, now window.Micros) error { return s.Forget(now, n.Name) }) // some were never members
			}
		}
		// Where histories parted, a copy may be gone though its holders are not.
		// What a damaged journal may have hidden has no holder to forget.
		if operator := pick(w, w.running()); (w.damage || !w.oneHistory()) && operator.operate((*cluster.State).AcceptLosses) != nil {
			w.failf("losses cannot be accepted")
		}
		if !w.runUntil(5*sec, w.lossless) {
			w.failf("a loss outlasts the forgetting of every dead node")
		}
	}
	from := w.now
	w.load.round++
	w.load.paused = false
	w.run(2 * sec)
	w.drain()
	w.check(from, 10*ms, invariant.Report.Exact)
	w.checkBusy(50 * ms)
}
