package node_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/internal/testkit/limitertest"
	"github.com/ringfence-go/ringfence/internal/testkit/nodetest"
	"github.com/ringfence-go/ringfence/node"
)

func admittedOf(t *testing.T, n *node.Node, req ringfence.Request, calls int) (admitted int) {
	for range calls {
		d, err := n.Allow(t.Context(), req)
		require.NoError(t, err)
		require.False(t, d.Degraded)
		if d.Allowed {
			admitted++
		}
	}
	return admitted
}

func TestTheLastUnitGoesToWhoeverAsks(t *testing.T) {
	t.Parallel()
	nodes := nodetest.Cluster(t, 3, node.Config{})
	for _, limit := range []ringfence.Limit{
		limitertest.Limits("1000/h")[0], {Count: 1000, Window: ringfence.MaxWindow, Burst: 1000}, {Count: 1000, Window: ringfence.MaxWindow, Buckets: 100},
		{Count: 1000, Per: ringfence.Month},
	} {
		req := ringfence.Request{Rule: fmt.Sprint(limit), Key: "k", Limits: []ringfence.Limit{limit}}
		assert.Equal(t, 130, admittedOf(t, nodes[0], req, 130))
		assert.Equal(t, 70, admittedOf(t, nodes[1], req, 70))
		req.Cost = 799
		assert.Equal(t, 1, admittedOf(t, nodes[2], req, 1), "credit comes back for a call that needs it")
		req.Cost = 1
		assert.Equal(t, 1, admittedOf(t, nodes[2], req, 5))
		assert.Zero(t, admittedOf(t, nodes[0], req, 5))
	}
}

func TestCreditIsRecalled(t *testing.T) {
	t.Parallel()
	nodes, ctx := nodetest.Cluster(t, 3, node.Config{}), t.Context()
	req := ringfence.Request{Key: "k", Limits: limitertest.Limits("10000/h")}
	admittedOf(t, nodes[0], req, 300)
	d, err := nodes[1].Peek(ctx, req)
	require.NoError(t, err)
	assert.EqualValues(t, 9700, d.Remaining, "by a peek")

	req.Key = "lowered"
	admittedOf(t, nodes[0], req, 300)
	req.Limits = limitertest.Limits("310/h")
	assert.Equal(t, 10, admittedOf(t, nodes[1], req, 20), "by other limits")

	req = ringfence.Request{Key: "paused", Limits: limitertest.Limits("10000/h"), For: ringfence.MaxWindow}
	admittedOf(t, nodes[0], req, 300)
	_, err = nodes[1].Pause(ctx, req)
	require.NoError(t, err)
	assert.Zero(t, admittedOf(t, nodes[0], req, 5), "by a pause")

	req.Key = "left"
	admittedOf(t, nodes[0], req, 300)
	require.NoError(t, nodes[0].Close())
	d, err = nodes[1].Peek(ctx, req)
	require.NoError(t, err)
	assert.EqualValues(t, 9700, d.Remaining, "and given back by a node that leaves")
}

func TestAVendorOverItsLimitDoesNotDrainTheTotal(t *testing.T) {
	t.Parallel()
	var (
		callers, others sync.WaitGroup
		greedy, other   atomic.Int64
	)
	nodes, total := nodetest.Cluster(t, 3, node.Config{}), ringfence.Request{Rule: "total", Key: "all", Limits: limitertest.Limits("2000/h")}
	ask := func(n *node.Node, vendor string, admitted *atomic.Int64) {
		ds, err := n.AllowAll(t.Context(), total, ringfence.Request{Rule: "vendor", Key: vendor, Limits: limitertest.Limits("200/h")})
		if assert.NoError(t, err) && ds.Allowed() {
			admitted.Add(1)
		}
	}
	ctx, stop := context.WithCancel(t.Context())
	for i := range 30 {
		callers.Go(func() {
			for ctx.Err() == nil || greedy.Load() < 200 {
				ask(nodes[i%3], "greedy", &greedy)
			}
		})
	}
	for vendor := range 17 {
		others.Go(func() {
			for i := range 100 {
				ask(nodes[i%3], fmt.Sprint(vendor), &other)
			}
		})
	}
	others.Wait()
	stop()
	callers.Wait()
	assert.EqualValues(t, 200, greedy.Load())
	assert.EqualValues(t, 1700, other.Load())
	d, err := nodes[0].Peek(t.Context(), total)
	require.NoError(t, err)
	assert.EqualValues(t, 100, d.Remaining)
}

func TestBucketsUnderCredit(t *testing.T) {
	t.Parallel()
	clock := limitertest.NewClock(limitertest.Start())
	nodes := nodetest.Cluster(t, 3, node.Config{Clock: clock})
	req := ringfence.Request{Key: "outlives its loan", Limits: limitertest.Limits("10000/s burst 1000")}
	admittedOf(t, nodes[0], req, 2)
	clock.Advance(1099 * time.Millisecond)
	req.Cost = 900
	assert.Equal(t, 1, admittedOf(t, nodes[1], req, 1))
	clock.Advance(2 * time.Millisecond)
	assert.Zero(t, admittedOf(t, nodes[2], req, 1))

	req = ringfence.Request{Key: "refills before a receipt", Limits: limitertest.Limits("1000/s burst 1000")}
	admittedOf(t, nodes[0], req, 250)
	clock.Advance(800 * time.Millisecond)
	req.Reserve = true
	admittedOf(t, nodes[1], req, 1)
	req.Cost = 999
	assert.Equal(t, 1, admittedOf(t, nodes[2], req, 1))
}

func TestAdmissionsFromCreditCanBeTakenBack(t *testing.T) {
	t.Parallel()
	nodes, revocable := nodetest.Cluster(t, 3, node.Config{}), behalf.With(t.Context(), &behalf.Call{Revocable: true})
	for i, n := range nodes {
		for key := range 30 {
			req := ringfence.Request{Key: fmt.Sprint(i, "/", key), Limits: limitertest.Limits("100000/h")}
			admittedOf(t, n, req, 5)
			d, err := n.Allow(revocable, req)
			require.NoError(t, err)
			req.Receipt = d.Receipt
			_, err = n.Settle(t.Context(), req)
			require.NoError(t, err)
			d, err = n.Peek(t.Context(), req)
			require.NoError(t, err)
			assert.EqualValues(t, 99995, d.Remaining)
		}
	}
}
