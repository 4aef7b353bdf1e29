package node_test

import (
	"crypto/rand"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/testkit/limitertest"
	"github.com/ringfence-go/ringfence/internal/testkit/nodetest"
	"github.com/ringfence-go/ringfence/node"
	"github.com/ringfence-go/ringfence/ring"
)

func heapBytes() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestMemoryFollowsUseAndReturns(t *testing.T) {
	clock := limitertest.NewClock(limitertest.Start())
	n := nodetest.Start(t, node.Config{Rules: rule("1000000/min"), Clock: clock})
	before := heapBytes()
	for i := range 10_000 {
		spend(t, n, fmt.Sprint(i), 1)
	}
	grown := heapBytes() - before
	assert.Less(t, grown, int64(10<<20))
	clock.Advance(time.Minute)
	require.Eventually(t, func() bool { return n.Status().MemoryBytes == 0 }, nodetest.Patience, 10*time.Millisecond)
	assert.Less(t, heapBytes()-before, grown/4)
}

func TestMemoryCapRefusesNewKeysAndDropsNone(t *testing.T) {
	clock := limitertest.NewClock(limitertest.Start())
	n := nodetest.Start(t, node.Config{Rules: rule("2/min"), Clock: clock, MaxMemory: 3 << 20})
	held := 0
	for held < 1e6 && spend(t, n, fmt.Sprint(held), 1).Allowed {
		held++
	}
	for i := range 20_000 {
		d := spend(t, n, fmt.Sprint("flood", i), 1)
		require.True(t, d.Degraded && !d.Allowed)
	}
	assert.InDelta(t, 2<<20, n.Status().MemoryBytes, 1<<16)
	for i := range held {
		require.Equal(t, ringfence.Decision{Allowed: true, Limit: 2, Window: time.Minute, ResetAfter: time.Minute}, spend(t, n, fmt.Sprint(i), 1))
	}
	clock.Advance(time.Minute)
	require.Eventually(t, func() bool { return spend(t, n, "new", 1).Allowed }, nodetest.Patience, 10*time.Millisecond)
}

func flood(t *testing.T, n *node.Node, rule string, keys int) (admitted int) {
	for batch := range keys / ringfence.MaxBatch {
		reqs := make([]ringfence.Request, ringfence.MaxBatch)
		for i := range reqs {
			reqs[i] = ringfence.Request{Rule: rule, Key: fmt.Sprintf("%s%0300d", rand.Text(), batch*len(reqs)+i)}
		}
		outcomes, err := n.AllowEach(t.Context(), reqs...)
		require.NoError(t, err)
		for _, o := range outcomes {
			if require.NoError(t, o.Err); !o.Degraded {
				admitted++
			} else {
				require.Equal(t, ringfence.CauseMemory, o.Cause)
			}
		}
	}
	return admitted
}

func dailyRules(shadow bool) []ringfence.Rule {
	limits := limitertest.Limits("5/day")
	return []ringfence.Rule{{Name: "r", Limits: limits}, {Name: "flood", Limits: limits, Shadow: shadow}, {Name: "second", Limits: limits}}
}

func TestFloodedRuleGivesWayAndCanBeDropped(t *testing.T) {
	t.Parallel()
	const most = 12 << 20
	nodes := nodetest.Cluster(t, 3, node.Config{Rules: dailyRules(false), MaxMemory: most, DataDir: t.TempDir()})
	spend(t, nodes[0], "k", 5)
	assert.Less(t, flood(t, nodes[0], "flood", 40_000), 30_000)
	assert.Less(t, flood(t, nodes[0], "second", 20_000), 15_000)
	assert.Equal(t, 500, flood(t, nodes[1], "r", 500))
	for _, n := range nodes {
		s := n.Status()
		assert.True(t, s.MemoryByRule[0].Rule == "flood" && s.MemoryByRule[0].Full && !s.MemoryByRule[2].Full, "%+v", s.MemoryByRule)
		self := s.Members[slices.IndexFunc(s.Members, func(m node.Member) bool { return m.Name == s.Name })]
		assert.Less(t, s.MemoryBytes, int64(most*(self.Owns+self.BacksUp)/(2*ring.Partitions/3)))
	}

	require.NoError(t, nodes[2].DropCounts(t.Context(), "flood"))
	for _, n := range nodes {
		require.Eventually(t, func() bool { return len(n.Status().MemoryByRule) == 2 }, nodetest.Patience, 10*time.Millisecond)
	}
	assert.Equal(t, 1000, flood(t, nodes[0], "flood", 1000))
	d := spend(t, nodes[1], "k", 1)
	assert.True(t, !d.Allowed && !d.Degraded, "other rules keep their counts")
}

func TestShadowRuleCausesNoDenial(t *testing.T) {
	alone := flood(t, nodetest.Start(t, node.Config{Rules: dailyRules(true), MaxMemory: 12 << 20}), "r", 30_000)
	n := nodetest.Start(t, node.Config{Rules: dailyRules(true), MaxMemory: 12 << 20})
	assert.Less(t, flood(t, n, "flood", 30_000), 30_000)
	nearlyAll := alone * 9 / 1000 * 100
	assert.Equal(t, nearlyAll, flood(t, n, "r", nearlyAll))
	require.Eventually(t, func() bool { return len(n.Status().MemoryByRule) == 1 }, nodetest.Patience, 10*time.Millisecond)
}

func TestNewKeysAreTakenWhileANodeIsAway(t *testing.T) {
	t.Parallel()
	const most = 12 << 20
	nodes := nodetest.Cluster(t, 3, node.Config{Rules: dailyRules(false), MaxMemory: most})
	for nodes[0].Status().MemoryBytes+nodes[1].Status().MemoryBytes+nodes[2].Status().MemoryBytes < 3*most/2 {
		require.Equal(t, 500, flood(t, nodes[0], "r", 500))
	}
	require.NoError(t, nodes[2].Close())
	nodetest.Settle(t, nodes[:2]...)
	assert.Greater(t, nodes[0].Status().MemoryBytes, int64(most*2/3))
	assert.Equal(t, 1000, flood(t, nodes[0], "r", 1000))
}

func TestMadeUpRuleNamesDoNotHarmADeclaredRule(t *testing.T) {
	n := nodetest.Start(t, node.Config{Rules: dailyRules(false), MaxMemory: 6 << 20})
	for i := range 50_000 {
		_, err := n.Allow(t.Context(), ringfence.Request{Rule: fmt.Sprint("made-up", i), Key: "k", Limits: limitertest.Limits("1/day")})
		require.NoError(t, err)
	}
	assert.Less(t, len(n.Status().MemoryByRule), 300)
	assert.Equal(t, 500, flood(t, n, "r", 500))
}
