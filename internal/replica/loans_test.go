package replica_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/window"
)

func TestHeldCallThatIsSentAgainIsChargedOnce(t *testing.T) {
	h := start(t)
	h.drop = func(k peer.Kind) bool { return k == peer.Recall } // the borrower is slow
	send := func(id uint64, repeated bool, q window.Query) peer.Result {
		q.Rule, q.Key, q.Limits = "r", "k", []window.Limit{{Count: 1000, Window: 60 * window.Second}}
		out := h.step.Begin(peer.Header{Kind: peer.Call, Stamp: peer.Stamp{Since: 1}})
		(&peer.Ticket{Caller: asker, ID: id, Life: 3 * window.Second}).Append(out)
		peer.Order{Repeated: repeated, FirstTerm: 1}.Append(out)
		at := out.Open()
		q.Append(out)
		out.Close(at)
		h.step.Send(a)
		h.answers = []peer.Result{{}}
		h.deliver(asker)
		return h.answers[len(h.answers)-1]
	}
	pass := func(ms window.Micros) { h.step.Now.Timers += ms * 1000; h.step.Now.Windows += ms * 1000 }
	tick := func() { h.states[a].Tick(&h.step); h.deliver(a) }
	first := peer.ReadLoan(send(1, false, window.Query{Cost: 1, Credit: &window.Credit{Want: 200}}).Loan, asker, 1)
	second := peer.ReadLoan(send(2, false, window.Query{Cost: 1, Credit: &window.Credit{Want: 10}}).Loan, asker, 2)
	send(3, false, window.Query{Cost: 200}) // 202 used, 210 lent
	send(4, false, window.Query{Cost: 200}) // 402 used
	// A Record is held when it and one more do not fit beside the loans.
	held := window.Query{Op: window.Record, Cost: 400}
	assert.False(t, send(6, false, held).Allowed, "held")
	for range 6 {
		pass(50)
		tick()
	}
	pass(10)
	send(7, false, window.Query{Op: window.Repay, Credit: &window.Credit{Repaid: first.Marks}})
	assert.EqualValues(t, 188, send(6, true, held).Remaining, "the caller's resend is decided")
	send(8, false, window.Query{Op: window.Repay, Credit: &window.Credit{Repaid: second.Marks}})
	pass(40)
	tick()
	assert.EqualValues(t, 198, send(9, false, window.Query{Op: window.Peek, Cost: 1}).Remaining)
}
