package node_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/testkit/nodetest"
	"github.com/ringfence-go/ringfence/node"
)

// These are for profiling. The comparison with other limiters is in bench/.

func benchmark(b *testing.B, nodes []*node.Node, callers, keys int) {
	names := make([]string, keys)
	for i := range names {
		names[i] = fmt.Sprintf("%016d", i)
	}
	var started atomic.Int64
	decide := func(more func() bool) {
		n := nodes[int(started.Add(1))%len(nodes)]
		for more() {
			if d, err := n.Allow(context.Background(), ringfence.Request{Rule: "r", Key: names[rand.IntN(keys)]}); err != nil || !d.Allowed {
				b.Error("not admitted:", err)
			}
		}
	}
	b.ReportAllocs()
	if b.ResetTimer(); callers == 1 {
		decide(b.Loop)
		return
	}
	b.SetParallelism(callers / runtime.GOMAXPROCS(0))
	b.RunParallel(func(pb *testing.PB) { decide(pb.Next) })
}

func roomy() node.Config { return node.Config{Rules: rule("1000000000/min")} }

func BenchmarkOneKey(b *testing.B) { benchmark(b, []*node.Node{nodetest.Start(b, roomy())}, 1, 1) }
func BenchmarkManyKeys(b *testing.B) {
	benchmark(b, []*node.Node{nodetest.Start(b, roomy())}, 1, 100_000)
}
func BenchmarkCluster(b *testing.B) { benchmark(b, nodetest.Cluster(b, 3, roomy()), 512, 10_000) }

func journaled(b *testing.B) node.Config {
	cfg := roomy()
	cfg.DataDir = b.TempDir()
	return cfg
}

func BenchmarkJournaledManyKeys(b *testing.B) {
	benchmark(b, []*node.Node{nodetest.Start(b, journaled(b))}, 1, 100_000)
}

func BenchmarkJournaledCluster(b *testing.B) {
	benchmark(b, nodetest.Cluster(b, 3, journaled(b)), 512, 10_000)
}
