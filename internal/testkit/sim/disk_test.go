package sim

import (
	"slices"
	"time"

	"github.com/ringfence-go/ringfence/internal/protocol"
	"github.com/ringfence-go/ringfence/window"
)

type record struct {
	at   time.Duration
	data []byte
}

// A disk holds a journal as package storage would, and fails in the same ways.
type disk struct {
	records []record
	synced  int // how many would outlast a reboot
	// partial means that something is missing, and damaged that it may be anything.
	partial, damaged bool
	full             bool
	snapshot         *protocol.Snapshot // the one under way
	snapshotFrom     int
	// killIn counts down the records until the process dies, in the middle of a step.
	killIn int
}

func (n *node) Append(_ window.Micros, data []byte) {
	d := &n.disk
	if d.killIn--; d.killIn == 0 && !n.dead {
		n.dead = true
		n.world.after(0, func() { n.crash(false) })
	}
	switch {
	case n.dead && !n.halting:
	case d.full:
		d.partial, d.damaged, d.snapshot, n.world.damage = true, true, nil, true
	case !d.partial:
		d.records = append(d.records, record{n.world.now, slices.Clone(data)})
	}
}

func (n *node) Hasten() { n.disk.synced = len(n.disk.records) }

// maintain takes a snapshot a little further each time, so that changes fall in between.
func (n *node) maintain() {
	d, w := &n.disk, n.world
	switch {
	case w.chance(0.05):
		n.Hasten()
	case d.partial && !d.full:
		n.startAnew()
	case d.snapshot == nil && !d.full && w.chance(0.01):
		d.snapshot, d.snapshotFrom = &protocol.Snapshot{}, len(d.records)
	}
	for range 1 + w.random.IntN(6) {
		if s := d.snapshot; s != nil && !n.dead && !n.core.Continue(n.now(), s) && d.snapshot != nil && !n.dead {
			d.records, d.snapshot = slices.Clone(d.records[d.snapshotFrom:]), nil
			n.Hasten()
		}
	}
}

// startAnew replaces a partial journal, unless the process dies first.
func (n *node) startAnew() {
	before := n.disk
	n.disk = disk{killIn: before.killIn}
	for s := new(protocol.Snapshot); n.core.Continue(n.now(), s); {
		continue
	}
	if n.Hasten(); n.dead && !n.halting {
		n.disk = before
	}
}

// damageFrom makes a record unreadable, and with it those that follow.
func (d *disk) damageFrom(record int) {
	d.records, d.partial, d.damaged = d.records[:record], true, true
}

// riskDisk follows a crash: the machine may have lost power, or the journal be torn or damaged.
func (n *node) riskDisk() {
	d, w := &n.disk, n.world
	if !w.disks || w.chance(0.6) || len(d.records) == 0 {
		return
	}
	switch kind := w.random.IntN(4); kind {
	case 0, 1:
		w.logf("%s has rebooted", n.Name)
		d.records, d.partial = d.records[:d.synced+w.random.IntN(len(d.records)-d.synced+1)], true
		return
	case 2:
		d.damageFrom(w.random.IntN(len(d.records)))
	default:
		i := w.random.IntN(len(d.records))
		d.records, d.partial, d.damaged = slices.Delete(d.records, i, i+1), true, true
	}
	w.logf("the journal of %s is damaged", n.Name)
	w.damage = true
}

func (n *node) fillDisk(lasting time.Duration) {
	n.world.logf("the disk of %s is full for %s", n.Name, lasting)
	n.disk.full = true
	n.world.after(lasting, func() { n.disk.full = false })
}

// begin starts a node from the journal that the last boot on its disk has left.
func (n *node) begin(predecessor *node) {
	saved, w := &protocol.Saved{}, n.world
	if predecessor != nil && w.disks {
		left := &predecessor.disk
		n.disk = disk{records: left.records, synced: min(left.synced, len(left.records)), partial: left.partial, damaged: left.damaged}
		saved.Partial, saved.Damaged, *left = left.partial, left.damaged, disk{}
		n.machine = predecessor.machine
	}
	for _, r := range n.disk.records {
		if err := n.core.Restore(n.now(), 3, window.Span(w.now-r.at), r.data, saved); err != nil {
			w.failf("%s cannot restore: %v", n.Name, err)
		}
	}
	if n.core.Begin(n.now(), saved); n.disk.partial {
		n.startAnew()
	}
}

// killAndRestart kills some nodes, at any instant and perhaps again as they recover. With
// disks nothing may be lost, and nothing marked once they are back.
func (w *world) killAndRestart(nodes []*node) {
	w.load.patience = 2500 * ms
	for _, n := range w.running() {
		n.trouble()
	}
	for again := true; again; again = w.chance(0.4) {
		w.doubtDegradedAdmissions()
		for _, n := range nodes {
			n.disk.killIn = 1 + w.random.IntN(8)
		}
		w.run(pick(w, []time.Duration{0, 20 * ms, 200 * ms}))
		for i, n := range nodes {
			if !n.dead {
				n.crash(false)
			}
			w.run(pick(w, []time.Duration{0, 0, 5 * ms, 300 * ms}))
			nodes[i] = w.start(n.Name, n.Addr)
			nodes[i].trouble()
		}
		w.run(pick(w, []time.Duration{0, w.between(0, 100*ms), w.between(sec, 1500*ms)}))
	}
	if w.mustSettle(15*sec, "restarting") && !w.runUntil(5*sec, w.lossless) {
		w.failf("a kill has lost counts")
	}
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
