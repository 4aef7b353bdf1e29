package node_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/guard"
	"github.com/ringfence-go/ringfence/internal/testkit/limitertest"
	"github.com/ringfence-go/ringfence/internal/testkit/nodetest"
	"github.com/ringfence-go/ringfence/node"
)

func TestWaitersTakeTurnsAcrossTheCluster(t *testing.T) {
	t.Parallel()
	limitertest.RunTurns(t, nodetest.System(nodetest.Cluster(t, 3, node.Config{})...))
}

func TestTakeoverLosesNoWaiter(t *testing.T) {
	t.Parallel()
	nodes, ctx := nodetest.Cluster(t, 3, node.Config{}), nodetest.Within(t, nodetest.Patience)
	const keys = 20
	var (
		waiters sync.WaitGroup
		held    []ringfence.Request
	)
	for i := range keys {
		req := ringfence.Request{Key: fmt.Sprint(i), Limits: []ringfence.Limit{{Count: 1, InFlight: true, Window: time.Hour}}}
		d, err := nodes[0].Allow(ctx, req)
		require.NoError(t, err)
		for j := range 4 {
			waiters.Go(func() {
				d, err := nodes[j%2].Wait(ctx, req)
				if assert.NoError(t, err) && assert.False(t, d.Degraded) {
					ringfence.KeepSlot(ctx, nodes[j%2], req, d)()
				}
			})
		}
		held = append(held, ringfence.Request{Key: req.Key, Limits: req.Limits, Lease: d.Lease})
	}
	denied := func(n *node.Node) int64 { return n.Stats().Rules[0].Denied }
	require.Eventually(t, func() bool { return denied(nodes[0])+denied(nodes[1]) == 4*keys }, nodetest.Patience, time.Millisecond)
	require.NoError(t, nodes[2].Close())
	for _, req := range held {
		_, err := nodes[0].Release(ctx, req)
		require.NoError(t, err)
	}
	waiters.Wait()
}

// BenchmarkBacklog reports how much of a limit waiters on three nodes use, and how evenly.
// Each works for a millisecond on its turn.
func BenchmarkBacklog(b *testing.B) {
	nodes := nodetest.Cluster(b, 3, node.Config{})
	for limit, each := range map[string]int{"50/s": 1, "50/s burst 1": 1, "5000/s": 64, "5000/s burst 500": 3333, "1 in flight": 1} {
		b.Run(limit, func(b *testing.B) {
			const warmUp, span = 1500 * time.Millisecond, 10 * time.Second
			req, began := ringfence.Request{Key: limit, Limits: limitertest.Limits(limit)}, time.Now()
			ctx, cancel := context.WithCancel(b.Context())
			defer time.AfterFunc(warmUp+span, cancel).Stop()
			var (
				workers sync.WaitGroup
				turns   [3]atomic.Int64
			)
			for i := range 3 * each {
				workers.Go(func() {
					for ctx.Err() == nil {
						if d, err := nodes[i%3].Wait(ctx, req); err == nil {
							time.Sleep(time.Millisecond)
							if ringfence.KeepSlot(ctx, nodes[i%3], req, d)(); time.Since(began) > warmUp && ctx.Err() == nil {
								turns[i%3].Add(1)
							}
						}
					}
				})
			}
			workers.Wait()
			counts := []int64{turns[0].Load(), turns[1].Load(), turns[2].Load()}
			b.ReportMetric(float64(counts[0]+counts[1]+counts[2])/span.Seconds(), "passed/s")
			b.ReportMetric(float64(slices.Min(counts))/float64(slices.Max(counts)), "fewest/most")
		})
	}
}

// Two owners may see the same waiters in opposite orders.
func TestWaitersOnTwoKeysDoNotHoldEachOtherUp(t *testing.T) {
	t.Parallel()
	nodes, ctx := nodetest.Cluster(t, 3, node.Config{}), nodetest.Within(t, nodetest.Patience)
	slot := []ringfence.Limit{{Count: 1, InFlight: true, Window: time.Hour}}
	for round := range 30 {
		var waiters sync.WaitGroup
		reqs := []ringfence.Request{{Key: fmt.Sprint("a", round), Limits: slot}, {Key: fmt.Sprint("b", round), Limits: slot}}
		for i := range 12 {
			waiters.Go(func() {
				for range 5 {
					ds, err := nodes[i%3].WaitAll(ctx, reqs...)
					if assert.NoError(t, err) {
						guard.KeepSlots(ctx, nodes[i%3], reqs, ds)()
					}
				}
			})
		}
		waiters.Wait()
	}
}
