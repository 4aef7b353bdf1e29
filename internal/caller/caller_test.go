package caller_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence/internal/budget"
	"github.com/ringfence-go/ringfence/internal/caller"
	"github.com/ringfence-go/ringfence/internal/cluster"
	"github.com/ringfence-go/ringfence/internal/degraded"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/internal/wire"
	"github.com/ringfence-go/ringfence/window"
)

const self, owner, successor peer.ID = 1, 2, 3

type rig struct {
	*caller.State
	t    *testing.T
	step peer.Step
}

type sent struct {
	to     peer.ID
	ticket peer.Ticket
	order  peer.Order
}

func start(t *testing.T) *rig {
	share := &degraded.Share{Admitted: window.NewTable(0), Unsent: window.NewTable(1 << 20), Known: window.NewTable(0), Budget: budget.New(1 << 30)}
	r := &rig{t: t, State: caller.New(caller.Config{Self: self, Load: &caller.Load{}, Partitions: 1, Timeout: 3 * window.Second, Share: share})}
	r.pass(window.Second)
	r.enter(1, owner, false)
	return r
}

func (r *rig) enter(term uint64, owner peer.ID, cutOff bool) {
	epoch := &cluster.Epoch{Terms: [][]cluster.Term{{{Since: term, Owner: owner}}}}
	r.SetStanding(&r.step, &cluster.Standing{Epoch: epoch, Shares: 3, CutOff: cutOff})
}

func (r *rig) pass(d window.Micros) {
	r.step.Now.Timers += d
	r.step.Now.Windows += d
	r.Tick(&r.step)
}

func (r *rig) submit(op window.Op) *caller.Call {
	call := &caller.Call{Query: window.Query{Op: op, Rule: "r", Key: "k", Cost: 1, Limits: []window.Limit{{Count: 6, Window: 600 * window.Second}}}}
	r.Submit(&r.step, call)
	return call
}

func (r *rig) sent() (all []sent) {
	for to, message, ok := r.step.Next(); ok; to, message, ok = r.step.Next() {
		in := wire.NewReader(message)
		peer.ReadHeader(&in)
		all = append(all, sent{to, peer.ReadTicket(&in), peer.ReadOrder(&in)})
	}
	return all
}

func (r *rig) answer(to sent, v window.Verdict) {
	var (
		reply  peer.Step
		result wire.Buffer
	)
	(&peer.Result{Verdict: v}).Append(&result)
	reply.SendAnswer(peer.Header{}, to.to, &to.ticket, result[1:])
	_, message, _ := reply.Next()
	require.NoError(r.t, r.Receive(&r.step, message))
}

func TestCallIsRepeatedUntilItIsAnswered(t *testing.T) {
	r := start(t)
	call := r.submit(window.Take)
	r.pass(peer.ResendAfter)
	r.enter(2, successor, false)
	tries := r.sent()
	require.Len(t, tries, 3)
	assert.Equal(t, sent{successor, tries[1].ticket, peer.Order{Repeated: true, FirstTerm: 1}}, tries[2])
	assert.Empty(t, r.TakeEnded(nil))

	r.answer(tries[2], window.Verdict{Allowed: true})
	r.answer(tries[0], window.Verdict{})
	assert.Equal(t, []*caller.Call{call}, r.TakeEnded(nil))
	assert.True(t, call.Result.Allowed)
}

func TestSilenceEndsInThePolicyOrInAnError(t *testing.T) {
	r := start(t)
	take, refund := r.submit(window.Take), r.submit(window.Refund)
	r.pass(3 * window.Second)
	assert.Len(t, r.TakeEnded(nil), 2)
	assert.Equal(t, []peer.Cause{peer.TimedOut, peer.Unanswered}, []peer.Cause{take.Result.Cause, refund.Result.Cause})
	assert.True(t, take.Result.Allowed)
}

func TestDenialIsRepeatedUntilQuotaIsFreed(t *testing.T) {
	r := start(t)
	call := r.submit(window.Take)
	r.answer(r.sent()[0], window.Verdict{RetryAfter: window.Second})
	r.pass(window.Millisecond)
	var v window.Verdict
	require.EqualValues(t, 1, r.Repeat(&v, r.step.Now, &call.Query, &call.Behalf.Turn))
	assert.Equal(t, 999*window.Millisecond, v.RetryAfter)

	r.submit(window.Reset)
	r.answer(r.sent()[0], window.Verdict{Allowed: true})
	assert.Zero(t, r.Repeat(&v, r.step.Now, &call.Query, &call.Behalf.Turn))
}

func TestShareIsKeptUntilTheOwnerHasIt(t *testing.T) {
	r := start(t)
	r.enter(1, owner, true)
	for i := range 3 {
		assert.Equal(t, i < 2, r.submit(window.Take).Result.Allowed)
	}
	require.False(t, r.CanOffer())
	r.enter(1, owner, false)
	r.Offer(&r.step, r.Share.Unsent.TakeOut(r.step.Now.Windows, nil))
	r.pass(60 * window.Second)
	assert.Equal(t, 1, r.Share.Admitted.Len())

	tries := r.sent()
	require.Len(t, tries, 2)
	r.answer(tries[1], window.Verdict{})
	r.pass(peer.TickEvery)
	assert.Zero(t, r.Share.Admitted.Len())
}
