package window_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ringfence-go/ringfence/window"
)

const day = 86_400 * window.Second

func commit(t require.TestingT, owner, backup *window.Table, now window.Micros, q *window.Query) window.Verdict {
	var patch []byte
	v := owner.Apply(now, q, &patch)
	holes, err := backup.Merge(now, q.Rule, q.Key, patch)
	require.NoError(t, err)
	require.Empty(t, holes)
	return v
}

// Windows change and change back, while owner and backup trade places.
func TestBackupDecidesAsItsOwnerWouldAcrossWindowChanges(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		alone, owner, backup, now := window.NewTable(0), window.NewTable(1<<40), window.NewTable(2<<40), start
		for range rapid.IntRange(1, 60).Draw(t, "steps") {
			now += rapid.SampledFrom([]window.Micros{0, 1, 2, 5, 11}).Draw(t, "pause") * window.Second
			q := take("k", 20, rapid.SampledFrom([]window.Micros{4, 10, 100}).Draw(t, "window")*window.Second)
			if rapid.IntRange(0, 4).Draw(t, "handoff") == 0 {
				owner, backup = backup, owner
			}
			require.Equal(t, alone.Apply(now, q, nil), commit(t, owner, backup, now, q))
		}
	})
}

func TestShortLogIsNotSeededAgainAfterManyOwners(t *testing.T) {
	q := take("k", 50, window.Second)
	q.Limits = append(q.Limits, window.Limit{Count: 1e6, Window: 30 * day, Tick: day})
	now, table := day+window.Second, window.NewTable(0)
	for owner := range uint64(200) {
		next := window.NewTable(owner << 32)
		copyAll(t, table, next, now, now, 1<<20)
		require.EqualValues(t, 49, next.Apply(now, q, nil).Remaining, owner)
		table, now = next, now+2*window.Second
	}
}

func TestBackupForgetsPeriodsThatHaveEnded(t *testing.T) {
	owner, backup := window.NewTable(0), window.NewTable(1<<40)
	for period := range window.Micros(90) {
		q := take("k", 5, day)
		q.Limits[0].Special = window.InFlight - 1 - period
		commit(t, owner, backup, start+period*day, q)
	}
	assert.Less(t, backup.Bytes(), owner.Bytes()+300)
}

func TestRecordBesideSlotsChargesTheOldWindow(t *testing.T) {
	table, old, recorded := window.NewTable(0), take("k", 10, 60*window.Second), take("k", 10, 30*window.Second)
	table.Apply(start, old, nil)
	recorded.Op, recorded.Cost = window.Record, 9
	recorded.Limits = append(recorded.Limits, window.Limit{Count: 4, Window: window.Second, Special: window.InFlight})
	table.Apply(start, recorded, nil)
	assert.Zero(t, left(table, start, old))
}

func costing(q *window.Query, cost int64) *window.Query {
	dear := *q
	dear.Cost = cost
	return &dear
}

func TestBackupForgetsAKeyThatItsOwnerSweptFirst(t *testing.T) {
	owner, backup := window.NewTable(0), window.NewTable(1<<40)
	minute, hour, now := take("k", 10, 60*window.Second), take("k", 10, 3600*window.Second), start+60*window.Second
	commit(t, owner, backup, start, minute)
	owner.Sweep(now, 10)
	commit(t, owner, backup, now, costing(hour, 10))
	assert.Zero(t, left(backup, now, minute))
}

// A call that is repeated sends its first patch again.
func TestRepeatedEndSparesALogThatWasStartedAgain(t *testing.T) {
	owner, backup := window.NewTable(0), window.NewTable(1<<40)
	long, short, now := take("k", 10, 2*window.Second), take("k", 10, 500*ms), start+2*window.Second
	commit(t, owner, backup, start, long)
	var ending []byte
	owner.Apply(now, short, &ending)
	_, err := backup.Merge(now, "r", "k", ending)
	require.NoError(t, err)
	commit(t, owner, backup, now, costing(long, 9))

	now += 1100 * ms
	_, err = backup.Merge(now, "r", "k", ending)
	require.NoError(t, err)
	assert.Zero(t, left(backup, now, long))
}
