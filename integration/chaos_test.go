//go:build unix

package integration

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/testkit/chaos"
	"github.com/ringfence-go/ringfence/internal/testkit/limitertest"
	"github.com/ringfence-go/ringfence/internal/testkit/nodetest"
	"github.com/ringfence-go/ringfence/node"
)

func play(t *testing.T, s chaos.Scenario) {
	result, err := s.Run(t.Context(), limiterd)
	require.NoError(t, err)
	assert.Positive(t, result.All.Admitted)
	assert.Positive(t, result.All.Denied)
}

func TestChaos(t *testing.T) {
	for _, s := range chaos.ProcessScenarios() {
		t.Run(s.Name, func(t *testing.T) {
			t.Parallel()
			play(t, s)
		})
	}
}

// Every key has a holder that takes connections and never answers.
func TestSilentOwnerAndShortDeadline(t *testing.T) {
	f := newFleet(t, "rules: []")
	silent := startCluster(t, f, 1)[0]
	n := nodetest.Cluster(t, 1, node.Config{Join: f.Seeds, Secret: f.Secret})[0]
	require.NoError(t, silent.Freeze())
	defer func() { assert.NoError(t, silent.Wake()) }()

	goroutines, inTime, degraded := runtime.NumGoroutine(), 0, 0
	for i := range 40 {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		d, err := n.Allow(ctx, ringfence.Request{Key: fmt.Sprint(i), Limits: limitertest.Limits("10/s")})
		if d.Degraded && ctx.Err() == nil {
			inTime++
		}
		cancel()
		// A call that this test was too slow to make is no call.
		if err == nil && assert.True(t, d.Allowed) && d.Degraded {
			degraded++
		}
	}
	assert.Greater(t, degraded, 30)
	assert.Positive(t, inTime)
	assert.Less(t, runtime.NumGoroutine(), goroutines+20)
}
