package node_test

import (
	"crypto/rand"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence/internal/testkit/limitertest"
	"github.com/ringfence-go/ringfence/internal/testkit/nodetest"
	"github.com/ringfence-go/ringfence/node"
)

func holdersOf(s node.Status) (names []string) {
	for _, m := range s.Members {
		if m.Holder {
			names = append(names, m.Name)
		}
	}
	return names
}

func TestContractThroughCallers(t *testing.T) {
	t.Parallel()
	limitertest.Run(t, func(t *testing.T, clock *limitertest.Clock) limitertest.System {
		cfg := node.Config{Clock: clock, Secret: rand.Text()}
		holders := nodetest.Cluster(t, 2, cfg)
		cfg.CallOnly, cfg.Join = true, []string{holders[0].Addr()}
		callers := nodetest.Cluster(t, 3, cfg)
		return nodetest.System(callers...)
	})
}

func TestEveryMemberSeesTheWholeFleet(t *testing.T) {
	t.Parallel()
	nodes := nodetest.Cluster(t, 12, node.Config{Rules: rule("12/h"), Holders: 6})
	for _, n := range nodes {
		require.True(t, spend(t, n, "k", 1).Allowed)
	}
	for _, n := range nodes {
		assert.Len(t, holdersOf(n.Status()), 6)
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			var allowed int64
			for _, r := range n.Reports(t.Context()) {
				allowed += r.Stats.Rules[0].Allowed
			}
			assert.EqualValues(c, 12, allowed)
		}, nodetest.Patience, 10*time.Millisecond)
	}
}

func TestHoldersAreThoseWithADataFolder(t *testing.T) {
	t.Parallel()
	cfg := node.Config{Secret: rand.Text(), Holders: 3}
	nodes := nodetest.Cluster(t, 3, cfg)
	cfg.Bind, cfg.Join, cfg.DataDir = "127.0.0.1:0", []string{nodes[0].Addr()}, t.TempDir()
	withFolder := []string{nodetest.Start(t, cfg).Addr(), nodetest.Start(t, cfg).Addr()}
	require.EventuallyWithT(t, func(c *assert.CollectT) { assert.Subset(c, holdersOf(nodes[0].Status()), withFolder) }, nodetest.Patience, 10*time.Millisecond)
}
