package sim

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/ringfence-go/ringfence/internal/cluster"
	"github.com/ringfence-go/ringfence/internal/peer"
)

type route struct{ from, to string }

type network struct {
	delay time.Duration
	// While stormy, messages are lost and delayed at random, and gossip lies.
	stormy bool
	cuts   map[route]bool
	// longestCut is the longest that a zone has been cut off.
	longestCut time.Duration
	tap        func(from, to *node, message []byte)
	streams    map[streamName]*stream
}

type streamName struct {
	from, to peer.ID
	urgent   bool
}

// A stream delivers in order, and loses what is in flight when it breaks.
type stream struct {
	generation int
	lastDue    time.Duration
	// stalled holds what was sent into a cut, as a socket's buffer would.
	stalled []func()
}

const maxStalled = 64

func (w *world) latency() time.Duration {
	if w.network.stormy && w.chance(0.01) {
		return w.between(0, 2*sec)
	}
	return w.between(w.network.delay/2, w.network.delay)
}

func (w *world) stream(from, to *node, urgent bool) *stream {
	key := streamName{from.ID, to.ID, urgent}
	if w.network.streams[key] == nil {
		w.network.streams[key] = &stream{}
	}
	return w.network.streams[key]
}

func (w *world) connected(a, b string) bool {
	return !w.network.cuts[route{a, b}] && !w.network.cuts[route{b, a}]
}

func (n *node) Link(m cluster.Member) { n.links = append(n.links, m) }

func (n *node) Unlink(id peer.ID) {
	n.links = slices.DeleteFunc(n.links, func(m cluster.Member) bool { return m.ID == id })
}

func (n *node) Send(to peer.ID, message []byte) {
	w, receiver := n.world, n.world.byID[to]
	if n.dead && !n.halting { // it has died within this step
		return
	}
	_, _ = w.trace.Write(binary.AppendVarint(nil, int64(w.now)))
	_, _ = w.trace.Write(message)
	if w.network.tap != nil {
		w.network.tap(n, receiver, message)
	}
	linked := slices.ContainsFunc(n.links, func(m cluster.Member) bool { return m.ID == to })
	if !linked || receiver == nil || receiver.dead || w.network.stormy && w.chance(0.05) {
		return
	}
	s := w.stream(n, receiver, peer.Kind(message[0]).OfCluster())
	message, generation := append(slices.Clone(message), n.extra...), s.generation
	transmit := func() {
		s.lastDue = max(s.lastDue, w.now+w.latency())
		w.after(s.lastDue-w.now, func() {
			receiver.do(func() {
				// What a node sent just before it died may never have left it.
				if s.generation != generation || n.silent {
					return
				}
				if err := receiver.core.Receive(receiver.now(), n.ID, message); err != nil {
					w.failf("%s could not read %s: %v", receiver.Name, n.Name, err)
				}
				receiver.noteEpoch()
			})
		})
	}
	if !w.network.cuts[route{n.Addr, receiver.Addr}] {
		transmit()
	} else if len(s.stalled) < maxStalled {
		s.stalled = append(s.stalled, transmit)
	}
}

func (w *world) breakStream(from, to *node) {
	w.logf("the streams from %s to %s break", from.Name, to.Name)
	w.stream(from, to, true).generation++
	w.stream(from, to, false).generation++
}

// backlog holds up all that a node is sent for a while, but for what is urgent.
func (w *world) backlog(to *node, span time.Duration) {
	w.logf("%s is %s behind", to.Name, span)
	for _, from := range w.running() {
		s := w.stream(from, to, false)
		s.lastDue = max(s.lastDue, w.now+span)
	}
}

func (w *world) cut(from, to []*node) {
	for _, a := range from {
		for _, b := range to {
			w.logf("cut %s -> %s", a.Addr, b.Addr)
			w.network.cuts[route{a.Addr, b.Addr}] = true
		}
	}
}

func (w *world) split(a, b []*node) {
	w.cut(a, b)
	w.cut(b, a)
}

// heal mends every cut. Some streams then deliver what they held, very late.
func (w *world) heal() {
	w.logf("heal")
	clear(w.network.cuts)
	for _, from := range w.nodes {
		for _, to := range w.nodes {
			delivers := w.chance(0.5)
			for _, urgent := range [...]bool{true, false} {
				if s := w.network.streams[streamName{from.ID, to.ID, urgent}]; s != nil {
					for i := 0; delivers && i < len(s.stalled); i++ {
						s.stalled[i]()
					}
					s.stalled = nil
				}
			}
		}
	}
}

// redial reports what dialling each dead peer would show.
func (n *node) redial() {
	w := n.world
	for _, m := range slices.Clone(n.links) {
		if linked := w.byID[m.ID]; linked == nil || !linked.dead || m.Addr != linked.Addr || !w.connected(n.Addr, m.Addr) {
			continue
		}
		switch there := w.at(m.Addr); {
		case !there.dead && !there.frozen:
			n.core.Cluster(func(s *cluster.State) { s.Replaced(n.now().Timers, m.ID) })
		case there.dead && !there.silent:
			n.core.Cluster(func(s *cluster.State) { s.Refused(n.now().Timers, m.ID) })
		}
	}
}

// discover stands in for gossip and seeds. In a storm, gossip names the dead
// and leaves out the living.
func (n *node) discover() {
	w := n.world
	answers := func(other *node) bool {
		return other != nil && !other.dead && !other.frozen && w.connected(n.Addr, other.Addr)
	}
	view := cluster.View{SeedsTried: true}
	for _, other := range w.nodes {
		if answers(other) != (w.network.stormy && w.chance(0.3)) {
			view.Members = append(view.Members, other.Member)
		}
	}
	for _, addr := range w.seeds {
		var answer cluster.Member
		if seed := w.at(addr); answers(seed) {
			answer = seed.Member
		}
		view.Seeds = append(view.Seeds, answer)
	}
	n.core.Cluster(func(s *cluster.State) { s.SetView(n.now().Timers, view) })
	n.redial()
	n.noteEpoch()
}
