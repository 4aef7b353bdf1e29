package node_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/testkit/limitertest"
	"github.com/ringfence-go/ringfence/internal/testkit/nodetest"
	"github.com/ringfence-go/ringfence/node"
)

// These run on synctest's clock, so durations are exact and take no time.

type waited struct {
	after time.Duration
	ringfence.Decision
	err error
}

func key(name string) ringfence.Request { return ringfence.Request{Rule: "r", Key: name} }

// wait returns once the waiter has arrived.
func wait(ctx context.Context, n *node.Node, reqs ...ringfence.Request) <-chan waited {
	result, began := make(chan waited, 1), time.Now()
	go func() {
		ds, err := n.WaitAll(ctx, reqs...)
		result <- waited{time.Since(began), ds.Tightest(), err}
	}()
	synctest.Wait()
	return result
}

func TestWaitersThatFailTakeNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := nodetest.Start(t, node.Config{Rules: rule("1/min")})
		spend(t, n, "k", 1)
		cancelled, cancel := context.WithCancel(t.Context())
		first, second, third := wait(nodetest.Within(t, 25*time.Second), n, key("k")), wait(cancelled, n, key("k")), wait(t.Context(), n, key("k"))
		w := <-first
		require.ErrorIs(t, w.err, ringfence.ErrWaitTooLong)
		assert.Zero(t, w.after)
		time.Sleep(10 * time.Second)
		cancel()
		require.ErrorIs(t, (<-second).err, context.Canceled)
		w = <-third
		require.NoError(t, w.err)
		assert.Equal(t, time.Minute, w.after)
	})
}

func TestWaitersPassInArrivalOrderAndKnowTheirTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := nodetest.Start(t, node.Config{Rules: rule("3/10s")})
		for range 3 {
			spend(t, n, "k", 1)
			time.Sleep(time.Second)
		}
		var waiters []<-chan waited
		for range 4 {
			waiters = append(waiters, wait(t.Context(), n, key("k")))
		}
		late := <-wait(nodetest.Within(t, 17500*time.Millisecond), n, key("k"))
		require.ErrorIs(t, late.err, ringfence.ErrWaitTooLong)
		assert.Equal(t, []time.Duration{0, 18 * time.Second}, []time.Duration{late.after, late.RetryAfter})
		waiters = append(waiters, wait(nodetest.Within(t, 18500*time.Millisecond), n, key("k")))
		for i, seconds := range []time.Duration{7, 8, 9, 17, 18} {
			w := <-waiters[i]
			require.NoError(t, w.err)
			assert.Equal(t, seconds*time.Second, w.after)
		}
	})
}

func TestDearWaiterIsNotOvertaken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := nodetest.Start(t, node.Config{Rules: rule("3/10s")})
		spend(t, n, "k", 1)
		dear, cheap := wait(t.Context(), n, ringfence.Request{Rule: "r", Key: "k", Cost: 3}), wait(t.Context(), n, key("k"))
		assert.Equal(t, 10*time.Second, (<-dear).after)
		assert.Equal(t, 20*time.Second, (<-cheap).after)
	})
}

func TestWaiterOverItsOwnLimitHoldsUpNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := nodetest.Start(t, node.Config{Rules: rule("1/min")})
		total := ringfence.Request{Rule: "total", Key: "all", Limits: limitertest.Limits("1/s")}
		<-wait(t.Context(), n, total, key("noisy"))
		waiters := []<-chan waited{wait(t.Context(), n, total, key("a")), wait(t.Context(), n, total, key("noisy")), wait(t.Context(), n, total, key("b"))}
		for i, seconds := range []time.Duration{1, 60, 2} {
			assert.Equal(t, seconds*time.Second, (<-waiters[i]).after)
		}
	})
}

func TestReleaseWakesAWaiterAndKeptSlotsOutliveTheirLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := nodetest.Start(t, node.Config{Rules: rule("1 in flight")})
		release := ringfence.KeepSlot(t.Context(), n, key("k"), spend(t, n, "k", 1))
		waiter := wait(t.Context(), n, key("k"))
		time.Sleep(95*time.Second + time.Millisecond)
		release()
		assert.Equal(t, 95*time.Second+time.Millisecond, (<-waiter).after)
	})
}

func TestQueueIsBoundedAndEndsWithTheNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := nodetest.Start(t, node.Config{Rules: rule("1/h")})
		spend(t, n, "k", 1)
		var waiters sync.WaitGroup
		for range ringfence.MaxWaiters {
			waiters.Go(func() {
				_, err := n.Wait(t.Context(), key("k"))
				assert.ErrorIs(t, err, ringfence.ErrClosed)
			})
		}
		synctest.Wait()
		_, err := n.Wait(t.Context(), key("k"))
		require.ErrorIs(t, err, ringfence.ErrQueueFull)
		require.NoError(t, n.Close())
		waiters.Wait()
	})
}

func TestDoomedWaitersDoNotFillTheTotalsQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := nodetest.Start(t, node.Config{Rules: rule("1/h")})
		total := ringfence.Request{Rule: "total", Key: "all", Limits: limitertest.Limits("2/s")}
		<-wait(t.Context(), n, total, key("noisy"))
		<-wait(t.Context(), n, total)
		first := wait(t.Context(), n, total)
		for range 30 {
			w := <-wait(nodetest.Within(t, time.Minute), n, total, key("noisy"))
			require.ErrorIs(t, w.err, ringfence.ErrWaitTooLong)
			require.Equal(t, time.Hour, w.RetryAfter)
		}
		require.NoError(t, (<-wait(nodetest.Within(t, 1500*time.Millisecond), n, total, key("quiet"))).err)
		assert.Equal(t, time.Second, (<-first).after)
	})
}

func TestQueueHoldsBackOnlyThoseUnderItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := nodetest.Start(t, node.Config{Rules: rule("1/h")})
		spend(t, n, "k", 1)
		first := wait(t.Context(), n, key("k"))
		shadow, roomier := key("k"), key("k")
		shadow.Shadow, roomier.Limits = true, limitertest.Limits("9/h")
		require.NoError(t, (<-wait(nodetest.Within(t, time.Second), n, shadow)).err)
		require.NoError(t, (<-wait(nodetest.Within(t, time.Second), n, roomier)).err)

		time.Sleep(time.Second)
		require.NoError(t, n.SetRules(rule("1000/h")))
		require.NoError(t, (<-wait(nodetest.Within(t, time.Second), n, key("k"))).err)
		assert.Equal(t, time.Second, (<-first).after)
	})
}

func TestKeptSlotFollowsAShorterLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, shorter := nodetest.Start(t, node.Config{Rules: rule("1 in flight")}), rule("1 in flight")
		defer ringfence.KeepSlot(t.Context(), n, key("k"), spend(t, n, "k", 1))()
		shorter[0].Limits[0].Window = 5 * time.Second
		require.NoError(t, n.SetRules(shorter))
		time.Sleep(16 * time.Second)
		assert.False(t, spend(t, n, "k", 1).Allowed)
	})
}
