package sim

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/cluster"
	"github.com/ringfence-go/ringfence/window"
)

// worldWithDisks returns its nodes oldest first.
func worldWithDisks(t *testing.T, size int) (w *world, nodes []*node) {
	w = newWorld(2, 31)
	w.load.wild = true
	require.True(t, w.disks && w.found(size, 0))
	for _, m := range w.nodes[0].core.Epoch().Roster {
		nodes = append(nodes, w.byID[m.ID])
	}
	return w, nodes
}

func (n *node) stop() {
	n.leave()
	n.world.runUntil(16*sec, func() bool { return n.dead })
}

// The younger node's snapshot is whole, but knows nothing of what the older admitted
// without it.
func TestDamageThatMayHideAnEpochIsMarked(t *testing.T) {
	w, nodes := worldWithDisks(t, 2)
	older, younger, r := nodes[0], nodes[1], hourly(10, ringfence.Deny)
	w.split(nodes[:1], nodes[1:])
	w.run(3 * sec)
	younger.stop()
	w.heal()
	admitted, _ := older.burst(r, "k", 20, 1)
	require.Equal(t, 10, admitted)
	older.stop()
	older.disk.damageFrom(0)

	w.start(older.Name, older.Addr)
	n := w.start(younger.Name, younger.Addr)
	require.True(t, w.mustSettle(15*sec, "restarting"))
	admitted, report := n.burst(r, "k", 20, 1)
	assert.Zero(t, admitted)
	assert.Equal(t, 20, report.Degraded)

	require.NoError(t, n.operate(func(s *cluster.State, now window.Micros) error { return s.AcceptLosses(now) }))
	w.run(3 * sec)
	_, report = n.burst(r, "k", 1, 1)
	assert.Zero(t, report.Degraded)
}

func TestDamageAtOneOfThreeLosesNothing(t *testing.T) {
	w, nodes := worldWithDisks(t, 3)
	r := hourly(1, ringfence.Deny)
	for key := range 100 {
		nodes[0].burst(r, fmt.Sprint(key), 1, 1)
	}
	for _, n := range nodes {
		n.halt()
	}
	nodes[0].disk.damageFrom(0)
	for i, n := range nodes {
		nodes[i] = w.start(n.Name, n.Addr)
	}
	require.True(t, w.mustSettle(15*sec, "restarting"))
	for key := range 100 {
		admitted, report := nodes[0].burst(r, fmt.Sprint(key), 1, 1)
		require.Zero(t, admitted+report.Degraded)
	}
}

func TestStatusShowsWhoIsBackAfterAFullStop(t *testing.T) {
	w, nodes := worldWithDisks(t, 4)
	w.run(3 * sec)
	for _, n := range nodes {
		n.halt()
	}
	first, second := w.start(nodes[0].Name, nodes[0].Addr), w.start(nodes[1].Name, nodes[1].Addr)
	w.run(5 * sec)
	s := first.core.Status()
	assert.Equal(t, []cluster.Member{first.Member, second.Member}, s.Live)
	assert.Equal(t, []cluster.Member{nodes[2].Member, nodes[3].Member}, s.Absent)
	assert.Contains(t, s.Waiting, "waiting for "+nodes[2].Name+", "+nodes[3].Name+" (")
}
