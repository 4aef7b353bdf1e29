package sim

import (
	"container/heap"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/ringfence-go/ringfence/internal/cluster"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/internal/protocol"
	"github.com/ringfence-go/ringfence/window"
)

const (
	ms  = time.Millisecond
	sec = time.Second
	// maxDrift is how far a clock's rate may be off.
	maxDrift = 100e-6
)

type event struct {
	at     time.Duration
	serial uint64
	run    func()
}

type agenda []event

func (a agenda) Len() int      { return len(a) }
func (a agenda) Swap(i, j int) { a[i], a[j] = a[j], a[i] }
func (a agenda) Less(i, j int) bool {
	return a[i].at < a[j].at || a[i].at == a[j].at && a[i].serial < a[j].serial
}
func (a *agenda) Push(e any) { *a = append(*a, e.(event)) }
func (a *agenda) Pop() any {
	last := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return last
}

// A world is a cluster, its network and its callers.
type world struct {
	random *rand.Rand
	now    time.Duration
	agenda agenda
	serial uint64

	partitions int
	seeds      []string
	nodes      []*node // every boot so far
	byID       map[peer.ID]*node
	disks      bool
	damage     bool // some snapshot was damaged
	hosts      int
	network    network
	load       load
	freeing    freeing
	changing   changing
	settling   settling
	calmSince  time.Duration // when the faults ended

	epochs map[cluster.Mark]*cluster.Epoch
	trace  *xxhash.Digest
	log    []string
	errs   []error
}

func newWorld(seed uint64, partitions int) *world {
	w := &world{
		random: rand.New(rand.NewPCG(seed, 0)), partitions: partitions, byID: map[peer.ID]*node{},
		epochs: map[cluster.Mark]*cluster.Epoch{}, trace: xxhash.New(),
	}
	w.disks = seed%2 == 0
	w.network = network{cuts: map[route]bool{}, streams: map[[2]peer.ID]*stream{}, delay: w.between(100*time.Microsecond, 5*ms)}
	return w
}

func (w *world) logf(format string, args ...any) {
	w.log = append(w.log, fmt.Sprintf("%9.3fs ", w.now.Seconds())+fmt.Sprintf(format, args...))
}

func (w *world) failf(format string, args ...any) {
	w.logf("FAIL "+format, args...)
	w.errs = append(w.errs, fmt.Errorf(format, args...))
}

func (w *world) between(least, most time.Duration) time.Duration {
	return least + time.Duration(w.random.Int64N(int64(most-least)+1))
}

func (w *world) chance(p float64) bool { return w.random.Float64() < p }

func pick[T any](w *world, from []T) T { return from[w.random.IntN(len(from))] }

func (w *world) after(wait time.Duration, run func()) {
	w.serial++
	heap.Push(&w.agenda, event{w.now + wait, w.serial, run})
}

func (w *world) run(span time.Duration) {
	end := w.now + span
	for len(w.agenda) > 0 && w.agenda[0].at <= end {
		e := heap.Pop(&w.agenda).(event)
		w.now = e.at
		e.run()
	}
	w.now = end
}

func (w *world) runUntil(within time.Duration, done func() bool) bool {
	for end := w.now + within; w.now < end && !done(); {
		w.run(50 * ms)
	}
	return done()
}

// A node is one boot of a process.
type node struct {
	cluster.Member
	world *world
	core  *protocol.Core
	links []cluster.Member

	offset peer.Now
	rate   float64

	dead, silent    bool // a silent death refuses no connection
	frozen, stirred bool
	held            []func() // what happened to it while frozen
	leaveBy         time.Duration
	// troubled nodes may answer late or degraded without breaking a promise.
	troubled bool
	disk     disk
	mark     cluster.Mark
	open     []*openCall
	extra    []byte // what a later release would add to each message
	version  int    // of the rule that changes
}

func (w *world) newHost() string {
	w.hosts++
	return fmt.Sprint("h", w.hosts)
}

// start restores the snapshot that the last boot at that address left, if the
// world has disks.
func (w *world) start(name, addr string) *node {
	predecessor := w.at(addr)
	n := &node{
		Member: cluster.Member{ID: peer.ID(w.random.Uint64() | 1), Name: name, Addr: addr}, world: w,
		offset: peer.Now{Timers: window.Span(w.between(sec, time.Hour)), Windows: window.Span(w.between(sec, 1000*time.Hour))},
		rate:   1 + maxDrift*(2*w.random.Float64()-1),
	}
	n.core = protocol.New(protocol.Config{MaxBytes: 1 << 30, Config: cluster.Config{
		Self: n.Member, Partitions: w.partitions, Timeout: 3 * window.Second, ClusterID: w.random.Uint64N(1 << 40), Seed: w.random.Uint64(),
	}}, n)
	n.core.Begin(n.now(), n.restore(predecessor))
	w.nodes, w.byID[n.ID] = append(w.nodes, n), n
	w.logf("start %s at %s as %x", name, addr, n.ID)
	n.every(peer.TickEvery.Duration(), n.tick)
	n.every(peer.TickEvery.Duration(), n.tend)
	n.every(250*ms, n.discover)
	if w.disks {
		n.every(2*sec, func() { n.save(false) })
	}
	return n
}

func (n *node) now() peer.Now {
	elapsed := window.Span(time.Duration(float64(n.world.now) * n.rate))
	return peer.Now{Timers: n.offset.Timers + elapsed, Windows: n.offset.Windows + elapsed}
}

func (n *node) every(period time.Duration, run func()) {
	var again func()
	again = func() {
		if !n.dead && !n.frozen {
			run()
		}
		if !n.dead {
			n.world.after(period, again)
		}
	}
	n.world.after(n.world.between(0, period), again)
}

// do runs something on the node, or once it wakes.
func (n *node) do(run func()) {
	switch {
	case n.dead:
	case n.frozen:
		n.held = append(n.held, run)
	default:
		run()
	}
}

// Stir leaves the partitions behind the cluster for a moment, as a busy machine would.
func (n *node) Stir() {
	if !n.stirred {
		n.stirred = true
		n.world.after(n.world.between(0, 2*ms), func() { n.do(n.tend) })
	}
}

func (n *node) tend() {
	n.stirred = false
	n.core.Tend(n.now())
	n.noteEpoch()
}

func (n *node) operate(command func(*cluster.State, window.Micros) error) (err error) {
	n.core.Cluster(func(s *cluster.State) { err = command(s, n.now().Timers) })
	return err
}

func (n *node) tick() {
	w := n.world
	n.core.Tick(n.now())
	status := n.core.Status()
	if n.noteEpoch(); status.Lost > 0 {
		w.changing.lossAt = w.now
	}
	if n.leaveBy > 0 && (status.HandedOver || w.now > n.leaveBy) {
		if !status.HandedOver && !w.load.wild {
			w.failf("%s did not hand over in time", n.Name)
		}
		n.halt()
	}
}

// halt ends a node with a final snapshot, whether or not it has handed over.
func (n *node) halt() {
	n.crash(false)
	n.core.Stop(n.now())
	n.save(true)
}

func (n *node) noteEpoch() {
	w, e := n.world, n.core.Epoch()
	if e == nil || e.Mark == n.mark {
		return
	}
	n.mark = e.Mark
	known := w.epochs[e.Mark]
	if known == nil {
		w.checkNewLineage(e)
		w.epochs[e.Mark] = e
		var names []string
		for _, m := range e.Roster {
			names = append(names, m.Name)
		}
		w.logf("%s is in epoch %d of %v: %v", n.Name, e.Number, e.Lineage, names)
	} else if !slices.Equal(known.Roster, e.Roster) || !slices.EqualFunc(known.Terms, e.Terms, slices.Equal) {
		w.failf("two values were chosen for epoch %v", e.Mark)
	}
}

// checkNewLineage allows no rival to a working cluster on a working network.
func (w *world) checkNewLineage(e *cluster.Epoch) {
	if e.Number != e.Parent.Number+1 || w.calmSince == 0 || w.now-w.calmSince < 500*ms {
		return
	}
	for _, n := range w.staying() {
		if s := n.core.Status(); s.Epoch != nil && s.Epoch.Lineage != e.Lineage && s.Settled {
			w.failf("a new lineage began beside the settled %s", n.Name)
		}
	}
}

// oneHistory is false where the promises end: a second cluster was founded, or
// a minority went on while another side did too.
func (w *world) oneHistory() bool {
	successors := map[cluster.Lineage]cluster.Lineage{}
	for _, e := range w.epochs {
		if next, ok := successors[e.Parent.Lineage]; ok && next != e.Lineage {
			return false
		}
		successors[e.Parent.Lineage] = e.Lineage
		for mark := range w.epochs {
			if mark.Lineage == e.Parent.Lineage && mark.Number > e.Parent.Number {
				return false
			}
		}
	}
	return true
}

func (n *node) crash(silent bool) {
	n.world.logf("%s stops (silently: %v)", n.Name, silent)
	n.dead, n.silent, n.troubled = true, silent, true
	n.failOpenCalls()
	for _, other := range n.world.running() {
		n.world.after(n.world.latency(), func() { other.do(other.redial) })
	}
}

func (n *node) freeze() {
	n.world.logf("%s freezes", n.Name)
	n.frozen = true
	n.trouble()
}

func (n *node) wake() {
	if !n.frozen || n.dead {
		return
	}
	n.world.logf("%s wakes", n.Name)
	held := n.held
	n.frozen, n.held = false, nil
	for _, run := range held {
		run()
	}
}

func (n *node) leave() {
	n.do(func() {
		n.world.logf("%s leaves", n.Name)
		n.leaveBy = n.world.now + 15*sec
		n.core.Cluster(func(s *cluster.State) { s.Leave(n.now().Timers) })
	})
}

func (w *world) running() []*node {
	return slices.DeleteFunc(slices.Clone(w.nodes), func(n *node) bool { return n.dead })
}

func (w *world) staying() []*node {
	return slices.DeleteFunc(w.running(), func(n *node) bool { return n.leaveBy > 0 })
}

func (w *world) at(addr string) *node {
	for _, n := range slices.Backward(w.nodes) {
		if n.Addr == addr {
			return n
		}
	}
	return nil
}

// settled means that all running nodes are one cluster with all its copies.
func (w *world) settled() bool {
	running := w.running()
	return !slices.ContainsFunc(running, func(n *node) bool {
		s := n.core.Status()
		return !s.Settled || !s.Ready || len(s.Live) != len(running) || n.frozen || n.leaveBy > 0
	})
}

func (w *world) mustSettle(within time.Duration, after string) bool {
	if w.runUntil(within, w.settled) {
		w.logf("settled")
		return true
	}
	w.failf("not settled %s after %s", within, after)
	for _, n := range w.running() {
		s := n.core.Status()
		w.logf("%s: epoch %v, %d live, %d recovering, %q", n.Name, n.mark, len(s.Live), s.Recovering, s.Waiting)
	}
	return false
}

// found starts a cluster, within the given spread of time.
func (w *world) found(size int, spread time.Duration) bool {
	var hosts []string
	for range size {
		hosts = append(hosts, w.newHost())
	}
	w.seeds = hosts[:1+w.random.IntN(min(size, 5))]
	for _, host := range hosts {
		w.after(w.between(0, spread), func() { w.start(host, host) })
	}
	w.run(spread)
	return w.mustSettle(15*sec, "starting")
}
