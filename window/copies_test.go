package window_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ringfence-go/ringfence/window"
)

const (
	hour = 3600 * window.Second
	day  = 24 * hour
)

// authored returns a table that writes in the given term.
func authored(term uint32, whole bool) *window.Table {
	table := window.NewTable(term << 20)
	table.SetAuthor(window.Author{Branch: 7, Term: term, Whole: whole})
	return table
}

func commit(t require.TestingT, owner, backup *window.Table, now window.Micros, q *window.Query) window.Verdict {
	var patch []byte
	v := owner.Apply(now, q, &patch)
	for range 2 {
		outcome, err := backup.Merge(now, q.Rule, q.Key, patch)
		require.NoError(t, err)
		require.Zero(t, outcome)
	}
	return v
}

func costing(q *window.Query, cost int64) *window.Query {
	dear := *q
	dear.Cost = cost
	return &dear
}

func doing(op window.Op, q *window.Query, receipt string) *window.Query {
	other := *q
	other.Op, other.Receipt, other.Reserve = op, receipt, false
	return &other
}

func everyKind() []window.Limit {
	const s = window.Second
	return []window.Limit{
		{Count: 20, Window: 4 * s}, {Count: 30, Window: 10 * s, Grain: 2 * s}, {Count: 900, Window: 100 * s},
		{Kind: window.Slots, Count: 9, Window: 6 * s}, {Kind: window.Calendar, Count: 500, Window: day, Name: 1},
		{Kind: window.Tokens, Count: 7, Window: 3 * s, Burst: 25},
	}
}

// Limits change and change back, under every operation, while owner and backup trade places.
func TestBackupDecidesAsItsOwnerWould(t *testing.T) {
	ops := []window.Op{window.Take, window.Take, window.Take, window.Record, window.Settle, window.Undo, window.Release, window.Renew, window.Refund, window.Reset}
	rapid.Check(t, func(t *rapid.T) {
		alone, owner, backup, now := window.NewTable(0), authored(1, true), authored(2, true), start
		limits, receipts, term := everyKind()[:1], [][2]string{{}}, uint32(2)
		for range rapid.IntRange(1, 200).Draw(t, "steps") {
			now += rapid.SampledFrom([]window.Micros{0, 0, 1, 300, 2000, 11000}).Draw(t, "pause") * ms
			switch rapid.IntRange(0, 15).Draw(t, "event") {
			case 5:
				limits = rapid.SliceOfNDistinct(rapid.SampledFrom(everyKind()), 1, 4, rapid.ID).Draw(t, "limits")
			case 6:
				owner, backup, term = backup, owner, term+1
				owner.SetAuthor(window.Author{Branch: 7, Term: term, Whole: true})
			case 7:
				backup = authored(term<<4, true)
				copyAll(t, owner, backup, now, now, 100)
			case 8:
				rapid.SampledFrom([]*window.Table{owner, backup}).Draw(t, "swept").Sweep(now, 1)
			}
			held := rapid.SampledFrom(receipts).Draw(t, "receipt")
			q := &window.Query{
				Op: rapid.SampledFrom(ops).Draw(t, "op"), Rule: "r", Key: "k", Cost: rapid.Int64Range(0, 5).Draw(t, "cost"), Limits: limits,
				Reserve: rapid.Bool().Draw(t, "reserve"), OnlyNamed: rapid.Bool().Draw(t, "only"), Receipt: held[0],
			}
			want := alone.Apply(now, q, nil)
			q.Receipt = held[1]
			got := commit(t, owner, backup, now, q)
			receipts = append(receipts, [2]string{want.Receipt, got.Receipt})
			want.Receipt, got.Receipt = "", ""
			require.Equal(t, want, got)
		}
	})
}

func TestCopyThatMissedAChangeAsksForTheWholeKey(t *testing.T) {
	owner, backup, q := authored(1, true), authored(2, true), take("k", 10, window.Second)
	var patch []byte
	commit(t, owner, backup, start, q)
	owner.Apply(start, q, nil)
	owner.Apply(start+ms, q, &patch)
	outcome, err := backup.Merge(start+ms, "r", "k", patch)
	require.NoError(t, err)
	require.True(t, outcome.Behind)
	assert.False(t, backup.Reflects("r", "k", patch))

	_, err = backup.Merge(start+ms, "r", "k", owner.Whole(start+ms, "r", "k", nil))
	require.NoError(t, err)
	assert.True(t, backup.Reflects("r", "k", patch))
	assert.EqualValues(t, 7, left(backup, start+ms, q))
}

// Two tables go on from one history. However they then meet, each admission counts once.
func TestHistoriesThatPartedAddUp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limit := rapid.SampledFrom(everyKind()).Draw(t, "limit")
		limit.Count, limit.Burst, limit.Window = 1000, 1000, 1000*day
		q, now := &window.Query{Rule: "r", Key: "k", Cost: 1, Limits: []window.Limit{limit}}, start
		var admitted int64
		admit := func(table *window.Table) {
			for range rapid.IntRange(0, 4).Draw(t, "admissions") {
				now += rapid.SampledFrom([]window.Micros{0, ms}).Draw(t, "pause")
				require.True(t, table.Apply(now, q, nil).Allowed)
				admitted++
			}
		}
		tables := []*window.Table{authored(1, false), authored(2, false), authored(3, false)}
		for range rapid.IntRange(1, 12).Draw(t, "steps") {
			pair := rapid.Permutation(tables).Draw(t, "pair")
			admit(pair[0])
			copyAll(t, pair[0], pair[1], now, now, 100)
		}
		for _, pair := range [][2]int{{1, 0}, {2, 0}, {0, 1}, {0, 2}} {
			copyAll(t, tables[pair[0]], tables[pair[1]], now, now, 100)
		}
		for _, table := range tables {
			require.Equal(t, 1000-admitted, left(table, now, q))
		}
	})
}

func TestLateHistoryCountsForEveryWindow(t *testing.T) {
	lost, successor, hourly := authored(1, true), authored(2, false), take("k", 10, hour)
	lost.Apply(start, costing(hourly, 10), nil)
	longer := take("k", 10, 2*hour)
	require.True(t, successor.Apply(start+ms, longer, nil).Allowed)
	copyAll(t, lost, successor, start+2*ms, start+2*ms, 100)
	assert.Zero(t, left(successor, start+hour-1, hourly))
	assert.Zero(t, left(successor, start+2*hour-1, longer))
}

func TestStaleCopyBringsBackNothingThatWasFreed(t *testing.T) {
	for _, op := range []window.Op{window.Refund, window.Reset, window.Undo} {
		owner, stale, q := authored(1, true), authored(2, true), take("k", 10, hour)
		q.Reserve = true
		receipt := commit(t, owner, stale, start, q).Receipt
		owner.Apply(start, doing(op, q, receipt), nil)
		owner.Sweep(start+hour/2, 10)
		copyAll(t, stale, owner, start+hour/2, start+hour/2, 100)
		assert.EqualValues(t, 10, left(owner, start+hour/2, q), op)
	}
}

func TestKnownEntriesKeepTheirTimes(t *testing.T) {
	a, b, q := authored(1, false), authored(2, false), take("k", 10, window.Second)
	a.Apply(start, q, nil)
	b.Apply(start, q, nil)
	copyAll(t, b, a, start, start, 100)
	copyAll(t, b, a, start, start+500*ms, 100)
	assert.EqualValues(t, 8, left(a, start+999*ms, q))
	assert.EqualValues(t, 10, left(a, start+1000*ms, q))
}

func TestKeyDoesNotGrowWithItsWriters(t *testing.T) {
	sizeAfter := func(owners uint32) int {
		table := window.NewTable(0)
		for i := range uint32(68) {
			now := start + window.Micros(i)*window.Second
			if i < owners {
				next := authored(i+1, true)
				copyAll(t, table, next, now, now, 1<<20)
				table = next
			}
			for k := range 310 {
				q := take(fmt.Sprint(k), 1e6, 30*day)
				q.Limits[0].Grain = day
				require.EqualValues(t, 1e6-1-i, table.Apply(now, q, nil).Remaining)
			}
		}
		// What is kept for repeated calls goes within a minute.
		for k := range 310 {
			q := take(fmt.Sprint(k), 1e6, 30*day)
			q.Limits[0].Grain = day
			table.Apply(start+200*window.Second, q, nil)
		}
		return table.Bytes()
	}
	assert.Equal(t, sizeAfter(1), sizeAfter(68))
}

func TestDegradedAdmissionsLeaveNoTraceButTheirEntries(t *testing.T) {
	owner, q := authored(1, true), take("k", 100, day)
	owner.Apply(start, q, nil)
	before := owner.Bytes()
	for i := range uint32(10) {
		share, now := window.NewTable(i<<10), start+window.Micros(i)*window.Second
		share.Apply(now, q, nil)
		require.NoError(t, owner.Import(now, share.TakeOut(now, nil)))
	}
	assert.EqualValues(t, 89, left(owner, start+hour, q))
	assert.LessOrEqual(t, owner.Bytes()-before, 80)
}

func TestBackupForgetsPeriodsThatHaveEnded(t *testing.T) {
	owner, backup, first := authored(1, true), authored(2, true), 0
	for period := range window.Micros(90) {
		q := take("k", 5, day)
		q.Limits[0].Kind, q.Limits[0].Name = window.Calendar, int64(period)
		if commit(t, owner, backup, start+period*day, q); period == 3 {
			first = backup.Bytes()
		}
	}
	assert.LessOrEqual(t, backup.Bytes(), first)
}
