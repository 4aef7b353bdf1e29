package cluster_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence/internal/cluster"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/window"
)

// A group is some states on a network without delay, whose partitions are always complete.
type group struct {
	*testing.T
	now    window.Micros
	states []*cluster.State
	cutOff []int
	behind []int // their partitions have not seen the epoch
}

func member(i int) cluster.Member {
	return cluster.Member{ID: peer.ID(i + 1), Name: fmt.Sprint("n", i), Addr: fmt.Sprint("host", i)}
}

func found(t *testing.T, size int) *group {
	g, view := &group{T: t, now: window.Second}, cluster.View{SeedsTried: true}
	for i := range size {
		view.Seeds = append(view.Seeds, member(i))
	}
	for i := range size {
		g.states = append(g.states, cluster.New(g.now, cluster.Config{Self: member(i), Partitions: 7, Timeout: window.Second}, cluster.Past{}))
		g.states[i].SetView(g.now, view)
	}
	g.run(2 * window.Second)
	return g
}

func (g *group) run(span window.Micros) {
	for end := g.now + span; g.now < end; g.now += peer.TickEvery {
		for i, s := range g.states {
			if s.Tick(g.now); !slices.Contains(g.behind, i) {
				s.SetHoldings(g.now, cluster.Holdings{Epoch: s.Status().Epoch})
			}
		}
		for g.deliver() {
			continue
		}
	}
}

func (g *group) deliver() (delivered bool) {
	for from, s := range g.states {
		for _, e := range slices.Clone(s.TakeEffects()) {
			if to := int(e.To) - 1; e.Message != nil && slices.Contains(g.cutOff, from) == slices.Contains(g.cutOff, to) {
				delivered = true
				require.NoError(g, g.states[to].Receive(g.now, member(from).ID, peer.Kind(e.Message[0]), e.Message[1:]))
			}
		}
	}
	return delivered
}

func TestSeedsFoundOneCluster(t *testing.T) {
	g := found(t, 3)
	for _, s := range g.states {
		status := s.Status()
		assert.True(t, status.Ready && status.Settled)
		assert.Equal(t, g.states[0].Status().Epoch.Mark, status.Epoch.Mark)
		assert.Len(t, status.Live, 3)
	}
}

func TestMinorityLosesItsLeaseWithinOneOfTheNextEpoch(t *testing.T) {
	g := found(t, 3)
	g.cutOff = []int{2}
	for len(g.states[0].Status().Epoch.Roster) == 3 {
		require.Less(t, g.now, 10*window.Second)
		g.run(peer.TickEvery)
	}
	replacedAt := g.now
	g.run(cluster.LeaseLength)
	standing, leaseUntil := g.states[2].Standing()
	assert.LessOrEqual(t, leaseUntil, replacedAt+cluster.LeaseLength)
	assert.True(t, standing.CutOff)
	assert.EqualValues(t, 3, standing.Shares)
	assert.Contains(t, g.states[2].Status().Waiting, "no majority: waiting for n0, n1")
}

func TestNotSettledUntilThePartitionsHaveSeenTheEpoch(t *testing.T) {
	g := found(t, 3)
	g.behind = []int{1}
	g.states[2].Leave(g.now)
	g.run(window.Second)
	require.Len(t, g.states[0].Status().Epoch.Roster, 2)
	assert.False(t, g.states[0].Status().Settled)
	g.behind = nil
	g.run(window.Second)
	assert.True(t, g.states[0].Status().Settled)
	assert.True(t, g.states[2].Status().HandedOver)
}

func TestNodeOfAnotherVersionIsNamedAndNotToBeForgotten(t *testing.T) {
	g := found(t, 3)
	g.cutOff = []int{0}
	s := g.states[0]
	s.Incompatible(g.now, member(1).ID, 1)
	g.run(3 * window.Second)
	assert.Contains(t, s.Status().Waiting, "host1 speaks peer protocol version 1")
	assert.NotContains(t, s.Status().Waiting, "forget")
	assert.ErrorContains(t, s.Forget(g.now, "n1"), "version 1")

	s.Refused(g.now, member(1).ID)
	assert.NoError(t, s.Forget(g.now, "n1"))
}

func TestEpochSurvivesEncodingAndABrokenOneIsRefused(t *testing.T) {
	epoch := found(t, 3).states[0].Status().Epoch
	decoded, err := cluster.EpochOf(epoch.Proto(), 7)
	require.NoError(t, err)
	assert.Equal(t, epoch, decoded)

	broken := epoch.Proto()
	broken.Partitions[3].Owner[0] = 99
	_, err = cluster.EpochOf(broken, 7)
	assert.Error(t, err)
}
