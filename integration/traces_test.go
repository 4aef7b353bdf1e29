//go:build reference

package integration

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/testkit/limitertest"
	"github.com/ringfence-go/ringfence/internal/testkit/nodetest"
	"github.com/ringfence-go/ringfence/node"
)

// referenceFile locates third-party test data, which is not in this repository.
func referenceFile(t *testing.T, name string) string {
	dir := os.Getenv("RINGFENCE_TESTDATA")
	require.NotEmpty(t, dir, "RINGFENCE_TESTDATA must name the folder of reference data")
	return filepath.Join(dir, name)
}

type expectation struct {
	Allowed, Denied int
	DeniedLines     []int `json:"denied_lines"`
}

func webLogExpectations(t *testing.T) (byLimit map[string]expectation) {
	data, err := os.ReadFile(referenceFile(t, "traces/web.expected.json"))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &byLimit))
	require.Len(t, byLimit, 5)
	return byLimit
}

func checkWebLog(t *testing.T, start func(*limitertest.Clock) []ringfence.Limiter) {
	type hit struct {
		line   int
		client string
		at     time.Time
	}
	data, err := os.ReadFile(referenceFile(t, "traces/web.log"))
	require.NoError(t, err)
	var hits []hit
	for line := range strings.Lines(string(data)) {
		fields := strings.Fields(line)
		at, err := time.Parse("[2/Jan/2006:15:04:05-0700]", fields[3]+fields[4])
		client := fields[0]
		require.NoError(t, err)
		hits = append(hits, hit{len(hits) + 1, client, at})
	}
	slices.SortStableFunc(hits, func(a, b hit) int { return a.at.Compare(b.at) })

	clock := limitertest.NewClock(hits[0].at)
	limiters, expected, denied := start(clock), webLogExpectations(t), map[string][]int{}
	for i, h := range hits {
		clock.Set(h.at.Sub(hits[0].at))
		for limit := range expected {
			d, err := limiters[i%len(limiters)].Allow(t.Context(), ringfence.Request{Rule: limit, Key: h.client, Limits: limitertest.Limits(limit)})
			require.NoError(t, err)
			require.False(t, d.Degraded)
			if !d.Allowed {
				denied[limit] = append(denied[limit], h.line)
			}
		}
	}
	for limit, want := range expected {
		assert.Equal(t, want.DeniedLines, slices.Sorted(slices.Values(denied[limit])), limit)
	}
}

func TestWebLogOnACluster(t *testing.T) {
	checkWebLog(t, func(clock *limitertest.Clock) []ringfence.Limiter {
		return nodetest.System(nodetest.Cluster(t, 3, node.Config{Clock: clock})...).Limiters
	})
}
