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
	"github.com/ringfence-go/ringfence/internal/limitertest"
	"github.com/ringfence-go/ringfence/internal/nodetest"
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
		for range 1000 {
			_, err := l.Allow(t.Context(), ringfence.Request{Rule: "r", Key: "k"})
			require.NoError(t, err)
		}
		assert.Zero(t, time.Since(began))
		time.Sleep(6 * time.Second)
		assert.Greater(t, l.Stats().Dropped, int64(800))
		assert.EqualValues(t, 1, l.Stats().Inexact)
	})
}
