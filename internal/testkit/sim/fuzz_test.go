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

func FuzzSnapshotFrame(f *testing.F) {
	saved := smallWorld().nodes[0]
	saved.save(true)
	for _, s := range saved.disk.frames {
		f.Add(s.frame, true)
	}
	f.Fuzz(func(_ *testing.T, frame []byte, final bool) {
		w := smallWorld()
		old := w.nodes[0]
		old.crash(false)
		var state protocol.Saved
		probe := protocol.New(protocol.Config{Config: cluster.Config{Partitions: w.partitions}}, old)
		if probe.Restore(old.now(), 1, 0, frame, &state) == nil {
			probe.Restore(old.now(), 2, 0, nil, &state) //nolint:errcheck // it only starts the conversion
		}
		if probe.Restore(old.now(), 2, 0, frame, &state) == nil {
			old.disk = disk{frames: []savedFrame{{w.now, frame}}, final: final}
			w.start(old.Name, old.Addr)
			w.run(2 * sec)
		}
	})
}
