package sim

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/cluster"
	"github.com/ringfence-go/ringfence/internal/peer"
)

// checkZones wants a partition's two copies apart in every epoch that has two zones.
func (w *world) checkZones(e *cluster.Epoch) {
	zoneOf := func(id peer.ID) string { return w.byID[id].Zone }
	if len(w.zones) == 0 || !slices.ContainsFunc(e.Roster, func(m cluster.Member) bool { return zoneOf(m.ID) != zoneOf(e.Roster[0].ID) }) {
		return
	}
	for p := range e.Terms {
		if t := e.Term(p); zoneOf(t.Owner) == zoneOf(t.Backup) {
			w.failf("in epoch %d, both copies of partition %d are in %s", e.Number, p, zoneOf(t.Owner))
		}
	}
}

func zonesOf(nodes []*node) (zones []string) {
	for _, n := range nodes {
		zones = append(zones, n.Zone)
	}
	slices.Sort(zones)
	return slices.Compact(zones)
}

// loseZone kills or cuts off the first node's zone, which must count as a single fault.
func (w *world) loseZone(nodes []*node) {
	inZone := func(n *node) bool { return n.Zone == nodes[0].Zone }
	others := slices.DeleteFunc(slices.Clone(nodes), inZone)
	zone := slices.DeleteFunc(slices.Clone(nodes), func(n *node) bool { return !inZone(n) })
	kind := w.random.IntN(3)
	if w.load.patience = 2500 * ms; kind == 0 {
		for _, n := range zone {
			n.trouble()
		}
		w.split(zone, others)
		length := w.between(100*ms, 9*sec)
		w.network.longestCut = max(w.network.longestCut, length)
		w.run(length)
		w.heal()
		return
	} else if kind == 1 {
		w.load.patience = sec
	}
	for _, n := range zone {
		n.crash(kind == 2)
	}
	w.run(w.between(0, 4*sec))
	for _, n := range zone {
		w.start(n.Name, n.Addr).trouble()
	}
}

func TestLargestZoneCannotGoOnByItself(t *testing.T) {
	w, r := newWorld(1, 31), hourly(10, ringfence.Deny)
	w.load.wild, w.zones = true, map[string]string{"h1": "a", "h2": "a", "h3": "a", "h4": "b", "h5": "c", "h6": "a", "h7": "a"}
	require.True(t, w.found(5, 0))
	small := []*node{w.at("h4"), w.at("h5")}
	large := []*node{w.at("h1"), w.at("h2"), w.at("h3"), w.join(), w.join()}
	w.split(large, small)
	w.run(20 * sec)
	admitted, report := small[0].burst(r, "k", 20, 1)
	assert.Equal(t, []int{10, 0}, []int{admitted, report.Degraded})
	admitted, report = large[0].burst(r, "other", 20, 1)
	assert.Equal(t, []int{0, 20}, []int{admitted, report.Degraded})
}

func TestNewcomerFromAThirdZoneGivesAMinorityNoWeight(t *testing.T) {
	w := newWorld(1, 31)
	w.load.wild, w.zones = true, map[string]string{"h1": "a", "h2": "a", "h3": "a", "h4": "b", "h5": "c"}
	require.True(t, w.found(4, 0))
	w.split([]*node{w.at("h1"), w.at("h2"), w.at("h3")}, []*node{w.at("h4"), w.join()})
	w.run(20 * sec)
	assert.Zero(t, w.at("h4").core.Epoch().Lineage.Forks)
}
