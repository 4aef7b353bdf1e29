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
	damage     bool // some journal was damaged
	hosts      int
	zones      map[string]string // by host
	callOnly   map[string]bool   // by host
	maxBytes   int64
	zoneCount  int
	local      localLoad
	network    network
	load       load
	freeing    freeing
	changing   changing
	settling   settling
	exceptions exceptions
	busy       busy
	calmSince  time.Duration // when the faults ended

	epochs map[cluster.Mark]*cluster.Epoch
	trace  *xxhash.Digest
	log    []string
	errs   []error
}

func newWorld(seed uint64, partitions int) *world {
	w := &world{
		random: rand.New(rand.NewPCG(seed, 0)), partitions: partitions, byID: map[peer.ID]*node{},
		epochs: map[cluster.Mark]*cluster.Epoch{}, trace: xxhash.New(), zones: map[string]string{}, callOnly: map[string]bool{},
	}
	w.disks = seed%2 == 0
	w.network = network{cuts: map[route]bool{}, streams: map[streamName]*stream{}, delay: w.between(100*time.Microsecond, 5*ms)}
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
		return !s.Settled || !s.Ready || len(s.Live)+len(n.core.Callers()) != len(running) || n.frozen || n.leaveBy > 0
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
