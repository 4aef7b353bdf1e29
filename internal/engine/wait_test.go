package engine_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/engine"
	"github.com/ringfence-go/ringfence/internal/observe"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/internal/testkit/limitertest"
	"github.com/ringfence-go/ringfence/internal/testkit/nodetest"
	"github.com/ringfence-go/ringfence/node"
	"github.com/ringfence-go/ringfence/window"
)

// unordered is a store that keeps no order among waiters, like Redis.
type unordered struct {
	mu    sync.Mutex
	table *window.Table
}

func (*unordered) Usable() error { return nil }

func (u *unordered) Decide(_ context.Context, c *engine.Call) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	c.Verdict = u.table.Apply(window.Micros(time.Now().UnixMicro()), &c.Query, nil)
	return nil
}

func (u *unordered) DecideAll(ctx context.Context, calls []*engine.Call) {
	for _, c := range calls {
		c.Err = u.Decide(ctx, c)
	}
}

func (*unordered) HasCredit(*engine.Call) bool { return false }

func onBoth(t *testing.T, test func(t *testing.T, store ringfence.Limiter)) {
	t.Run("node", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(t, nodetest.Start(t, node.Config{})) })
	})
	t.Run("unordered", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			e, err := engine.NewEngine(nil, nil, nil, &unordered{table: window.NewTable(0)})
			require.NoError(t, err)
			test(t, engine.NewLimiter(e, nil))
		})
	})
}

func TestWaitersNeitherPollNorStampede(t *testing.T) {
	onBoth(t, func(t *testing.T, store ringfence.Limiter) {
		backend := &distant{node: store}
		l := engine.NewLimiter(backend, nil)
		var waiters sync.WaitGroup
		for range 100 {
			waiters.Go(func() {
				_, err := l.Wait(t.Context(), ringfence.Request{Key: "k", Limits: limitertest.Limits("1/5s")})
				assert.NoError(t, err)
			})
			synctest.Wait()
		}
		waiters.Wait()
		assert.LessOrEqual(t, backend.asked.Load(), int64(3*100), "each asks when it comes, when it is first, and when it passes")
	})
}

// distant answers after a round trip, or fails after it once it is down.
type distant struct {
	engine.Backend // for what waiters never call
	node           ringfence.Limiter
	trip           time.Duration
	down           atomic.Bool
	asked          atomic.Int64
}

func (d *distant) travel(ctx context.Context) error {
	d.asked.Add(1)
	select {
	case <-time.After(d.trip):
	case <-ctx.Done():
		return ctx.Err()
	}
	if d.down.Load() {
		return ringfence.ErrUnavailable
	}
	return nil
}

func (d *distant) Do(ctx context.Context, op window.Op, req ringfence.Request) (ringfence.Decision, error) {
	if err := d.travel(ctx); err != nil {
		return ringfence.Decision{}, err
	}
	return request.Do(ctx, d.node, op, req)
}

func (d *distant) All(ctx context.Context, reqs []ringfence.Request) (ringfence.Decisions, error) {
	if err := d.travel(ctx); err != nil {
		return nil, err
	}
	return d.node.AllowAll(ctx, reqs...)
}

func limited(key, limit string) ringfence.Request {
	return ringfence.Request{Key: key, Limits: limitertest.Limits(limit)}
}

func exhaust(t *testing.T, n ringfence.Limiter, req ringfence.Request) {
	req.Cost = req.Limits[0].Count
	d, err := n.Allow(t.Context(), req)
	require.NoError(t, err)
	require.True(t, d.Allowed)
}

// Calls come five times as fast as they could pass one by one, but under the limit.
func TestQueueDrainsFasterThanOnePerRoundTrip(t *testing.T) {
	onBoth(t, func(t *testing.T, store ringfence.Limiter) {
		backend, total := &distant{node: store, trip: 5 * time.Millisecond}, limited("total", "3000/s")
		l := engine.NewLimiter(backend, nil)
		exhaust(t, backend.node, total)
		var waiters sync.WaitGroup
		for i := range 3000 {
			waiters.Go(func() {
				began := time.Now()
				_, err := l.WaitAll(t.Context(), total, limited(fmt.Sprint(i), "1/s"))
				if assert.NoError(t, err) && i >= 1500 {
					assert.Equal(t, backend.trip, time.Since(began), "the queue is gone")
				}
			})
			time.Sleep(time.Millisecond)
		}
		waiters.Wait()
	})
}

func TestWaitersFailTogetherWhenNobodyAnswers(t *testing.T) {
	onBoth(t, func(t *testing.T, store ringfence.Limiter) {
		backend, req := &distant{node: store, trip: time.Second}, limited("k", "1/3s")
		l, began := engine.NewLimiter(backend, nil), time.Now()
		exhaust(t, backend.node, req)
		var waiters sync.WaitGroup
		for range 100 {
			waiters.Go(func() {
				_, err := l.Wait(t.Context(), req)
				assert.ErrorIs(t, err, ringfence.ErrUnavailable)
			})
		}
		time.Sleep(2 * time.Second)
		backend.down.Store(true)
		waiters.Wait()
		assert.LessOrEqual(t, time.Since(began), 5*time.Second)
	})
}

func TestCancelledWaitGivesUpOnATryThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		began := time.Now()
		_, err := engine.NewLimiter(&distant{trip: time.Hour}, nil).Wait(ctx, limited("k", "1/s"))
		require.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, 1500*time.Millisecond, time.Since(began))
	})
}

func TestWaitersNoticeAResetMadeElsewhere(t *testing.T) {
	onBoth(t, func(t *testing.T, store ringfence.Limiter) {
		req, want := limited("k", "5/30d"), 5*time.Second
		if _, ok := store.(*node.Node); ok {
			want = time.Second
		}
		exhaust(t, store, req)
		passed := queueUp(t, engine.NewLimiter(&distant{node: store}, nil), 2, req)
		time.Sleep(time.Second - 2*time.Millisecond)
		_, err := store.Reset(t.Context(), req)
		require.NoError(t, err)
		assert.Equal(t, []time.Duration{want, want}, passed())
	})
}

func TestDearWaiterIsNotStarvedFromAnotherQueue(t *testing.T) {
	onBoth(t, func(t *testing.T, store ringfence.Limiter) {
		n, total, began := store, limited("total", "10/s"), time.Now()
		l, dear, vendor := engine.NewLimiter(&distant{node: n}, nil), total, limited("vendor", "1/500ms")
		_, err := l.AllowAll(t.Context(), total, vendor)
		require.NoError(t, err)
		var waiters sync.WaitGroup
		waiters.Go(func() {
			dear.Cost = 10
			_, err := l.Wait(t.Context(), dear)
			assert.NoError(t, err)
			assert.Equal(t, time.Second, time.Since(began))
		})
		for range 20 {
			time.Sleep(300 * time.Millisecond)
			waiters.Go(func() {
				_, err := l.WaitAll(t.Context(), total, vendor)
				assert.NoError(t, err)
			})
		}
		waiters.Wait()
	})
}

// queueUp starts waiters a millisecond apart. The function that it returns says when each passed.
func queueUp(t *testing.T, l ringfence.Limiter, count int, reqs ...ringfence.Request) (passed func() []time.Duration) {
	var waiters sync.WaitGroup
	began, after := time.Now(), make([]time.Duration, count)
	for i := range count {
		waiters.Go(func() {
			_, err := l.WaitAll(t.Context(), reqs...)
			assert.NoError(t, err)
			after[i] = time.Since(began)
		})
		time.Sleep(time.Millisecond)
	}
	return func() []time.Duration { waiters.Wait(); return after }
}

func TestThoseWhoAskTogetherUseAllOfTheirOtherKeys(t *testing.T) {
	onBoth(t, func(t *testing.T, store ringfence.Limiter) {
		backend, total := &distant{node: store, trip: 5 * time.Millisecond}, limited("total", "1000/s")
		exhaust(t, backend.node, total)
		for i, after := range slices.Sorted(slices.Values(queueUp(t, engine.NewLimiter(backend, nil), 100, total, limited("vendor", "20/s"))())) {
			assert.EqualValues(t, 1+i/20, after/time.Second, i)
		}
	})
}

func TestArrivalAtADrainingQueueIsNotTurnedAway(t *testing.T) {
	onBoth(t, func(t *testing.T, store ringfence.Limiter) {
		backend, total := &distant{node: store, trip: 5 * time.Millisecond}, limited("total", "1000/s")
		l := engine.NewLimiter(backend, nil)
		exhaust(t, backend.node, total)
		defer queueUp(t, l, 800, total)()
		time.Sleep(262 * time.Millisecond)
		_, err := l.Wait(nodetest.Within(t, 500*time.Millisecond), total)
		assert.NoError(t, err)
	})
}

func TestArrivalAfterAResetIsNotGivenTheOldDenial(t *testing.T) {
	onBoth(t, func(t *testing.T, store ringfence.Limiter) {
		backend, req := &distant{node: store, trip: time.Millisecond}, limited("k", "100/h")
		l := engine.NewLimiter(backend, nil)
		exhaust(t, backend.node, req)
		defer queueUp(t, l, 30, req)()
		_, err := l.Reset(t.Context(), req)
		require.NoError(t, err)
		time.Sleep(10 * backend.trip)
		_, err = l.Wait(nodetest.Within(t, time.Second), req)
		assert.NoError(t, err)
	})
}

func TestWaiterThatIsAskingIsNotCountedTwice(t *testing.T) {
	onBoth(t, func(t *testing.T, store ringfence.Limiter) {
		backend, req := &distant{node: store, trip: 10 * time.Millisecond}, limited("k", "1/s")
		l := engine.NewLimiter(backend, nil)
		exhaust(t, backend.node, req)
		defer queueUp(t, l, 1, req)()
		time.Sleep(time.Second + backend.trip/2)
		_, err := l.Wait(nodetest.Within(t, 1500*time.Millisecond), req)
		assert.NoError(t, err)
	})
}

func TestCostThatNoLimitCouldAdmitIsNotQueued(t *testing.T) {
	onBoth(t, func(t *testing.T, store ringfence.Limiter) {
		n, req := store, ringfence.Request{Key: "k", Cost: 100, Limits: limitertest.Limits("10/s", "100/min")}
		_, err := n.Record(t.Context(), req)
		require.NoError(t, err)
		req.Cost = 1
		defer queueUp(t, n, 1, req)()
		dear := req
		dear.Cost = 11
		_, err = n.Wait(nodetest.Within(t, time.Second), dear)
		assert.ErrorIs(t, err, ringfence.ErrCostTooHigh)
	})
}

func TestOtherLimitsOnAKeyHaveAQueueOfTheirOwn(t *testing.T) {
	onBoth(t, func(t *testing.T, store ringfence.Limiter) {
		n, slow, brisk := store, limited("k", "1/min"), limited("k", "9/s")
		exhaust(t, n, brisk)
		defer queueUp(t, n, 1, slow)()
		assert.Less(t, queueUp(t, n, 1, brisk)()[0], time.Second)

		daily, slot := limited("j", "1 per calendar day"), limited("j", "1 in flight")
		exhaust(t, n, daily)
		passed := queueUp(t, n, 1, daily)
		assert.Zero(t, queueUp(t, n, 1, slot)()[0])
		_, err := n.Reset(t.Context(), daily)
		require.NoError(t, err)
		passed()
	})
}

// hasty admits, degraded, whatever it has no time to ask about.
type hasty struct{ distant }

func (h *hasty) All(ctx context.Context, reqs []ringfence.Request) (ringfence.Decisions, error) {
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < h.trip {
		return ringfence.Decisions{{Allowed: true, Degraded: true}}, nil
	}
	return h.distant.All(ctx, reqs)
}

func TestTryJustBeforeTheDeadlineIsExact(t *testing.T) {
	onBoth(t, func(t *testing.T, store ringfence.Limiter) {
		backend, slot := &hasty{distant{node: store, trip: 5 * time.Millisecond}}, limited("k", "1 in flight")
		exhaust(t, backend.node, slot)
		_, err := engine.NewLimiter(backend, nil).Wait(nodetest.Within(t, 107*time.Millisecond), slot)
		assert.ErrorIs(t, err, ringfence.ErrWaitTooLong)
	})
}

type recorder struct{ last observe.Observation }

func (*recorder) Start(ctx context.Context, _ string) context.Context { return ctx }
func (r *recorder) End(_ context.Context, o observe.Observation)      { r.last = o }

func TestWaitThatEndsInADenialIsNoErrorToAnObserver(t *testing.T) {
	n, req, seen := nodetest.Start(t, node.Config{}), limited("k", "1/h"), &recorder{}
	exhaust(t, n, req)
	ds, err := request.AllowWithin(t.Context(), observe.Wrap(n, seen), time.Minute, req)
	require.NoError(t, err)
	require.NoError(t, seen.last.Err)
	assert.False(t, ds.Allowed())
	assert.Equal(t, ds[0], seen.last.Decision)
}

func (*unordered) List(context.Context, string, string) ([]window.Exception, bool, error) {
	return nil, false, nil
}
