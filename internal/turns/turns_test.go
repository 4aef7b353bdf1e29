package turns_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/internal/turns"
	"github.com/ringfence-go/ringfence/window"
)

type owner struct {
	*testing.T
	*turns.Keeper
	table *window.Table
	step  peer.Step
}

func newOwner(t *testing.T) *owner {
	o := &owner{T: t, table: window.NewTable(0)}
	o.Keeper = turns.New(1, 0, o.table)
	o.pass(100 * window.Second)
	return o
}

func (o *owner) pass(d window.Micros) {
	o.step.Now.Timers += d
	o.step.Now.Windows += d
	o.Tick(&o.step)
}

func (o *owner) decide(op window.Op, cost int64, turn behalf.Turn) (res peer.Result) {
	q := &window.Query{Op: op, Key: "k", Cost: cost, Limits: []window.Limit{{Count: 5, Window: 60 * window.Second}}}
	if turn.Room != 0 {
		q.Ahead = o.Ahead(o.step.Now.Timers, q, &turn)
	}
	res.Verdict = o.table.Apply(o.step.Now.Windows, q, nil)
	o.Note(&o.step, 2, 0, q, &turn, &res)
	return res
}

func patient(room, serial uint64, age window.Micros) behalf.Turn {
	return behalf.Turn{Room: room, Serial: serial, Age: age, Patience: 3600 * window.Second}
}

func (o *owner) woken() (roomAndSerial [][2]uint64) {
	for _, message, ok := o.step.Next(); ok; _, message, ok = o.step.Next() {
		_, room, serial, err := peer.ReadWake(message)
		require.NoError(o, err)
		roomAndSerial = append(roomAndSerial, [2]uint64{room, serial})
	}
	return roomAndSerial
}

func TestTheOldestGoesFirstAndIsWoken(t *testing.T) {
	o := newOwner(t)
	o.decide(window.Take, 5, behalf.Turn{})
	assert.Equal(t, 60*window.Second, o.decide(window.Take, 1, patient(1, 1, 0)).RetryAfter)
	o.decide(window.Take, 5, patient(2, 1, window.Second))
	assert.Equal(t, 120*window.Second, o.decide(window.Take, 1, patient(1, 1, 0)).RetryAfter)
	o.decide(window.Reset, 1, behalf.Turn{})
	assert.Contains(t, o.woken(), [2]uint64{2, 1})
	assert.False(t, o.decide(window.Take, 1, patient(1, 1, 0)).Allowed)
	assert.True(t, o.decide(window.Take, 5, patient(2, 1, 0)).Allowed)
}

func TestWaitersThatHaveGoneAreDropped(t *testing.T) {
	o := newOwner(t)
	o.decide(window.Take, 4, behalf.Turn{})
	o.decide(window.Take, 5, patient(1, 1, 2))
	o.decide(window.Take, 5, patient(1, 2, 1))
	o.decide(window.Take, 1, patient(2, 1, 0))
	o.pass(7 * window.Second)
	assert.Equal(t, [][2]uint64{{1, 1}}, o.woken())
	o.pass(2 * window.Second)
	assert.Equal(t, [][2]uint64{{1, behalf.Everyone}, {2, 1}}, o.woken())
	assert.True(t, o.decide(window.Take, 1, patient(2, 1, 0)).Allowed)
	assert.False(t, o.Concerns(&window.Query{Op: window.Reset}, &behalf.Turn{}))
}
