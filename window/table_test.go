package window_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence/window"
)

func take(key string, count int64, span window.Micros) *window.Query {
	return &window.Query{Rule: "r", Key: key, Cost: 1, Limits: []window.Limit{{Count: count, Window: span}}}
}

func left(table *window.Table, now window.Micros, q *window.Query) int64 {
	peek := *q
	peek.Op = window.Peek
	return table.Apply(now, &peek, nil).Remaining
}

func ExampleTable() {
	table := window.NewTable(0)
	q := &window.Query{Rule: "vendor", Key: "acme", Cost: 1, Limits: []window.Limit{{Count: 2, Window: window.Second}}}
	for _, now := range []window.Micros{0, 400, 800, 1000} {
		v := table.Apply(now*window.Millisecond, q, nil)
		fmt.Println(v.Allowed, v.RetryAfter.Duration())
	}
	// Output:
	// true 0s
	// true 0s
	// false 200ms
	// true 0s
}

func TestSweepFreesIdleKeysInBoundedSteps(t *testing.T) {
	table := window.NewTable(0)
	for i := range 10_000 {
		table.Apply(start, take(fmt.Sprint(i), 5, window.Micros(1+i%2*99)*window.Second), nil)
	}
	now := start + 2*window.Second
	for range 100 {
		before := table.Len()
		table.Sweep(now, 100)
		require.LessOrEqual(t, before-table.Len(), 100)
	}
	require.Equal(t, 5000, table.Len())
	for i := range 10_000 {
		require.Equal(t, i%2 == 1, table.Has("r", fmt.Sprint(i)))
	}
	table.Sweep(start+100*window.Second, 5000)
	assert.Zero(t, table.Len())
	assert.Zero(t, table.Bytes())
}

func TestMemoryFollowsUse(t *testing.T) {
	exact, bucketed := window.NewTable(0), window.NewTable(0)
	q := take("k", 1e9, 100*window.Second)
	exact.Apply(start, q, nil)
	empty := exact.Bytes()
	inBuckets := take("k", 1e9, 100*window.Second)
	inBuckets.Limits[0].Grain = 10 * window.Second
	for i := range window.Micros(300_000) {
		exact.Apply(start+i*ms, q, nil)
		bucketed.Apply(start+i*ms, inBuckets, nil)
	}
	assert.Less(t, exact.Bytes()-empty, 6*100_000)
	assert.Less(t, bucketed.Bytes()-empty, 200)
	exact.Apply(start+399_990*ms, q, nil)
	assert.Less(t, exact.Bytes()-empty, 300)
}

func TestExportMissesNoKeyWhileTheTableChanges(t *testing.T) {
	random, from, to := rand.New(rand.NewPCG(1, 1)), authored(1, true), authored(2, true)
	lasting := func(i int) *window.Query { return take(fmt.Sprint("lasting", i), 5, 1e6*window.Second) }
	for i := range 2000 {
		from.Apply(start, lasting(i), nil)
		from.Apply(start, take(fmt.Sprint(i), 5, window.Micros(1+random.IntN(100))*window.Second), nil)
	}
	for at, now := window.Position(0), start; now == start || at != window.Position(0); now += window.Second {
		var chunk []byte
		chunk, at = from.Export(now, at, 500, nil)
		require.NoError(t, to.Import(now, chunk))
		from.Sweep(now, 1000)
		from.Apply(now, take(fmt.Sprint("new", now), 5, window.Second), nil)
	}
	for i := range 2000 {
		require.EqualValues(t, 4, left(to, start, lasting(i)))
	}
}

func TestPeekStoresNothing(t *testing.T) {
	table := window.NewTable(0)
	assert.EqualValues(t, 5, left(table, start, take("k", 5, window.Second)))
	assert.Zero(t, table.Len())
}

func FuzzImport(f *testing.F) {
	q := &window.Query{Rule: "r", Key: "k", Cost: 1, Limits: everyKind(), Reserve: true}
	for _, table := range []*window.Table{window.NewTable(0), authored(1, false)} {
		var patch []byte
		for i, op := range []window.Op{window.Take, window.Take, window.Refund, window.Take} {
			q.Op = op
			table.Apply(start+window.Micros(i)*ms, q, &patch)
		}
		f.Add(patch, table.Whole(start, "r", "k", nil))
	}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		table := authored(2, false)
		_, _ = table.Merge(start, "r", "k", first)
		_, _ = table.Merge(start, "r", "k", second)
		for _, op := range []window.Op{window.Take, window.Refund, window.Take} {
			v := table.Apply(start, doing(op, q, ""), nil)
			require.True(t, v.Remaining >= 0 && v.Remaining <= 900, v)
		}
		table.Export(start, 0, 1000, nil)
	})
}
