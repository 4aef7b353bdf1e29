package limitertest

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
)

// RunTurns holds a system that runs on real time to first come, first served.
func RunTurns(t *testing.T, system System) {
	for _, limit := range []ringfence.Limit{{Count: 5, Window: time.Hour}, {Count: 1, Window: time.Hour, Burst: 5}, {Count: 5, Window: time.Hour, InFlight: true}} {
		t.Run(limit.String(), func(t *testing.T) { turns(t, system.Limiters, limit) })
	}
}

// turns lines up waiters of several costs, and makes room for one at a time.
func turns(t *testing.T, limiters []ringfence.Limiter, limit ringfence.Limit) {
	ctx, cancel := context.WithCancel(t.Context())
	defer time.AfterFunc(time.Minute, cancel).Stop()
	var waiters sync.WaitGroup
	defer waiters.Wait()
	defer cancel()
	costing := func(cost int64) ringfence.Request {
		return ringfence.Request{Key: limit.String(), Cost: cost, Limits: []ringfence.Limit{limit}, Reserve: true}
	}
	free := func(d ringfence.Decision) {
		req, call := costing(0), limiters[0].Settle
		if req.Receipt, req.Lease = d.Receipt, d.Lease; limit.InFlight {
			call = limiters[0].Release
		}
		_, err := call(ctx, req)
		require.NoError(t, err)
	}
	last, err := limiters[0].Allow(ctx, costing(5))
	require.NoError(t, err)

	type passage struct {
		waiter int
		ringfence.Decision
	}
	// No two neighbours fit together, and each cheap one would fit beside the one before that.
	costs, passed := []int64{3, 5, 1, 5, 2, 4, 2}, make(chan passage, 7)
	for i, cost := range costs {
		waiters.Go(func() {
			d, _ := limiters[i%len(limiters)].Wait(ctx, costing(cost))
			passed <- passage{i, d}
		})
		awaitLine(t, limiters[i%len(limiters)], costing(1), costs[:i+1])
	}
	for i := range costs {
		free(last)
		p := <-passed
		require.True(t, p.Allowed)
		require.Equal(t, i, p.waiter)
		last = p.Decision
	}
}

// awaitLine waits until the key's owner tells a newcomer of the costs ahead of it. The key is
// full, and has a capacity of 5.
func awaitLine(t *testing.T, l ringfence.Limiter, req ringfence.Request, ahead []int64) {
	var total int64
	for _, cost := range ahead {
		total += cost
	}
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		// The newcomer's cost brings the line to just over a whole number of windows.
		req.Cost = 5 - (total+4)%5
		windows := time.Duration((total + req.Cost + 4) / 5)
		if req.Limits[0].Burst > 0 {
			windows = time.Duration(total + req.Cost)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		d, _ := l.Wait(ctx, req)
		assert.Greater(c, d.RetryAfter, windows*time.Hour-time.Minute)
	}, time.Minute, time.Millisecond)
}
