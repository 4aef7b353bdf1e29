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
	inBuckets.Limits[0].Tick = 10 * window.Second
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
	random, from, to := rand.New(rand.NewPCG(1, 1)), window.NewTable(0), window.NewTable(1<<40)
	lasting := func(i int) *window.Query { return take(fmt.Sprint("lasting", i), 5, 1e6*window.Second) }
	for i := range 2000 {
		from.Apply(start, lasting(i), nil)
		from.Apply(start, take(fmt.Sprint(i), 5, window.Micros(1+random.IntN(100))*window.Second), nil)
	}
	for at, now := (window.Position{}), start; now == start || at != (window.Position{}); now += window.Second {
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

func TestHugeLogTravelsInBoundedChunks(t *testing.T) {
	from, to, q := window.NewTable(0), window.NewTable(1<<40), take("k", 1e6, 3600*window.Second)
	for i := range window.Micros(600_000) {
		from.Apply(start+i*ms, q, nil)
	}
	now := start + 600*window.Second
	for at, first := (window.Position{}), true; first || at != (window.Position{}); first = false {
		var chunk []byte
		chunk, at = from.Export(now, at, 1000, nil)
		require.Less(t, len(chunk), 512<<10)
		require.NoError(t, to.Import(now, chunk))
	}
	assert.EqualValues(t, 400_000, left(to, now, q))
}

func TestHolesAreFilled(t *testing.T) {
	owner, backup, q := window.NewTable(0), window.NewTable(1<<40), take("k", 10, window.Second)
	var first, last []byte
	owner.Apply(start, q, &first)
	owner.Apply(start, q, nil)
	owner.Apply(start+ms, q, nil)
	owner.Apply(start+2*ms, q, &last)
	_, err := backup.Merge(start, "r", "k", first)
	require.NoError(t, err)
	holes, err := backup.Merge(start+2*ms, "r", "k", last)
	require.NoError(t, err)
	require.NotEmpty(t, holes)

	patch, err := owner.Fill(start+2*ms, "r", "k", holes, nil)
	require.NoError(t, err)
	holes, err = backup.Merge(start+2*ms, "r", "k", patch)
	require.NoError(t, err)
	assert.Empty(t, holes)
	assert.EqualValues(t, 6, left(backup, start+2*ms, q))
}

func TestWritersAddUpAndKnownEntriesKeepTheirTimes(t *testing.T) {
	a, b, q := window.NewTable(0), window.NewTable(1<<40), take("k", 10, window.Second)
	a.Apply(start, q, nil)
	b.Apply(start, q, nil)
	copyAll(t, b, a, start, start, 100)
	copyAll(t, b, a, start, start+500*ms, 100)
	assert.EqualValues(t, 8, left(a, start+999*ms, q))
	assert.EqualValues(t, 10, left(a, start+1000*ms, q))
}

func TestPeekStoresNothing(t *testing.T) {
	table := window.NewTable(0)
	assert.EqualValues(t, 5, left(table, start, take("k", 5, window.Second)))
	assert.Zero(t, table.Len())
}

func FuzzImport(f *testing.F) {
	table := window.NewTable(0)
	for i := range window.Micros(5) {
		table.Apply(start+i*ms, take("k", 9, window.Second), nil)
	}
	chunk, _ := table.Export(start, window.Position{}, 1000, nil)
	f.Add(chunk, chunk)
	f.Fuzz(func(t *testing.T, first, second []byte) {
		table, q := window.NewTable(0), take("k", 9, window.Second)
		_, _ = table.Import(start, first), table.Import(start, second)
		v := table.Apply(start, q, nil)
		require.True(t, v.Remaining >= 0 && v.Remaining <= 9, v)
		for at := range 3 {
			table.Export(start, window.Position{Records: uint32(at)}, 1000, nil)
		}
	})
}

func TestProvisionalAdmissionsDoNotStopSeeding(t *testing.T) {
	owner, cutOff := window.NewTable(0), window.NewProvisionalTable(1<<40)
	before, after := take("k", 10, window.Second), take("k", 10, 2*window.Second)
	for range 4 {
		owner.Apply(start, before, nil)
	}
	cutOff.Apply(start, after, nil)
	copyAll(t, cutOff, owner, start, start, 100)
	assert.EqualValues(t, 4, owner.Apply(start, after, nil).Remaining)
}
