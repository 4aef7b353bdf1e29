package caller

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence/window"
)

func TestLoadShedsOnlyWhileAnswersAreLate(t *testing.T) {
	const patience = 15 * window.Millisecond
	var l Load
	now := window.Second
	round := func(calls int, late bool) (shed bool) {
		for range calls {
			call := &Call{Patience: patience, orphan: late}
			if l.open.Add(1); late {
				l.gaveUp(call)
			}
			l.ended(call, true)
		}
		now += loadRound
		return l.Sheds(now, patience)
	}
	l.open.Store(5000)
	assert.False(t, round(1000, false), "many open calls are no harm while they are in time")
	assert.True(t, round(1000, true))
	assert.False(t, l.Sheds(now, window.Second), "a patient call is never shed")
	for i := 0; round(1000, false); i++ {
		require.Less(t, i, 100, "the bound rises again")
	}
	now += calmAfter
	round(0, false)
	assert.False(t, l.Strained(now))
}

func TestLoadShedsOnASlowMachineThatHearsNothing(t *testing.T) {
	const patience = 5 * window.Millisecond
	openWhenShedding := func(answeredEachRound int64) int64 {
		var l Load
		for now := window.Second; !l.Sheds(now, patience) && l.open.Load() < 10_000; now += loadRound {
			for range 20 {
				l.open.Add(1)
				l.gaveUp(&Call{Patience: patience})
			}
			l.inTime.Add(answeredEachRound)
		}
		return l.open.Load()
	}
	assert.Less(t, openWhenShedding(0), int64(1000))
	assert.EqualValues(t, 10_000, openWhenShedding(10), "one silent holder of three")
	assert.EqualValues(t, 10_000, openWhenShedding(1), "a silent holder has the key that most calls are for")
}
