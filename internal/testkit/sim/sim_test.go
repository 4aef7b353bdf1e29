package sim

import (
	"errors"
	"flag"
	"fmt"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence/internal/testkit/invariant"
	"github.com/ringfence-go/ringfence/ring"
)

var (
	seeds    = flag.Uint64("seeds", 150, "how many seeds TestGentle and TestWild run, TestCredit half of, and TestFleet a third of")
	onlySeed = flag.Uint64("seed", 0, "run this seed alone, and print its log")
	until    = flag.String("until", "", "stop at the first seed whose failure matches this pattern; by default, at any failure")
	large    = flag.Int("nodes", 20, "the size of the cluster in TestLarge")
)

func TestGentle(t *testing.T) { runSeeds(t, gentleRun, 1) }
func TestWild(t *testing.T)   { runSeeds(t, wildRun, 1) }

// runSeeds runs one in so many of the seeds that were asked for.
func runSeeds(t *testing.T, run func(seed uint64) *world, oneIn uint64) {
	total := *seeds / oneIn
	if *onlySeed != 0 {
		requireClean(t, run(*onlySeed))
		return
	}
	var (
		workers        sync.WaitGroup
		next, conceded atomic.Uint64
		found          atomic.Bool
	)
	sought := regexp.MustCompile(*until)
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for seed := next.Add(1); seed <= total && !found.Load(); seed = next.Add(1) {
				w := run(seed)
				if err := errors.Join(w.errs...); err != nil {
					failure := fmt.Sprintf("%.300v", err)
					t.Errorf("-run %s -seed %d: %s", t.Name(), seed, failure)
					if sought.MatchString(failure) {
						found.Store(true)
					}
				}
				if !w.oneHistory() {
					conceded.Add(1)
				}
			}
		})
	}
	workers.Wait()
	t.Logf("%d of %d runs left the promises' conditions, and were checked only once healed", conceded.Load(), total)
	assert.LessOrEqual(t, conceded.Load(), total/4, "too few runs check anything")
}

func requireClean(t *testing.T, w *world) {
	t.Helper()
	t.Log("\n" + strings.Join(w.log, "\n"))
	require.NoError(t, errors.Join(w.errs...))
}

func TestSeedReplaysRun(t *testing.T) {
	for seed := uint64(1); seed <= 5; seed++ {
		assert.Equal(t, wildRun(seed).trace.Sum64(), wildRun(seed).trace.Sum64())
	}
	assert.NotEqual(t, wildRun(1).trace.Sum64(), wildRun(2).trace.Sum64())
}

func TestLarge(t *testing.T) {
	w := newWorld(1, ring.Partitions)
	require.True(t, w.found(*large, 2*sec), w.log)
	w.startLoad()
	spendRest := w.spendIdleKeys(1000)
	w.load.patience = 2500 * ms
	for _, fault := range []func(*node){
		func(n *node) { n.crash(false) },
		func(n *node) { n.crash(true) },
		(*node).leave,
		func(*node) { w.join() },
	} {
		fault(w.holders()[0])
		w.mustSettle(15*sec, "a fault")
	}
	spendRest()
	w.drain()
	w.check(0, 50*ms, invariant.Report.Safe)
	requireClean(t, w)
}
