package node_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/testkit/limitertest"
	"github.com/ringfence-go/ringfence/internal/testkit/nodetest"
	"github.com/ringfence-go/ringfence/node"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func rule(limit string) []ringfence.Rule {
	return []ringfence.Rule{{Name: "r", Limits: limitertest.Limits(limit)}}
}

func spend(t *testing.T, n *node.Node, key string, cost int64) ringfence.Decision {
	t.Helper()
	d, err := n.Allow(t.Context(), ringfence.Request{Rule: "r", Key: key, Cost: cost})
	require.NoError(t, err)
	return d
}

func TestContractOfOneNode(t *testing.T) {
	limitertest.Run(t, func(t *testing.T, clock *limitertest.Clock) limitertest.System {
		return nodetest.System(nodetest.Start(t, node.Config{Clock: clock}))
	})
}

func TestContractOfACluster(t *testing.T) {
	t.Parallel()
	limitertest.Run(t, func(t *testing.T, clock *limitertest.Clock) limitertest.System {
		return nodetest.System(nodetest.Cluster(t, 3, node.Config{Clock: clock})...)
	})
}

func TestZeroConfig(t *testing.T) {
	n, err := node.Start(t.Context(), node.Config{})
	require.NoError(t, err)
	require.NoError(t, n.WaitReady(t.Context()))
	req := ringfence.Request{Rule: "r", Key: "k", Limits: limitertest.Limits("2/h")}
	d, err := n.Allow(t.Context(), req)
	require.NoError(t, err)
	assert.EqualValues(t, 1, d.Remaining)
	assert.Empty(t, n.Addr())

	require.NoError(t, n.Close())
	require.NoError(t, n.Close())
	_, err = n.Allow(t.Context(), req)
	require.ErrorIs(t, err, ringfence.ErrClosed)
	require.ErrorIs(t, n.WaitReady(t.Context()), ringfence.ErrClosed)
}

func TestBadConfigs(t *testing.T) {
	const secret = "0123456789abcdef"
	for cause, cfg := range map[string]node.Config{
		"secret is required, because 0.0.0.0:0": {Bind: "0.0.0.0:0"},
		"secret is required, because :0":        {Bind: ":0"},
		"secret is required, because 192.0.2.1": {Bind: "127.0.0.1:0", Advertise: "192.0.2.1"},
		"16 bytes or more":                      {Bind: "127.0.0.1:0", Secret: "short"},
		"not an IP and a port":                  {Bind: "localhost:7946"},
		"not an IP that peers can reach":        {Bind: "127.0.0.1:0", Advertise: "host", Secret: secret},
		"needs a bind address":                  {Join: []string{"127.0.0.1:1"}},
		"not a host or host:port":               {Bind: "127.0.0.1:0", Join: []string{"http://127.0.0.1:1"}},
		"needs seeds to join":                   {Bind: "127.0.0.1:0", CallOnly: true},
		"holders is 65":                         {Holders: 65},
		"cannot be printed":                     {Name: "a\nb"},
		"two rules are named":                   {Rules: append(rule("1/s"), rule("2/s")...)},
		"window 0s":                             {Rules: []ringfence.Rule{{Name: "r", Limits: []ringfence.Limit{{Count: 1}}}}},
	} {
		_, err := node.Start(t.Context(), cfg)
		assert.ErrorContains(t, err, cause)
	}
}

func TestWallClockStepsChangeNothing(t *testing.T) {
	clock := limitertest.NewClock(limitertest.Start())
	n := nodetest.Start(t, node.Config{Rules: rule("5/min"), Clock: clock})
	require.True(t, spend(t, n, "k", 5).Allowed)
	for _, step := range []time.Duration{-time.Hour, 2 * time.Hour} {
		clock.StepWall(step)
		assert.Equal(t, time.Minute, spend(t, n, "k", 1).RetryAfter)
	}
	clock.Advance(time.Minute)
	assert.True(t, spend(t, n, "k", 5).Allowed)
}
