package window_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence/window"
)

const longPause = 8 * ms

// longLog has admissions that all fit in one day.
func longLog(admissions window.Micros) (table *window.Table, q *window.Query, now window.Micros) {
	table, q = authored(1, true), take("k", 1e9, day)
	for i := range admissions {
		table.Apply(start+i*longPause, q, nil)
	}
	return table, q, start + admissions*longPause
}

func TestLongLogIsBoundedAndHoldsLittleLonger(t *testing.T) {
	const admissions = 10_000_000
	table, q, now := longLog(admissions)
	assert.Less(t, table.Bytes(), 1<<20)
	other := authored(2, true)
	copyAll(t, table, other, now, now, 1000)
	for _, oldest := range []window.Micros{0, 12345, admissions / 2, admissions - 2} {
		halved := take("k", int64(admissions-oldest), day)
		v := other.Apply(now, halved, nil)
		exact := start + oldest*longPause + day - now
		require.False(t, v.Allowed)
		assert.GreaterOrEqual(t, v.RetryAfter, exact)
		assert.LessOrEqual(t, v.RetryAfter, exact+day/10_000)
	}
	q.Limits[0].Window = 2 * day
	assert.EqualValues(t, 1e9-admissions-1, table.Apply(now, q, nil).Remaining)
	assert.Less(t, table.Bytes(), 1<<20)
}

func TestExactTimesAgeIntoBuckets(t *testing.T) {
	table, q := window.NewTable(0), take("k", 50, window.Second)
	q.Limits = append(q.Limits, window.Limit{Count: 1e9, Window: 30 * day, Grain: day})
	table.Apply(start, q, nil)
	before := table.Bytes()
	for i := range window.Micros(200_000) {
		require.EqualValues(t, max(40, 48-i), table.Apply(start+(i+1)*100*ms, q, nil).Remaining)
	}
	assert.Less(t, table.Bytes()-before, 2000)
}

func BenchmarkLongLog(b *testing.B) {
	table, q, now := longLog(10_000_000)
	reserving := *q
	reserving.Reserve = true
	for name, step := range map[string]func(){
		"denial": func() { table.Apply(now, take("k", 5_000_000, day), nil) },
		"refund": func() { table.Apply(now, doing(window.Refund, q, ""), nil); table.Apply(now, q, nil) },
		"undo":   func() { table.Apply(now, doing(window.Undo, q, table.Apply(now, &reserving, nil).Receipt), nil) },
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				step()
			}
		})
	}
}
