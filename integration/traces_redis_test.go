//go:build reference && services

package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/testkit/limitertest"
	"github.com/ringfence-go/ringfence/internal/testkit/redistest"
	"github.com/ringfence-go/ringfence/redislimit"
)

func TestWebLogOnRedis(t *testing.T) {
	checkWebLog(t, func(clock *limitertest.Clock) []ringfence.Limiter {
		l, err := redislimit.New(redistest.Start(t).Client, redislimit.Config{Clock: clock})
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, l.Close()) })
		return []ringfence.Limiter{l}
	})
}

func TestWebLogReplayedOnBoth(t *testing.T) {
	redis := redistest.Start(t)
	for limit, want := range webLogExpectations(t) {
		r := replayed(t, "--limit", limit, "--redis", "redis://"+redis.Addr, referenceFile(t, "traces/web.log"))
		assert.Equal(t, want, expectation{r.Allowed, r.Denied, r.DeniedLines}, limit)
	}
	assert.Zero(t, redis.Client.DBSize(t.Context()).Val())
}
