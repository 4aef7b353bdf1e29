package window_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ringfence-go/ringfence/window"
)

// A copy that is out of date frees quota while the writer goes on, perhaps in the
// same entry. Once they have merged, no more is free than the copy knew of.
func TestFreeingOnAStaleCopySparesLaterAdmissions(t *testing.T) {
	const count = 1000
	rapid.Check(t, func(t *rapid.T) {
		limit := rapid.SampledFrom([]window.Limit{
			{Count: count, Window: day},
			{Count: count, Window: 30 * day, Tick: day},
			{Count: count, Window: day, Special: window.InFlight - 1},
		}).Draw(t, "limit")
		q := &window.Query{Rule: "r", Key: "k", Cost: 1, Limits: []window.Limit{limit}}
		writer, stale, now := window.NewTable(0), window.NewTable(1<<40), start
		admit := func() (admitted int64) {
			for _, pause := range rapid.SliceOfN(rapid.SampledFrom([]window.Micros{0, ms}), 1, 5).Draw(t, "pauses") {
				now += pause
				require.True(t, writer.Apply(now, q, nil).Allowed)
				admitted++
			}
			return admitted
		}
		known := admit()
		copyAll(t, writer, stale, now, now, 1000)
		free := *q
		free.Op, free.Cost = rapid.SampledFrom([]window.Op{window.Refund, window.Reset}).Draw(t, "op"), known
		require.EqualValues(t, count, stale.Apply(now, &free, nil).Remaining)

		later := admit()
		copyAll(t, stale, writer, now, now, 1000)
		copyAll(t, writer, stale, now, now, 1000)
		require.Equal(t, count-later, left(writer, now, q))
		require.Equal(t, count-later, left(stale, now, q))
	})
}

func TestASlotThatHasEndedIsNotHeldForRenewal(t *testing.T) {
	table, q := window.NewTable(0), take("k", 3, window.Second)
	q.Limits[0].Special = window.InFlight
	oldest := table.Apply(start, q, nil).Receipt
	released := table.Apply(start, q, nil).Receipt
	q.Op, q.Receipt = window.Release, released
	table.Apply(start, q, nil)

	q.Op = window.Renew
	assert.False(t, table.Holds(start, q))
	q.Receipt = oldest
	assert.True(t, table.Holds(start+window.Second-1, q))
	assert.False(t, table.Holds(start+window.Second, q))
}

func TestUndoAfterAResetSparesLaterAdmissions(t *testing.T) {
	table, q := window.NewTable(0), take("k", 10, window.Second)
	q.Undoable = true
	undo, reset := *q, *q
	undo.Op, undo.Receipt, reset.Op = window.Undo, table.Apply(start, q, nil).Receipt, window.Reset
	table.Apply(start, &reset, nil)
	table.Apply(start, q, nil)
	assert.EqualValues(t, 9, table.Apply(start, &undo, nil).Remaining)
}
