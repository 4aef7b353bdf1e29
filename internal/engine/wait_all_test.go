package engine_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/engine"
	"github.com/ringfence-go/ringfence/internal/guard"
	"github.com/ringfence-go/ringfence/internal/testkit/nodetest"
)

// keepBusy has three workers wait for a key again and again, until stop.
func keepBusy(t *testing.T, l ringfence.Limiter, req ringfence.Request) (stop func()) {
	var workers sync.WaitGroup
	ctx, cancel := context.WithCancel(t.Context())
	for range 3 {
		workers.Go(func() {
			for ctx.Err() == nil {
				if d, err := l.Wait(ctx, req); err == nil {
					release := ringfence.KeepSlot(ctx, l, req, d)
					time.Sleep(70 * time.Millisecond)
					release()
				}
			}
		})
		time.Sleep(103 * time.Millisecond)
	}
	return func() { cancel(); workers.Wait() }
}

func TestWaiterOnTwoBusyKeysIsNotStarved(t *testing.T) {
	for _, limits := range [][2]string{{"1/s", "1/s"}, {"10/s", "3/s"}, {"1/s", "20/10s"}, {"1 in flight", "1 in flight"}, {"1 in flight", "1/s"}} {
		onBoth(t, func(t *testing.T, store ringfence.Limiter) {
			n, a, b := store, limited("a", limits[0]), limited("b", limits[1])
			defer keepBusy(t, n, a)()
			defer keepBusy(t, n, b)()
			time.Sleep(3 * time.Second)
			_, err := n.WaitAll(nodetest.Within(t, time.Minute), a, b)
			assert.NoError(t, err, limits)
		})
	}
}

func TestEarlierWaiterKeepsItsTurnInAnotherQueue(t *testing.T) {
	onBoth(t, func(t *testing.T, store ringfence.Limiter) {
		n, total, vendor := store, limited("total", "1/10s"), limited("vendor", "1/5s")
		exhaust(t, n, vendor)
		earlier := queueUp(t, n, 1, total, vendor)
		exhaust(t, n, total)
		later := queueUp(t, n, 1, total, vendor)
		assert.Less(t, earlier()[0], later()[0])
	})
}

// The two limits take turns at being the tighter.
func TestBacklogThatMovesBetweenKeysAsksInProportion(t *testing.T) {
	onBoth(t, func(t *testing.T, store ringfence.Limiter) {
		const count = 300
		backend, ctx := &distant{node: store}, nodetest.Within(t, time.Hour)
		l := engine.NewLimiter(backend, nil)
		var waiters sync.WaitGroup
		for range count {
			waiters.Go(func() {
				_, err := l.WaitAll(ctx, limited("pace", "1/100ms"), limited("quota", "5/s"))
				assert.NoError(t, err)
			})
			synctest.Wait()
		}
		waiters.Wait()
		assert.Less(t, backend.asked.Load(), int64(7*count))
	})
}

func TestOutageFailsOnlyThoseWhoWereInTheQueue(t *testing.T) {
	onBoth(t, func(t *testing.T, store ringfence.Limiter) {
		backend, total, vendor := &distant{node: store, trip: 100 * time.Millisecond}, limited("total", "1/s"), limited("vendor", "1/4s")
		l := engine.NewLimiter(backend, nil)
		exhaust(t, backend.node, vendor)
		passed := queueUp(t, l, 1, total, vendor)
		defer keepBusy(t, l, total)()
		time.Sleep(time.Second)
		backend.down.Store(true)
		time.Sleep(1500 * time.Millisecond)
		backend.down.Store(false)
		assert.Less(t, passed()[0], 10*time.Second)
	})
}

func TestBusySlotDoesNotHideAHopelessWait(t *testing.T) {
	onBoth(t, func(t *testing.T, store ringfence.Limiter) {
		n, slot, rate, began := store, limited("slot", "1 in flight"), limited("rate", "1/20s"), time.Now()
		exhaust(t, n, slot)
		exhaust(t, n, rate)
		_, err := n.WaitAll(nodetest.Within(t, 5*time.Second), slot, rate)
		require.ErrorIs(t, err, ringfence.ErrWaitTooLong)
		assert.Zero(t, time.Since(began))
	})
}

func TestFailedWaitDescribesEveryKey(t *testing.T) {
	onBoth(t, func(t *testing.T, store ringfence.Limiter) {
		n, total, vendor := store, limited("total", "2/s"), limited("vendor", "1/h")
		exhaust(t, n, total)
		exhaust(t, n, vendor)
		defer queueUp(t, n, 1, total)()
		ds, err := n.WaitAll(nodetest.Within(t, time.Minute), total, vendor)
		require.ErrorIs(t, err, ringfence.ErrWaitTooLong)
		assert.Equal(t, []int64{2, 1}, []int64{ds[0].Limit, ds[1].Limit})
	})
}

// Others keep taking quota past the queues, as other nodes do.
func TestEveryWaiterOnRandomKeysPassesOrIsCancelled(t *testing.T) {
	keys := []ringfence.Request{limited("a", "2/s"), limited("b", "3/s"), limited("c", "5/3s"), limited("d", "2 in flight")}
	for seed := range uint64(100) {
		onBoth(t, func(t *testing.T, store ringfence.Limiter) {
			random, n := rand.New(rand.NewPCG(seed, 0)), store
			l := engine.NewLimiter(&distant{node: n, trip: time.Duration(seed%4) * 20 * time.Millisecond}, nil)
			patient, hasty := nodetest.Within(t, 10*time.Minute), nodetest.Within(t, 7*time.Second)
			var waiters sync.WaitGroup
			for range 40 {
				var reqs []ringfence.Request
				for _, i := range random.Perm(len(keys))[:1+random.IntN(3)] {
					reqs = append(reqs, keys[i])
				}
				ctx := []context.Context{patient, patient, hasty}[random.IntN(3)]
				waiters.Go(func() {
					ds, err := l.WaitAll(ctx, reqs...)
					if assert.True(t, err == nil || ctx == hasty, fmt.Sprint("seed ", seed, ": ", err)); err == nil {
						defer guard.KeepSlots(t.Context(), l, reqs, ds)()
						time.Sleep(300 * time.Millisecond)
					}
				})
				time.Sleep(time.Duration(random.IntN(400)) * time.Millisecond)
				_, err := n.Allow(t.Context(), keys[random.IntN(3)])
				require.NoError(t, err)
			}
			waiters.Wait()
		})
	}
}
