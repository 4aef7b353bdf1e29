package sim

import (
	"slices"
	"testing"

	"github.com/ringfence-go/ringfence/internal/cluster"
	"github.com/ringfence-go/ringfence/internal/protocol"
)

// smallWorld is the same every time, so that what one run sent fits the next.
func smallWorld() *world {
	w := newWorld(2, 2)
	w.load.wild = true
	w.found(2, 0)
	w.startLoad()
	w.startFreeing()
	w.run(100 * ms)
	return w
}

// No bytes from a peer may make a node panic, then or later.
func FuzzPeerMessage(f *testing.F) {
	w, perKind := smallWorld(), map[byte]int{}
	w.network.tap = func(_, _ *node, message []byte) {
		if perKind[message[0]]++; perKind[message[0]] <= 4 {
			f.Add(slices.Clone(message))
		}
	}
	w.run(200 * ms)
	w.join()
	w.run(sec)
	w.nodes[2].leave()
	w.run(sec)
	f.Fuzz(func(_ *testing.T, message []byte) {
		w := smallWorld()
		for i, n := range w.nodes {
			_ = n.core.Receive(n.now(), w.nodes[1-i].ID, message)
		}
		w.run(300 * ms)
	})
}

func FuzzJournalRecord(f *testing.F) {
	for _, r := range smallWorld().nodes[0].disk.records {
		f.Add(r.data, false)
	}
	f.Fuzz(func(_ *testing.T, data []byte, partial bool) {
		w := smallWorld()
		old := w.nodes[0]
		old.crash(false)
		for _, version := range []int{1, 3} {
			var state protocol.Saved
			probe := protocol.New(protocol.Config{Config: cluster.Config{Partitions: w.partitions}}, old)
			if probe.Restore(old.now(), version, 0, data, &state) != nil {
				continue
			} else if version == 1 {
				probe.Begin(old.now(), &state)
				continue
			}
			old.disk.records, old.disk.partial = append(old.disk.records, record{w.now, data}), partial
			w.start(old.Name, old.Addr)
			w.run(2 * sec)
		}
	})
}
