package limitertest

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
)

func receiptCases() []contractCase {
	return []contractCase{
		{"settle", settle},
		{"settling lets no more through", settlingIsExact},
		{"wrong receipts", wrongReceipts},
		{"receipts of all or none", receiptsOfAllOrNone},
		{"free calls", freeCalls},
		{"cancelled calls", cancelledCalls},
	}
}

func reserving(cost int64) ringfence.Request {
	req := request(cost)
	req.Reserve = true
	return req
}

func (t *trial) settle(d ringfence.Decision, cost int64) ringfence.Decision {
	t.Helper()
	req := request(cost)
	req.Receipt = d.Receipt
	return t.exact(t.limiter().Settle(t.Context(), req))
}

func settle(t *trial) {
	t.limit("1000/min", "5000 per calendar month")
	assert.Empty(t, t.spend(10).Receipt)
	lower, higher, nothing, never := t.allow(reserving(300)), t.allow(reserving(100)), t.allow(reserving(50)), t.allow(reserving(40))
	assert.Empty(t, t.allow(reserving(501)).Receipt)
	t.at(30 * time.Second)
	for range 2 {
		assert.EqualValues(t, 700, t.settle(lower, 100).Remaining)
	}
	assert.EqualValues(t, 750, t.settle(nothing, 0).Remaining)
	d := t.settle(higher, 2000)
	assert.Equal(t, ringfence.Decision{Limit: 1000, Window: time.Minute, RetryAfter: 30 * time.Second, ResetAfter: 30 * time.Second}, d)
	t.at(time.Minute)
	assert.EqualValues(t, 1000, t.left(request(1)), "a cost counts from its admission")
	t.limit("5000 per calendar month")
	assert.EqualValues(t, 5000-10-100-2000-40, t.left(request(1)))
	t.limit("1000/min")
	t.spend(500)
	assert.EqualValues(t, 500, t.settle(never, 1).Remaining, "it has expired")
}

func settlingIsExact(t *trial) {
	t.limit("10000/min")
	type call struct {
		ringfence.Decision
		second int
		cost   int64
	}
	var calls []call
	random := rand.New(rand.NewPCG(1, 1))
	for second := range 200 {
		t.at(time.Duration(second) * time.Second)
		var inWindow int64
		if d := t.allow(reserving(1000)); d.Allowed {
			calls = append(calls, call{d, second, 100 + random.Int64N(900)})
		}
		for _, c := range calls {
			if second-c.second == 5 {
				t.settle(c.Decision, c.cost)
			}
			if second-c.second < 60 {
				inWindow += c.cost
			}
		}
		require.LessOrEqual(t, inWindow, int64(10000))
		require.True(t, second < 50 || inWindow > 6000, "the quota is not used: %d", inWindow)
	}
}

func wrongReceipts(t *trial) {
	t.rules(ringfence.Rule{Name: "r", Limits: Limits("10/min", "5 in flight"), Overrides: []ringfence.Override{{Key: "vip", Unlimited: true}}})
	own, other := t.allow(reserving(3)), t.allow(ringfence.Request{Rule: "r", Key: "other", Reserve: true})
	vip := t.allow(ringfence.Request{Rule: "r", Key: "vip", Reserve: true})
	t.exact(t.limiter().Settle(t.Context(), ringfence.Request{Rule: "r", Key: "vip", Receipt: vip.Receipt}))
	for _, receipt := range []string{"", "!", "AAAAAAAA", own.Receipt[:len(own.Receipt)-2], own.Receipt + "AA", own.Lease, other.Receipt, vip.Receipt} {
		_, err := t.limiter().Settle(t.Context(), ringfence.Request{Rule: "r", Key: "k", Receipt: receipt})
		require.ErrorIs(t, err, ringfence.ErrInvalidRequest, receipt)
	}
	assert.EqualValues(t, 2, t.settle(own, 1).Remaining, "the slots are still held")
	t.limit("10/min")
	assert.EqualValues(t, 9, t.left(request(1)))
}

func receiptsOfAllOrNone(t *trial) {
	t.limit("100/min")
	calls := ringfence.Request{Key: "k", Limits: Limits("1/h")}
	ds := t.all(reserving(80), calls)
	assert.Empty(t, ds[1].Receipt)
	assert.EqualValues(t, 90, t.settle(ds[0], 10).Remaining)
	assert.Empty(t, t.all(reserving(80), calls)[0].Receipt)
	assert.EqualValues(t, 90, t.left(request(1)))
}

func freeCalls(t *trial) {
	t.limit("3/min")
	free := request(ringfence.Free)
	assert.Equal(t, 3, t.passes(3, request(1)))
	assert.True(t, t.allow(free).Allowed)
	t.exact(t.limiter().Refund(t.Context(), free))
	assert.Zero(t, t.left(request(1)))
	t.at(time.Minute)
	assert.EqualValues(t, 3, t.exact(t.limiter().Record(t.Context(), free)).Remaining)
	assert.EqualValues(t, 1, t.settle(t.allow(reserving(ringfence.Free)), 2).Remaining)
}

// cancelledCalls cancels at moments that are spread over a round trip.
func cancelledCalls(t *trial) {
	for _, limit := range []string{"1000 in flight", "1000/h", "1/h burst 1000", "1000 per calendar month"} {
		var (
			callers  sync.WaitGroup
			admitted atomic.Int64
		)
		req := ringfence.Request{Key: limit, Limits: Limits(limit)}
		for range 4 {
			callers.Go(func() {
				for i := range 50 {
					ctx, cancel := context.WithCancel(t.Context())
					timer := time.AfterFunc(time.Duration(i)*4*time.Microsecond, cancel)
					if d, err := t.limiter().Allow(ctx, req); err == nil && assert.True(t, d.Allowed) {
						admitted.Add(1)
					}
					timer.Stop()
					cancel()
				}
			})
		}
		callers.Wait()
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			d, err := t.limiter().Peek(t.Context(), req)
			require.NoError(c, err)
			assert.Equal(c, 1000-admitted.Load(), d.Remaining, limit)
		}, 30*time.Second, 5*time.Millisecond)
	}
}
