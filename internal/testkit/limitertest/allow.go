package limitertest

import (
	"context"
	"fmt"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
)

func allowCases() []contractCase {
	return []contractCase{
		{"window edge", windowEdge},
		{"any way in", anyWayIn},
		{"same millisecond", sameMillisecond},
		{"knocking is free", knockingIsFree},
		{"short windows", shortWindows},
		{"long windows", longWindows},
		{"names do not collide", namesDoNotCollide},
		{"burst and quota", burstAndQuota},
		{"retry after", retryAfter},
		{"weighted cost", weightedCost},
		{"buckets", buckets},
		{"limit lowered", limitLowered},
		{"limit raised, then cut", limitRaisedThenCut},
		{"window changed", windowChanged},
		{"window changed back", windowChangedBack},
		{"rollback after the old window", rollbackAfterTheOldWindow},
		{"window added beside buckets", windowAddedBesideBuckets},
		{"overrides", overrides},
		{"limits in the request", limitsInRequest},
		{"shadow", shadow},
		{"bad input", badInput},
		{"concurrent callers", concurrentCallers},
	}
}

func windowEdge(t *trial) {
	t.limit("3/s")
	for i := range 100 {
		t.at(time.Duration(i) * 100 * time.Millisecond)
		assert.Equal(t, i%10 < 3, t.spend(1).Allowed, "call %d", i)
	}
}

func anyWayIn(t *trial) {
	t.limit("1/30s")
	assert.Equal(t, 1, t.passes(30, request(0)))
}

func sameMillisecond(t *trial) {
	t.limit("50/s")
	assert.Equal(t, 50, t.passes(60, request(1)))
}

func knockingIsFree(t *trial) {
	t.limit("2/10s")
	for second := range 10 {
		t.at(time.Duration(second) * time.Second)
		t.passes(3, request(1))
	}
	t.at(10 * time.Second)
	assert.Equal(t, 2, t.passes(3, request(1)))
}

func holdsForExactly(t *trial, limit ringfence.Limit) {
	req := ringfence.Request{Key: limit.String(), Cost: limit.Count, Limits: []ringfence.Limit{limit}}
	require.True(t, t.allow(req).Allowed)
	t.clock.Advance(limit.Window - time.Microsecond)
	assert.Equal(t, time.Microsecond, t.allow(req).RetryAfter, limit)
	t.clock.Advance(time.Microsecond)
	assert.True(t, t.allow(req).Allowed, limit)
}

func shortWindows(t *trial) {
	for _, l := range Limits("1/ms", "5/500ms", "2/1.5s") {
		holdsForExactly(t, l)
	}
}

func longWindows(t *trial) {
	t.limit("50000000/30d")
	require.True(t, t.spend(50_000_000).Allowed)
	t.at(25 * day)
	assert.Equal(t, 5*day, t.spend(1).RetryAfter)
	t.at(30 * day)
	assert.True(t, t.spend(50_000_000).Allowed)
	holdsForExactly(t, ringfence.Limit{Count: ringfence.MaxCount, Window: ringfence.MaxWindow})
}

func namesDoNotCollide(t *trial) {
	for _, glue := range []string{"_", ":", "", "}{", " "} {
		t.rules(ringfence.Rule{Name: "a" + glue + "b", Limits: Limits("1/min")}, ringfence.Rule{Name: "a", Limits: Limits("1/min")})
		assert.Equal(t, 1, t.passes(2, ringfence.Request{Rule: "a" + glue + "b", Key: "c"}))
		assert.Equal(t, 1, t.passes(2, ringfence.Request{Rule: "a", Key: "b" + glue + "c"}))
	}
	for _, key := range []string{"\x00", "\xff", "\xfe", "é", "K", "k", "<b>", strings.Repeat("k", ringfence.MaxKeyBytes)} {
		assert.Equal(t, 1, t.passes(2, ringfence.Request{Rule: "a", Key: key}), "%q", key)
	}
}

func burstAndQuota(t *trial) {
	t.limit("1/s", "10/min")
	for i := range 150 {
		t.at(time.Duration(i) * 100 * time.Millisecond)
		assert.Equal(t, i%10 == 0 && i < 100, t.spend(1).Allowed, "call %d", i)
	}
	assert.Equal(t, ringfence.Decision{Limit: 10, Window: time.Minute, RetryAfter: 45100 * time.Millisecond, ResetAfter: 54100 * time.Millisecond}, t.spend(1))
}

func retryAfter(t *trial) {
	t.limit("10/min")
	for i := range int64(10) {
		t.at(time.Duration(2*i) * time.Second)
		assert.Equal(t, ringfence.Decision{Allowed: true, Limit: 10, Window: time.Minute, Remaining: 9 - i, ResetAfter: time.Minute}, t.spend(1))
	}
	t.at(20 * time.Second)
	assert.Equal(t, ringfence.Decision{Limit: 10, Window: time.Minute, RetryAfter: 40 * time.Second, ResetAfter: 58 * time.Second}, t.spend(1))
	assert.Equal(t, 44*time.Second, t.spend(3).RetryAfter)
	assert.Equal(t, 58*time.Second, t.spend(10).RetryAfter)
	t.at(59999 * time.Millisecond)
	assert.False(t, t.spend(1).Allowed)
	t.at(time.Minute)
	assert.True(t, t.spend(1).Allowed)
}

func weightedCost(t *trial) {
	t.limit("10/min")
	assert.EqualValues(t, 3, t.spend(7).Remaining)
	assert.Equal(t, ringfence.Decision{Limit: 10, Window: time.Minute, Remaining: 3, RetryAfter: time.Minute, ResetAfter: time.Minute}, t.spend(4))
	assert.True(t, t.spend(3).Allowed)
}

func buckets(t *trial) {
	t.rules(ringfence.Rule{Name: "r", Limits: []ringfence.Limit{{Count: 2, Window: time.Minute, Buckets: 6}}})
	t.at(9 * time.Second)
	assert.Equal(t, 61*time.Second, t.spend(2).ResetAfter)
	t.at(68 * time.Second)
	assert.Equal(t, 2*time.Second, t.spend(1).RetryAfter, "part of the oldest bucket is still inside the window")
	t.at(70 * time.Second)
	assert.True(t, t.spend(2).Allowed)
}

func limitLowered(t *trial) {
	t.limit("100/min")
	t.spend(1)
	t.limit("10/min")
	assert.Equal(t, ringfence.Decision{Allowed: true, Limit: 10, Window: time.Minute, Remaining: 8, ResetAfter: time.Minute}, t.spend(1))
}

func limitRaisedThenCut(t *trial) {
	t.limit("5/min")
	assert.Equal(t, 5, t.passes(9, request(1)))
	t.limit("20/min")
	assert.EqualValues(t, 5, t.spend(10).Remaining)
	t.limit("3/min")
	assert.Equal(t, ringfence.Decision{Limit: 3, Window: time.Minute, RetryAfter: time.Minute, ResetAfter: time.Minute}, t.spend(1))
}

func windowChanged(t *trial) {
	t.limit("5/min")
	t.spend(3)
	t.at(30 * time.Second)
	t.spend(1)
	t.limit("2/10s", "5/h")
	assert.Equal(t, 1, t.passes(3, request(1)))
	t.at(10 * time.Minute)
	assert.Equal(t, 50*time.Minute, t.spend(1).RetryAfter)

	// A short window takes nothing from a bucket.
	limits := []ringfence.Limit{{Count: 1, Window: time.Second}, {Count: 100, Window: day, Buckets: 1}}
	for range 3 {
		t.clock.Advance(time.Second)
		assert.True(t, t.allow(ringfence.Request{Key: "other", Limits: limits}).Allowed)
	}
}

func windowChangedBack(t *trial) {
	hourly, longer := request(1), request(1)
	hourly.Limits, longer.Limits = Limits("10/h"), Limits("10/2h")
	assert.Equal(t, 1, t.passes(1, hourly))
	t.at(time.Minute)
	assert.Equal(t, 3, t.passes(3, longer))
	assert.Equal(t, 3, t.passes(3, hourly))
	assert.Equal(t, 3, t.passes(9, longer))
	assert.Equal(t, 0, t.passes(9, hourly))

	t.at(125 * time.Minute)
	assert.Equal(t, 6, t.passes(6, longer))
	assert.Equal(t, 4, t.passes(9, hourly))
}

func rollbackAfterTheOldWindow(t *trial) {
	t.limit("10/min")
	t.spend(1)
	t.at(59 * time.Second)
	t.limit("10/s")
	t.spend(1)
	t.at(61 * time.Second)
	assert.Equal(t, 10, t.passes(11, request(1)))
	t.at(63 * time.Second)
	t.limit("10/min")
	assert.Zero(t, t.passes(10, request(1)))
}

func windowAddedBesideBuckets(t *trial) {
	req := request(200)
	req.Limits = []ringfence.Limit{{Count: 100_000, Window: 30 * day, Buckets: 30}}
	for hour := range 10 {
		t.at(time.Duration(hour+1) * time.Hour)
		assert.True(t, t.allow(req).Allowed)
	}
	req.Cost, req.Limits = 600, append(req.Limits, Limits("1000/h")...)
	assert.Equal(t, 1, t.passes(2, req), "a day's bucket says nothing of the last hour")
	req.Limits = req.Limits[:1]
	assert.EqualValues(t, 100_000-2600, t.left(req))
}

func overrides(t *trial) {
	t.rules(ringfence.Rule{Name: "r", Limits: Limits("1/min"), Overrides: []ringfence.Override{
		{Key: "a*", Limits: Limits("2/min")}, {Key: "abc", Limits: Limits("4/min")},
		{Key: "ab*", Limits: Limits("3/min")}, {Key: "free-*", Unlimited: true},
	}})
	for key, want := range map[string]int{"z": 1, "a": 2, "ax": 2, "ab": 3, "abcd": 3, "abc": 4, "free-1": 6, "free": 1} {
		assert.Equal(t, want, t.passes(6, ringfence.Request{Rule: "r", Key: key}), key)
	}
	assert.EqualValues(t, ringfence.Unlimited, t.allow(ringfence.Request{Rule: "r", Key: "free-2"}).Remaining)
}

func limitsInRequest(t *trial) {
	t.limit("1/min")
	assert.Equal(t, 3, t.passes(5, ringfence.Request{Rule: "r", Key: "k", Limits: Limits("3/min")}))
	assert.False(t, t.spend(1).Allowed, "the log is the same")
	assert.Equal(t, 2, t.passes(5, ringfence.Request{Rule: "undeclared", Key: "k", Limits: Limits("2/min")}))

	var err error
	for minutes := 1; minutes <= 33 && err == nil; minutes++ {
		_, err = t.limiter().Allow(t.Context(), ringfence.Request{Key: "k", Limits: Limits(fmt.Sprintf("99/%dm", minutes))})
		assert.Equal(t, minutes == 33, err != nil, "window %d: %v", minutes, err)
	}
	assert.ErrorIs(t, err, ringfence.ErrInvalidRequest)
}

func shadow(t *trial) {
	t.rules(ringfence.Rule{Name: "r", Limits: Limits("10/min"), Shadow: true})
	for i := range 25 {
		d := t.spend(1)
		assert.True(t, d.Allowed)
		assert.Equal(t, i >= 10, d.WouldDeny)
		assert.Zero(t, d.RetryAfter)
	}
	assert.True(t, t.spend(11).WouldDeny, "a cost above the limit is no error")
	t.limit("10/min")
	assert.True(t, t.allow(ringfence.Request{Rule: "r", Key: "k", Shadow: true}).WouldDeny)
	assert.False(t, t.spend(1).Allowed)
}

func badInput(t *trial) {
	t.limit("3/2s")
	const secret = "sk-live-123"
	for _, c := range []struct {
		req  ringfence.Request
		want error
	}{
		{ringfence.Request{Rule: "nope", Key: secret}, ringfence.ErrUnknownRule},
		{ringfence.Request{Key: secret}, ringfence.ErrUnknownRule},
		{ringfence.Request{Rule: "r"}, ringfence.ErrInvalidRequest},
		{ringfence.Request{Rule: "r", Key: strings.Repeat(secret, 100)}, ringfence.ErrInvalidRequest},
		{ringfence.Request{Rule: "r\n", Key: "k", Limits: Limits("1/s")}, ringfence.ErrInvalidRequest},
		{ringfence.Request{Rule: "r", Key: "k", Limits: []ringfence.Limit{{Count: 1}}}, ringfence.ErrInvalidRequest},
		{ringfence.Request{Rule: "r", Key: "k", Limits: Limits("1/min", "2/60s")}, ringfence.ErrInvalidRequest},
		{request(-1), ringfence.ErrInvalidRequest},
		{request(4), ringfence.ErrInvalidRequest},
		{request(4), ringfence.ErrCostTooHigh},
		{request(math.MaxInt64), ringfence.ErrCostTooHigh},
	} {
		d, err := t.limiter().Allow(t.Context(), c.req)
		require.ErrorIs(t, err, c.want)
		assert.NotContains(t, err.Error(), secret)
		assert.Zero(t, d)
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := t.limiter().Allow(cancelled, request(1))
	require.ErrorIs(t, err, context.Canceled)
	assert.True(t, t.spend(3).Allowed, "nothing was charged")
}

func concurrentCallers(t *trial) {
	t.limit("100/min")
	var (
		callers  sync.WaitGroup
		admitted atomic.Int64
	)
	for range 30 {
		callers.Go(func() {
			for range 10 {
				if d, err := t.limiter().Allow(t.Context(), request(1)); assert.NoError(t, err) && d.Allowed {
					admitted.Add(1)
				}
			}
		})
	}
	callers.Wait()
	assert.EqualValues(t, 100, admitted.Load())
}
