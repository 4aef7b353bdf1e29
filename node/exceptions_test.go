package node_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/internal/testkit/limitertest"
	"github.com/ringfence-go/ringfence/internal/testkit/nodetest"
	"github.com/ringfence-go/ringfence/node"
)

func TestExceptionsOutlastARestartAndAreLoggedWithoutTheKey(t *testing.T) {
	t.Parallel()
	var log bytes.Buffer
	cfg := node.Config{DataDir: t.TempDir(), Logger: slog.New(slog.NewTextHandler(&log, nil)), Rules: []ringfence.Rule{
		{Name: "global", Limits: limitertest.Limits("1/h")}, {Name: "local", Limits: limitertest.Limits("1/h"), Scope: ringfence.Local},
	}}
	n := nodetest.Start(t, cfg)
	for _, rule := range cfg.Rules {
		_, err := n.Override(t.Context(), ringfence.Request{Rule: rule.Name, Key: "secret-1", Limits: limitertest.Limits("3/h"), For: time.Hour})
		require.NoError(t, err)
		_, err = n.Block(t.Context(), ringfence.Request{Rule: rule.Name, Key: "secret-2", For: time.Hour})
		require.NoError(t, err)
	}
	require.NoError(t, n.Close())
	assert.Contains(t, log.String(), `msg="gave a key other limits" rule=global for=1h0m0s limits=[3/h]`)
	assert.Contains(t, log.String(), `msg="blocked a key" rule=local for=1h0m0s`)
	assert.NotContains(t, log.String(), "secret")

	cfg.Logger = nil
	n = nodetest.Start(t, cfg)
	for _, rule := range cfg.Rules {
		assert.Equal(t, 3, admittedOf(t, n, ringfence.Request{Rule: rule.Name, Key: "secret-1"}, 5))
		assert.Zero(t, admittedOf(t, n, ringfence.Request{Rule: rule.Name, Key: "secret-2"}, 1))
	}
	all, err := n.Exceptions(t.Context(), ringfence.Request{})
	require.NoError(t, err)
	assert.Len(t, all.List, 4)
}

func TestTooManyOverrides(t *testing.T) {
	t.Parallel()
	n, req := nodetest.Start(t, node.Config{}), ringfence.Request{Limits: limitertest.Limits("7/h"), For: time.Hour}
	var err error
	made := 0
	for ; err == nil && made < 2*ringfence.MaxOverrides; made++ {
		req.Key = fmt.Sprint(made)
		_, err = n.Override(t.Context(), req)
	}
	require.ErrorContains(t, err, "too many overrides")
	assert.Greater(t, made, ringfence.MaxOverrides)
	req.Limits = limitertest.Limits("1/h")
	assert.Equal(t, 1, admittedOf(t, n, req, 3), "the one that was refused changed nothing")

	req.Key = "0"
	_, err = n.Override(t.Context(), req)
	require.NoError(t, err, "one that is there can be replaced")
	all, err := n.Exceptions(t.Context(), ringfence.Request{})
	require.NoError(t, err)
	assert.True(t, all.More)
	assert.Len(t, all.List, ringfence.MaxListed)
}

func TestRepeatThroughANodeThatKnowsOtherLimits(t *testing.T) {
	t.Parallel()
	nodes := nodetest.Cluster(t, 3, node.Config{Rules: []ringfence.Rule{{Name: "r", Limits: limitertest.Limits("5/h")}}})
	wider := limitertest.Limits("100/h", "50/day")
	_, err := nodes[0].Override(t.Context(), ringfence.Request{Rule: "r", Key: "overridden", Limits: wider, For: time.Hour})
	require.NoError(t, err)
	for client, c := range []struct {
		first ringfence.Request
		limit int64
	}{{ringfence.Request{Rule: "r", Key: "overridden"}, 50}, {ringfence.Request{Rule: "r", Key: "rules differ", Limits: wider}, 5}} {
		origin := behalf.Origin{Client: uint64(client + 1), Stream: 1, ID: 128}
		_, err := nodes[0].Allow(behalf.With(t.Context(), &behalf.Call{Origin: origin}), c.first)
		require.NoError(t, err)
		origin.Stream, origin.Repeated = 2, true
		d, err := nodes[1].Allow(behalf.With(t.Context(), &behalf.Call{Origin: origin}), ringfence.Request{Rule: "r", Key: c.first.Key})
		require.NoError(t, err)
		assert.True(t, d.Allowed && !d.Degraded && d.Remaining <= d.Limit, d)
		assert.Equal(t, c.limit, d.Limit)
		u, err := nodes[0].Usage(t.Context(), c.first)
		require.NoError(t, err)
		assert.EqualValues(t, 1, u.Limits[0].Used)
	}
}
