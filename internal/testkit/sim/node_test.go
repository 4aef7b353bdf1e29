package sim

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/ringfence-go/ringfence/internal/cluster"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/internal/protocol"
	"github.com/ringfence-go/ringfence/window"
)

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
	halting  bool
	// machine is the first boot on its disk.
	machine peer.ID
	mark    cluster.Mark
	open    []*openCall
	extra   []byte // what a later release would add to each message
	version int    // of the rule that changes
}

func (w *world) newHost() string {
	w.hosts++
	host := fmt.Sprint("h", w.hosts)
	if w.zoneCount > 0 {
		w.zones[host] = fmt.Sprint("z", pick(w, []int{w.hosts, w.hosts, 0})%w.zoneCount)
	}
	return host
}

// start restores the journal that the last boot at that address left, if the
// world has disks.
func (w *world) start(name, addr string) *node {
	predecessor := w.at(addr)
	n := &node{
		Member: cluster.Member{ID: peer.ID(w.random.Uint64() | 1), Name: name, Addr: addr, Zone: w.zones[addr], CallOnly: w.callOnly[addr]}, world: w,
		offset: peer.Now{Timers: window.Span(w.between(sec, time.Hour)), Windows: window.Span(w.between(sec, 1000*time.Hour))},
		rate:   1 + maxDrift*(2*w.random.Float64()-1),
	}
	cfg := protocol.Config{MaxBytes: cmp.Or(w.maxBytes, 1<<30), Config: cluster.Config{
		HasFolder: w.disks, Self: n.Member, Partitions: w.partitions, Timeout: 3 * window.Second, ClusterID: w.random.Uint64N(1 << 40), Seed: w.random.Uint64(),
	}}
	if n.machine = n.ID; w.disks {
		cfg.Journal = n
	}
	n.core = protocol.New(cfg, n)
	n.begin(predecessor)
	w.nodes, w.byID[n.ID] = append(w.nodes, n), n
	w.logf("start %s at %s as %x", name, addr, n.ID)
	n.every(peer.TickEvery.Duration(), n.tick)
	n.every(peer.TickEvery.Duration(), n.tend)
	n.every(250*ms, n.discover)
	if w.disks {
		n.every(50*ms, n.maintain)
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

// halt ends a node in good order, whether or not it has handed over.
func (n *node) halt() {
	n.crash(false)
	n.halting = true
	if n.core.Stop(n.now()); n.disk.partial && !n.disk.full {
		n.startAnew()
	}
	n.Hasten()
}

func (n *node) noteEpoch() {
	w, e := n.world, n.core.Epoch()
	if e == nil || e.Mark == n.mark || n.dead {
		return
	}
	n.mark = e.Mark
	known := w.epochs[e.Mark]
	if known == nil {
		w.checkNewLineage(e)
		w.checkZones(e)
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

func (n *node) crash(silent bool) {
	n.world.logf("%s stops (silently: %v)", n.Name, silent)
	n.dead, n.silent, n.troubled = true, silent, true
	if n.failOpenCalls(); n.leaveBy == 0 || n.world.faulty() {
		n.world.doubtCredit(n, 1)
	}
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
