package sim

import (
	"slices"
	"time"

	"github.com/ringfence-go/ringfence/internal/protocol"
	"github.com/ringfence-go/ringfence/window"
)

type savedFrame struct {
	at    time.Duration
	frame []byte
}

type disk struct {
	frames         []savedFrame
	final, damaged bool
}

// damageFrom makes a frame unreadable, and with it those that follow.
func (d *disk) damageFrom(frame int) { d.frames, d.damaged = d.frames[:frame], true }

func (n *node) riskDamage() {
	if w := n.world; w.disks && w.chance(0.2) {
		w.damage = true
		n.disk.damageFrom(w.random.IntN(len(n.disk.frames) + 1))
	}
}

func (n *node) save(final bool) {
	whole := final || n.disk.damaged || n.world.chance(0.3)
	if n.disk.final = final; whole {
		n.disk.frames, n.disk.damaged = nil, false
	}
	if n.world.disks {
		for frame := range n.core.Save(n.now, whole) {
			n.disk.frames = append(n.disk.frames, savedFrame{n.world.now, slices.Clone(frame)})
		}
	}
}

func (n *node) restore(predecessor *node) *protocol.Saved {
	saved := &protocol.Saved{}
	if predecessor == nil {
		return saved
	}
	n.disk.frames, n.disk.damaged = predecessor.disk.frames, predecessor.disk.damaged
	for _, f := range n.disk.frames {
		if err := n.core.Restore(n.now(), 2, window.Span(n.world.now-f.at), f.frame, saved); err != nil {
			n.world.failf("%s cannot restore: %v", n.Name, err)
		}
	}
	saved.Final, saved.Damaged = predecessor.disk.final, n.disk.damaged
	return saved
}

// restartAll stops every node and starts it again, each in an order of its own.
// Nothing may be lost, and nothing marked once all are back.
func (w *world) restartAll(nodes []*node) {
	w.drain()
	w.load.stoppingAll = true
	for _, n := range nodes {
		n.leave()
		w.run(pick(w, []time.Duration{0, 0, 10 * ms, 300 * ms}))
	}
	w.runUntil(16*sec, func() bool { return len(w.running()) == 0 })
	w.load.stoppingAll = false
	w.random.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	for _, n := range nodes {
		w.start(n.Name, n.Addr)
		w.run(pick(w, []time.Duration{0, 0, 300 * ms, 4 * sec}))
	}
	w.mustSettle(15*sec, "restarting all")
	w.load.paused = false
}
