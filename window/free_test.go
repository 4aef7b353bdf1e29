package window_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence/window"
)

func TestASlotThatHasEndedIsNotHeldForRenewal(t *testing.T) {
	table, q := window.NewTable(0), take("k", 3, window.Second)
	q.Limits[0].Kind = window.Slots
	oldest, released := table.Apply(start, q, nil).Receipt, table.Apply(start, q, nil).Receipt
	table.Apply(start, doing(window.Release, q, released), nil)
	assert.False(t, table.Holds(start, doing(window.Renew, q, released)))
	assert.True(t, table.Holds(start+window.Second-1, doing(window.Renew, q, oldest)))
	assert.False(t, table.Holds(start+window.Second, doing(window.Renew, q, oldest)))
}

func TestUndoAfterAResetSparesLaterAdmissions(t *testing.T) {
	for _, onlyNamed := range []bool{false, true} {
		table, q := window.NewTable(0), take("k", 10, window.Second)
		q.Reserve, q.OnlyNamed = true, onlyNamed
		receipt := table.Apply(start, q, nil).Receipt
		table.Apply(start, doing(window.Reset, q, ""), nil)
		table.Apply(start, q, nil)
		assert.EqualValues(t, 9, table.Apply(start, doing(window.Undo, q, receipt), nil).Remaining)
	}
}

func TestWhatIsFreedLeavesNothingToWalk(t *testing.T) {
	for op, kind := range map[window.Op]window.Kind{window.Release: window.Slots, window.Refund: window.Sliding} {
		table, q := window.NewTable(0), take("k", 3, hour)
		q.Limits[0].Kind = kind
		table.Apply(start, q, nil)
		before := table.Bytes()
		for i := range window.Micros(20_000) {
			receipt := table.Apply(start+i*ms, q, nil).Receipt
			require.EqualValues(t, 2, table.Apply(start+i*ms, doing(op, q, receipt), nil).Remaining)
		}
		assert.Less(t, table.Bytes()-before, 400)
	}
}

// Settling and refunding anywhere in a log of many runs, against a plain list.
func TestLongLogIsAmendedAsAPlainList(t *testing.T) {
	type admission struct {
		at      window.Micros
		cost    int64
		receipt string
	}
	for seed := range uint64(20) {
		random, table, now := rand.New(rand.NewPCG(seed, 0)), window.NewTable(0), start
		q, model := take("k", 1e9, 8*window.Second), []admission(nil)
		for range 6000 {
			now += ms * window.Micros(1+random.IntN(4))
			model = slices.DeleteFunc(model, func(a admission) bool { return a.at+q.Limits[0].Window <= now })
			switch i, cost := random.IntN(len(model)+1), random.Int64N(300); {
			case i == len(model) || random.IntN(3) > 0:
				q.Reserve = true
				model = append(model, admission{now, cost, table.Apply(now, costing(q, cost), nil).Receipt})
			case seed%2 == 0:
				if table.Apply(now, costing(doing(window.Settle, q, model[i].receipt), cost), nil); model[i].receipt != "" {
					model[i].cost, model[i].receipt = cost, ""
				}
			default:
				cost *= int64(1 + 300*(random.IntN(200)/199))
				table.Apply(now, costing(doing(window.Refund, q, ""), cost), nil)
				for j := range model {
					taken := min(cost, model[j].cost)
					model[j].cost, cost = model[j].cost-taken, cost-taken
				}
			}
			peek, used := take("k", 1e9, ms*window.Micros(1+random.IntN(8000))), int64(0)
			for _, a := range model {
				if a.at+peek.Limits[0].Window > now {
					used += a.cost
				}
			}
			require.Equal(t, 1e9-used, left(table, now, peek), seed)
		}
	}
}

func TestReceiptThatHasEndedStaysClosedUnderALongerWindow(t *testing.T) {
	table, short, long := window.NewTable(0), take("k", 10, 5*window.Second), take("k", 10, 3600*window.Second)
	short.Reserve = true
	ended := table.Apply(1*window.Second, short, nil)
	table.Apply(4*window.Second, short, nil)
	table.Apply(7*window.Second, long, nil)
	assert.EqualValues(t, 8, table.Apply(8*window.Second, doing(window.Undo, long, ended.Receipt), nil).Remaining)
}
