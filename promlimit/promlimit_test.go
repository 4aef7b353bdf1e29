package promlimit_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/internal/testkit/limitertest"
	"github.com/ringfence-go/ringfence/internal/testkit/nodetest"
	"github.com/ringfence-go/ringfence/node"
	"github.com/ringfence-go/ringfence/promlimit"
)

func Example() {
	n, _ := node.Start(context.Background(), node.Config{})
	defer n.Close()
	limiter, latency := promlimit.Timed(n)
	registry := prometheus.NewRegistry()
	registry.MustRegister(promlimit.NewCollector(n), latency)

	d, _ := limiter.Allow(context.Background(), ringfence.Request{Key: "acme", Limits: []ringfence.Limit{{Count: 5, Window: time.Second}}})
	fmt.Println(d.Allowed)
	// Output: true
}

func TestTimedKeepsTheContract(t *testing.T) {
	limitertest.Run(t, func(t *testing.T, clock *limitertest.Clock) limitertest.System {
		s := nodetest.System(nodetest.Start(t, node.Config{Clock: clock}))
		s.Limiters[0], _ = promlimit.Timed(s.Limiters[0])
		return s
	})
}

func TestTimedSeesTheCallsOfAStream(t *testing.T) {
	limiter, latency := promlimit.Timed(nodetest.Start(t, node.Config{}))
	async, ok := limiter.(request.AsyncLimiter)
	require.True(t, ok)
	ended := make(chan error, 1)
	async.AllowFor(behalf.Call{}, ringfence.Request{Rule: "unknown", Key: "k"}, time.Time{}, func(_ ringfence.Decision, err error) { ended <- err })
	require.ErrorIs(t, <-ended, ringfence.ErrUnknownRule)
	assert.Equal(t, 1, testutil.CollectAndCount(latency, "ringfence_call_duration_seconds"))
}

// In a cluster, most of these denials are repeated at the caller.
func TestShadowDenialsAreCountedAcrossAReload(t *testing.T) {
	t.Parallel()
	rules := []ringfence.Rule{{Name: `tri"al`, Limits: limitertest.Limits("10/min"), Shadow: true}}
	n := nodetest.Cluster(t, 2, node.Config{Rules: rules})[0]
	for range 25 {
		d, err := n.Allow(t.Context(), ringfence.Request{Rule: `tri"al`, Key: "k"})
		require.NoError(t, err)
		require.True(t, d.Allowed)
	}
	require.NoError(t, n.SetRules(rules))
	require.NoError(t, testutil.CollectAndCompare(promlimit.NewCollector(n), strings.NewReader(`
		# HELP ringfence_decisions_total Decisions on calls made here. The rule is empty for undeclared ones.
		# TYPE ringfence_decisions_total counter
		ringfence_decisions_total{outcome="allowed",rule=""} 0
		ringfence_decisions_total{outcome="denied",rule=""} 0
		ringfence_decisions_total{outcome="would_deny",rule=""} 0
		ringfence_decisions_total{outcome="allowed",rule="tri\"al"} 10
		ringfence_decisions_total{outcome="denied",rule="tri\"al"} 0
		ringfence_decisions_total{outcome="would_deny",rule="tri\"al"} 15
		# HELP ringfence_members Live members of the cluster.
		# TYPE ringfence_members gauge
		ringfence_members 2
	`), "ringfence_decisions_total", "ringfence_members"))
}

func TestSeriesAreBounded(t *testing.T) {
	n := nodetest.Start(t, node.Config{})
	limiter, latency := promlimit.Timed(n)
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(promlimit.NewCollector(n), latency)
	seriesAfter := func(keys int) int {
		for i := range keys {
			name := fmt.Sprint(i)
			_, err := limiter.Allow(t.Context(), ringfence.Request{Rule: name, Key: name, Limits: []ringfence.Limit{{Count: int64(i + 1), Window: time.Minute}}})
			require.NoError(t, err)
		}
		series, err := testutil.GatherAndCount(registry)
		require.NoError(t, err)
		return series
	}
	assert.Equal(t, seriesAfter(1), seriesAfter(100_000))
	problems, err := testutil.GatherAndLint(registry)
	require.NoError(t, err)
	assert.Empty(t, problems)
}
