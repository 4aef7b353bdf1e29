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

func TestKeyKnownToBeSpentIsNotAdmittedDegraded(t *testing.T) {
	w, r := settledWorld(t, 20), hourly(5, ringfence.Share)
	everywhere := func(key string) (admitted int) {
		for _, n := range w.nodes {
			more, _ := n.burst(r, key, 6, 1)
			admitted += more
		}
		return admitted
	}
	require.Equal(t, 5, everywhere("spent"))
	for i := range w.nodes {
		w.split(w.nodes[i:i+1], w.nodes[i+1:])
	}
	w.run(2 * sec)
	assert.Zero(t, everywhere("spent"))
	assert.Equal(t, 20, everywhere("other"))
}

func TestDropReachesANodeThatWasAway(t *testing.T) {
	w, nodes := worldWithDisks(t, 5)
	r, other := hourly(1, ringfence.Share), hourly(1, ringfence.Deny)
	everyKey := func(r *rule) (admitted int) {
		for i := range 100 {
			more, _ := nodes[4].burst(r, fmt.Sprint(i), 1, 1)
			admitted += more
		}
		return admitted
	}
	require.Equal(t, 200, everyKey(r)+everyKey(other))
	nodes[0].crash(false)
	nodes[1].crash(false)
	require.True(t, w.mustSettle(15*sec, "crashing"))
	require.NoError(t, nodes[3].operate(func(s *cluster.State, now window.Micros) error { _, err := s.Drop(now, r.name); return err }))
	w.run(sec)
	w.start(nodes[0].Name, nodes[0].Addr)
	w.start(nodes[1].Name, nodes[1].Addr)
	require.True(t, w.runUntil(15*sec, w.lossless))
	assert.Equal(t, []int{100, 0, 0}, []int{everyKey(r), everyKey(r), everyKey(other)})
}
