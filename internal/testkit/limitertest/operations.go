package limitertest

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
)

func operationCases() []contractCase {
	return []contractCase{
		{"peek", peek},
		{"refund", refund},
		{"reset", reset},
		{"reset of some limits", resetOfSomeLimits},
		{"cost known afterwards", record},
		{"one user cannot drain all", oneUserCannotDrainAll},
		{"two owners", twoOwners},
		{"bad batches", badBatches},
		{"independent batch", independentBatch},
		{"calls in flight", inFlight},
		{"slots of all or none", slotsOfAllOrNone},
		{"calendar", calendar},
		{"waiting", waiting},
		{"pause", pause},
		{"slot that is lost", lostSlot},
	}
}

func (t *trial) left(req ringfence.Request) int64 {
	t.Helper()
	return t.exact(t.limiter().Peek(t.Context(), req)).Remaining
}

func (t *trial) awaitPeeks(req ringfence.Request, allowed bool) {
	t.Helper()
	for _, l := range t.system.Limiters {
		require.Eventually(t, func() bool {
			peeked, err := l.Peek(t.Context(), req)
			return err == nil && peeked.Allowed == allowed
		}, time.Minute, time.Millisecond)
	}
}

// freed waits for what was freed to show everywhere, which may take 100 ms.
func (t *trial) freed(d ringfence.Decision, err error) ringfence.Decision {
	t.Helper()
	t.awaitPeeks(request(1), d.Allowed)
	return t.exact(d, err)
}

func peek(t *trial) {
	t.limit("10/min")
	assert.Equal(t, ringfence.Decision{Allowed: true, Limit: 10, Window: time.Minute, Remaining: 10}, t.exact(t.limiter().Peek(t.Context(), request(1))))
	t.spend(3)
	for range 100 {
		require.EqualValues(t, 7, t.left(request(1)))
	}
	assert.Equal(t, time.Minute, t.exact(t.limiter().Peek(t.Context(), request(8))).RetryAfter)
}

func refund(t *trial) {
	t.limit("10/min")
	assert.Equal(t, 10, t.passes(11, request(1)))
	assert.EqualValues(t, 1, t.freed(t.limiter().Refund(t.Context(), request(1))).Remaining)
	assert.Equal(t, 1, t.passes(3, request(1)))
	t.at(59 * time.Second)
	assert.EqualValues(t, 10, t.freed(t.limiter().Refund(t.Context(), request(50))).Remaining)
	t.at(time.Minute)
	assert.EqualValues(t, 10, t.left(request(1)))

	t.spend(2)
	t.at(90 * time.Second)
	t.spend(2)
	assert.Equal(t, time.Minute, t.freed(t.limiter().Refund(t.Context(), request(3))).ResetAfter, "the oldest go first")
}

func reset(t *trial) {
	t.limit("2/s", "3/h", "3 per calendar day")
	assert.Equal(t, 2, t.passes(3, request(1)))
	t.freed(t.limiter().Reset(t.Context(), request(0)))
	assert.Equal(t, 2, t.passes(3, request(1)))
	t.at(time.Second)
	assert.Equal(t, 1, t.passes(3, request(1)))
}

func resetOfSomeLimits(t *trial) {
	for i, quota := range []string{"70/30d", "70 per calendar month"} {
		both := ringfence.Request{Key: fmt.Sprint(i), Cost: 10, Limits: Limits("50/s", quota)}
		burst := ringfence.Request{Key: both.Key, Limits: both.Limits[:1]}
		assert.Equal(t, 5, t.passes(6, both))
		assert.EqualValues(t, 50, t.exact(t.limiter().Reset(t.Context(), burst)).Remaining)
		assert.Equal(t, 2, t.passes(6, both), quota)
		assert.EqualValues(t, 30, t.left(burst))
	}
}

func record(t *trial) {
	t.limit("1000/min")
	assert.Equal(t, ringfence.Decision{Limit: 1000, Window: time.Minute, RetryAfter: time.Minute, ResetAfter: time.Minute},
		t.exact(t.limiter().Record(t.Context(), request(1500))))
	t.at(59 * time.Second)
	assert.False(t, t.spend(1).Allowed)
	t.at(time.Minute)
	assert.True(t, t.spend(1000).Allowed)
}

func (t *trial) all(reqs ...ringfence.Request) ringfence.Decisions {
	ds, err := t.limiter().AllowAll(t.Context(), reqs...)
	assert.NoError(t, err)
	assert.Len(t, ds, len(reqs))
	return ds
}

// race makes the same all-or-none check from many goroutines.
func (t *trial) race(callers int, reqs ...ringfence.Request) int64 {
	var (
		running  sync.WaitGroup
		admitted atomic.Int64
	)
	for range callers {
		running.Go(func() {
			if t.all(reqs...).Allowed() {
				admitted.Add(1)
			}
		})
	}
	running.Wait()
	return admitted.Load()
}

func oneUserCannotDrainAll(t *trial) {
	t.rules(ringfence.Rule{Name: "site", Limits: Limits("100/min")}, ringfence.Rule{Name: "user", Limits: Limits("5/min")},
		ringfence.Rule{Name: "trial", Limits: Limits("1/min"), Shadow: true})
	site := ringfence.Request{Rule: "site", Key: "all"}
	assert.EqualValues(t, 5, t.race(200, site, ringfence.Request{Rule: "user", Key: "u"}, ringfence.Request{Rule: "trial", Key: "u"}))
	assert.EqualValues(t, 95, t.left(site))
}

func twoOwners(t *trial) {
	for i := range 5 {
		x := ringfence.Request{Rule: "x", Key: fmt.Sprint(i), Limits: Limits("10/min")}
		y := ringfence.Request{Rule: "y", Key: fmt.Sprint(i), Limits: Limits("5/h")}
		// Here the key with less left is not the one that runs out, so callers roll back.
		z := ringfence.Request{Rule: "z", Key: fmt.Sprint(i), Limits: Limits("6/min"), Cost: 1}
		heavy := y
		heavy.Cost, heavy.Rule, heavy.Limits = 10, "heavy", Limits("30/min")
		admitted := t.race(50, x, y)
		for ; t.all(x, y).Allowed(); admitted++ {
			require.Less(t, admitted, int64(5))
		}
		assert.EqualValues(t, 5, admitted)
		assert.EqualValues(t, 5, t.left(x))
		x.Cost = 6
		assert.Equal(t, time.Hour, t.all(x, y).Tightest().RetryAfter)

		assert.EqualValues(t, 3, t.race(30, z, heavy))
		assert.EqualValues(t, 3, t.left(z))
	}
}

func badBatches(t *trial) {
	t.limit("3/min")
	for _, reqs := range [][]ringfence.Request{
		nil, {request(1), request(1)}, {request(1), {Rule: "r"}}, slices.Repeat([]ringfence.Request{request(1)}, ringfence.MaxBatch+1),
	} {
		ds, err := t.limiter().AllowAll(t.Context(), reqs...)
		require.ErrorIs(t, err, ringfence.ErrInvalidRequest)
		assert.False(t, ds.Allowed())
	}
	assert.EqualValues(t, 3, t.left(request(1)))
}

func independentBatch(t *trial) {
	t.limit("3/min")
	outcomes, err := t.limiter().AllowEach(t.Context(), request(2), ringfence.Request{Rule: "nope", Key: "k"}, request(2), request(1))
	require.NoError(t, err)
	require.ErrorIs(t, outcomes[1].Err, ringfence.ErrUnknownRule)
	for i, allowed := range []bool{true, false, false, true} {
		assert.Equal(t, allowed, outcomes[i].Allowed, i)
	}
}

func leased(lease string) ringfence.Request {
	req := request(1)
	req.Lease = lease
	return req
}

func inFlight(t *trial) {
	t.limit("2 in flight", "100/h")
	first, second := t.spend(1), t.spend(1)
	assert.Equal(t, ringfence.DefaultLease, first.LeaseFor)
	assert.Equal(t, ringfence.Decision{Limit: 2, Window: 30 * time.Second, RetryAfter: 30 * time.Second, ResetAfter: 30 * time.Second, InFlight: true}, t.spend(1))
	for range 2 {
		assert.EqualValues(t, 1, t.freed(t.limiter().Release(t.Context(), leased(first.Lease))).Remaining)
	}
	require.True(t, t.spend(1).Allowed)

	t.at(20 * time.Second)
	renewed := t.exact(t.limiter().Renew(t.Context(), leased(second.Lease)))
	require.True(t, renewed.Allowed)
	t.at(30 * time.Second)
	assert.Equal(t, 1, t.passes(3, request(1)), "the holder that did not renew has lost its slot")
	assert.False(t, t.exact(t.limiter().Renew(t.Context(), leased(first.Lease))).Allowed)
	assert.EqualValues(t, 1, t.freed(t.limiter().Release(t.Context(), leased(renewed.Lease))).Remaining)

	t.limit("100/h")
	assert.EqualValues(t, 96, t.left(request(1)), "a release refunds nothing")
	for _, lease := range []string{"", "!"} {
		_, err := t.limiter().Release(t.Context(), leased(lease))
		assert.ErrorIs(t, err, ringfence.ErrInvalidRequest)
	}
}

func slotsOfAllOrNone(t *trial) {
	t.limit("1 in flight", "9/h")
	other := ringfence.Request{Key: "k", Limits: Limits("2/h")}
	ds := t.all(request(1), other)
	require.True(t, ds.Allowed())
	assert.False(t, t.all(request(1), other).Allowed())
	release := ringfence.KeepSlot(t.Context(), t.limiter(), request(1), ds[0])
	release()
	release()
	t.freed(ringfence.Decision{Allowed: true}, nil)
	assert.True(t, t.all(request(1), other).Allowed())
	t.limit("9/h")
	assert.EqualValues(t, 7, t.left(request(1)))
}

func calendar(t *trial) {
	defer func(before time.Time) { t.clock.StepWall(before.Sub(t.clock.Wall())) }(t.clock.Wall())
	for i, c := range []struct {
		limit, at string
		wait      time.Duration
	}{
		{"1 per calendar month", "2032-02-28T00:00:00Z", 2 * day},
		{"1 per calendar week in Asia/Tokyo", "2032-03-07T23:00:00+09:00", time.Hour},
		{"1 per calendar day in Europe/Berlin", "2032-03-28T00:00:00+01:00", 23 * time.Hour},
		{"1 per calendar day in America/New_York", "2032-11-07T00:00:00-04:00", 25 * time.Hour},
	} {
		at, err := time.Parse(time.RFC3339, c.at)
		require.NoError(t, err)
		t.clock.StepWall(at.Sub(t.clock.Wall()))
		req := ringfence.Request{Key: fmt.Sprint(i), Limits: Limits(c.limit)}
		assert.Equal(t, c.wait, t.allow(req).ResetAfter, c.limit)
		t.clock.Advance(c.wait - time.Millisecond)
		assert.Equal(t, time.Millisecond, t.allow(req).RetryAfter, c.limit)
		t.clock.Advance(time.Millisecond)
		assert.Equal(t, 1, t.passes(2, req), c.limit)
		t.clock.StepWall(-time.Minute)
		assert.False(t, t.allow(req).Allowed, "a node whose wall clock is behind still sees the old period")
	}
}

func waiting(t *trial) {
	t.limit("1/h")
	l := t.limiter()
	require.True(t, t.exact(l.Wait(t.Context(), request(1))).Allowed)
	short, cancel := context.WithTimeout(t.Context(), 50*time.Minute)
	defer cancel()
	d, err := l.Wait(short, request(1))
	require.ErrorIs(t, err, ringfence.ErrWaitTooLong)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.Equal(t, time.Hour, d.RetryAfter)

	t.at(time.Hour - 5*time.Millisecond)
	passing := time.AfterFunc(20*time.Millisecond, func() { t.at(time.Hour) })
	defer passing.Stop()
	ds, err := l.WaitAll(t.Context(), request(1), ringfence.Request{Key: "k", Limits: Limits("5/h")})
	require.NoError(t, err)
	assert.True(t, ds.Allowed())
	assert.EqualValues(t, 4, ds[1].Remaining)
}

func pause(t *trial) {
	t.limit("10/s")
	for _, length := range []time.Duration{time.Minute, time.Second} {
		req := request(1)
		req.For = length
		assert.Equal(t, time.Minute, t.exact(t.limiter().Pause(t.Context(), req)).RetryAfter)
	}
	t.at(59 * time.Second)
	assert.Equal(t, ringfence.Decision{Limit: 10, Window: time.Second, RetryAfter: time.Second, ResetAfter: time.Second, Blocked: true}, t.spend(1))
	t.at(time.Minute)
	assert.Equal(t, 10, t.passes(11, request(1)))
	slots := ringfence.Request{Key: "k", Limits: Limits("1 in flight"), For: time.Minute}
	assert.False(t, t.exact(t.limiter().Pause(t.Context(), slots)).InFlight, "the wait has a known end")
	_, err := t.limiter().Pause(t.Context(), request(1))
	assert.ErrorIs(t, err, ringfence.ErrInvalidRequest)
}

func lostSlot(t *trial) {
	t.limit("1 in flight")
	first := t.spend(1)
	t.at(ringfence.DefaultLease)
	require.True(t, t.spend(1).Allowed)
	first.LeaseFor = 600 * time.Millisecond // brings the renewal forward
	held, release := ringfence.HoldSlot(t.Context(), t.limiter(), request(1), first)
	defer release()
	<-held.Done()
	assert.ErrorIs(t, context.Cause(held), ringfence.ErrSlotLost)
}
