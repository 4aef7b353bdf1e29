package compare_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/compare"
	"github.com/ringfence-go/ringfence/internal/testkit/limitertest"
	"github.com/ringfence-go/ringfence/internal/testkit/nodetest"
	"github.com/ringfence-go/ringfence/node"
)

func Example() {
	ctx := context.Background()
	current, _ := node.Start(ctx, node.Config{})
	defer current.Close()
	candidate, _ := node.Start(ctx, node.Config{})
	defer candidate.Close()

	limiter := compare.New(current, candidate)
	defer limiter.Close()
	d, _ := limiter.Allow(ctx, ringfence.Request{Key: "acme", Limits: []ringfence.Limit{{Count: 5, Window: time.Second}}})
	fmt.Println(d.Allowed, limiter.Stats().Disagreed)
	// Output: true 0
}

func limitedTo(t *testing.T, limits ...string) *node.Node {
	return nodetest.Start(t, node.Config{Rules: []ringfence.Rule{{Name: "r", Limits: limitertest.Limits(limits...)}}})
}

func pair(t *testing.T, primary, second ringfence.Limiter) *compare.Limiter {
	l := compare.New(primary, second)
	t.Cleanup(func() { assert.NoError(t, l.Close()) })
	return l
}

func TestContract(t *testing.T) {
	limitertest.Run(t, func(t *testing.T, clock *limitertest.Clock) limitertest.System {
		s := nodetest.System(nodetest.Start(t, node.Config{Clock: clock}), nodetest.Start(t, node.Config{Clock: clock}))
		s.Limiters = []ringfence.Limiter{pair(t, s.Limiters[0], s.Limiters[1])}
		return s
	})
}

func TestDisagreementsAreCountedAndSampled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := pair(t, limitedTo(t, "60/h", "1 in flight"), limitedTo(t, "10/h", "1 in flight"))
		req := ringfence.Request{Rule: "r", Key: "sk-live"}
		for i := range 100 {
			d, err := l.Allow(t.Context(), req)
			require.NoError(t, err)
			require.Equal(t, i < 60, d.Allowed)
			ringfence.KeepSlot(t.Context(), l, req, d)()
			synctest.Wait()
		}
		s := l.Stats()
		assert.Equal(t, []int64{50, 50, 0, 0}, []int64{s.Agreed, s.Disagreed, s.Inexact, s.Dropped})
		require.Len(t, s.Samples, 32)
		assert.True(t, s.Samples[0].Primary.Allowed && !s.Samples[0].Second.Allowed)
		assert.NotContains(t, s.Samples[0].LogValue().String(), "sk-live")
	})
}

type stuck struct{ ringfence.Limiter }

func (stuck) Allow(ctx context.Context, _ ringfence.Request) (ringfence.Decision, error) {
	<-ctx.Done()
	return ringfence.Decision{}, ctx.Err()
}

func TestStuckSecondSideDelaysNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, began := pair(t, limitedTo(t, "5/h"), stuck{}), time.Now()
		for range 10_000 {
			_, err := l.Allow(t.Context(), ringfence.Request{Rule: "r", Key: "k"})
			require.NoError(t, err)
		}
		assert.Zero(t, time.Since(began))
		time.Sleep(6 * time.Second)
		assert.Greater(t, l.Stats().Dropped, int64(1000))
		assert.Positive(t, l.Stats().Inexact)
	})
}

// lagging takes longest over its all-or-none checks.
type lagging struct{ ringfence.Limiter }

func (l lagging) AllowAll(ctx context.Context, reqs ...ringfence.Request) (ringfence.Decisions, error) {
	time.Sleep(5 * time.Millisecond)
	return l.Limiter.AllowAll(ctx, reqs...)
}

func totalAndVendor(total, vendor string, i int) []ringfence.Request {
	return []ringfence.Request{{Key: "all", Limits: limitertest.Limits(total)}, {Key: fmt.Sprint(i), Limits: limitertest.Limits(vendor)}}
}

func assertAllAgreed(t *testing.T, l *compare.Limiter, calls int64) {
	time.Sleep(time.Second)
	s := l.Stats()
	assert.Equal(t, []int64{calls, 0, 0, 0}, []int64{s.Agreed, s.Disagreed, s.Inexact, s.Dropped})
}

func TestSharedTotalDoesNotPutCallsInSingleFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := pair(t, nodetest.Start(t, node.Config{}), lagging{nodetest.Start(t, node.Config{})})
		for i := range 20_000 {
			_, err := l.AllowAll(t.Context(), totalAndVendor("15000/h", "40/h", i%200*(i%2))...)
			require.NoError(t, err)
			time.Sleep(100 * time.Microsecond)
		}
		assertAllAgreed(t, l, 20_000)
	})
}

func TestFreeingFollowsTheChargeOnEachOfItsKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := pair(t, nodetest.Start(t, node.Config{}), lagging{nodetest.Start(t, node.Config{})})
		slots, refunded := totalAndVendor("1 in flight", "1 in flight", 0), totalAndVendor("99/h", "1/h", 1)
		for range 20 {
			ds, err := l.AllowAll(t.Context(), slots...)
			require.NoError(t, err)
			ringfence.KeepSlot(t.Context(), l, slots[0], ds[0])()
			ringfence.KeepSlot(t.Context(), l, slots[1], ds[1])()
			_, err = l.AllowAll(t.Context(), refunded...)
			require.NoError(t, err)
			_, err = l.Refund(t.Context(), refunded[1])
			require.NoError(t, err)
		}
		assertAllAgreed(t, l, 40)
	})
}
