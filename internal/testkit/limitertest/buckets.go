package limitertest

import (
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
)

func bucketCases() []contractCase {
	return []contractCase{
		{"token bucket", tokenBucket},
		{"uneven rate", unevenRate},
		{"new rate", newRate},
		{"settled tokens", settledTokens},
		{"tokens of all or none", tokensOfAllOrNone},
	}
}

// tokenBucket has the timeline and the answers of redis-cell's own test.
func tokenBucket(t *trial) {
	t.limit("1/s burst 5")
	_, err := t.limiter().Allow(t.Context(), request(6))
	require.ErrorIs(t, err, ringfence.ErrCostTooHigh)
	for _, c := range []struct{ atMS, cost, remaining, retry, reset int64 }{
		{0, 1, 4, 0, 1}, {0, 1, 3, 0, 2}, {0, 1, 2, 0, 3}, {0, 1, 1, 0, 4}, {0, 1, 0, 0, 5}, {0, 1, 0, 1, 5},
		{3000, 1, 2, 0, 3}, {3100, 1, 1, 0, 4}, {4000, 1, 1, 0, 4}, {8000, 1, 4, 0, 1},
		{9500, 1, 4, 0, 1}, {9500, ringfence.Free, 4, 0, 1}, {9500, 2, 2, 0, 3}, {9500, 5, 2, 3, 3},
	} {
		t.at(time.Duration(c.atMS) * time.Millisecond)
		d, seconds := t.spend(c.cost), func(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }
		assert.Equal(t, c.retry == 0, d.Allowed, c)
		assert.Equal(t, []int64{5, c.remaining, c.retry, c.reset}, []int64{d.Limit, d.Remaining, seconds(d.RetryAfter), seconds(d.ResetAfter)}, c)
	}
}

func unevenRate(t *trial) {
	t.limit("7/s burst 1000000")
	t.spend(1_000_000)
	assert.Equal(t, 142858*time.Microsecond, t.spend(1).RetryAfter)
	for hour := range time.Duration(24) {
		t.at((hour + 1) * time.Hour)
		require.Zero(t, t.spend(7*3600).Remaining)
		require.False(t, t.spend(1).Allowed)
	}
}

func newRate(t *trial) {
	t.limit("1/min burst 10")
	t.spend(8)
	t.limit("1/s burst 20")
	assert.EqualValues(t, 11, t.spend(1).Remaining)
	t.at(4 * time.Second)
	assert.EqualValues(t, 15, t.left(request(1)))
}

func settledTokens(t *trial) {
	t.limit("1/s burst 100")
	assert.EqualValues(t, 80, t.settle(t.allow(reserving(60)), 20).Remaining)
	t.at(time.Minute)
	early := t.allow(reserving(60))
	t.at(110 * time.Second)
	t.spend(90)
	assert.EqualValues(t, 10, t.settle(early, 0).Remaining, "had it cost nothing, the bucket would only have been full")

	t.at(time.Hour)
	first := t.allow(reserving(40))
	t.at(time.Hour + 300*time.Millisecond)
	second := t.allow(reserving(40))
	assert.Equal(t, 40*time.Second, t.settle(first, 0).ResetAfter)
	assert.EqualValues(t, 100, t.settle(second, 0).Remaining)
}

// The bucket is the scarcer, so it is charged first and callers roll it back.
func tokensOfAllOrNone(t *trial) {
	t.limit("1/s burst 60")
	assert.EqualValues(t, 3, t.race(30, request(1), ringfence.Request{Key: "heavy", Cost: 100, Limits: Limits("300/min")}))
	assert.EqualValues(t, 57, t.left(request(1)))
}
