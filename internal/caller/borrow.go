package caller

import (
	"cmp"

	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/internal/degraded"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/internal/wire"
	"github.com/ringfence-go/ringfence/window"
)

// MayHaveCredit is false if Spend would be. It lets most calls pass by without the lock.
func (c *State) MayHaveCredit() bool { return c.loans.Load() > 0 }

// spendable leaves out a call that needs more than a yes from the owner.
func spendable(q *window.Query, by *behalf.Step) bool {
	return (q.Op == window.Take && (!q.Reserve || q.Tentative) || q.Op == window.Peek && q.Glance) && by.Turn.Age == 0 && !by.Origin.Repeated && q.Lendable()
}

func (cr *credit) covers(now peer.Now, q *window.Query) bool {
	return cr.open && cr.left >= q.Cost && !cr.origins.Full() && now.Timers-cr.askedAt.Timers < window.LoanLife && now.Windows-cr.askedAt.Windows < window.LoanLife &&
		cr.terms == window.Digest(q.Limits)
}

// runsOut reports whether the key's next call, which would get another loan, is likely to find this one used up or ended.
func (cr *credit) runsOut(age window.Micros, cost, used int64) bool {
	calls := used / cost
	return calls >= window.LeastCallsInLoan && (cr.left < cost || window.LoanLife-age < usageSpan/window.Micros(calls))
}

// Spend answers from a loan, if it can. It then says how many calls on the key it has answered so, and whether to RenewLoan.
func (c *State) Spend(v *window.Verdict, now peer.Now, q *window.Query, by *behalf.Step) (spends uint32, renew bool) {
	if c.loans.Load() == 0 || !spendable(q, by) {
		return 0, false
	}
	cr, _ := c.credits.find(degraded.NameOf(q), q.Rule, q.Key)
	if cr == nil || !cr.covers(now, q) {
		return 0, false
	}
	if after := now.Windows - cr.askedAt.Windows; q.Op == window.Take {
		cr.left, cr.remaining = cr.left-q.Cost, cr.remaining-q.Cost
		renew = cr.runsOut(after, q.Cost, cr.used.add(now.Timers, q.Cost)) && c.Load.awaited.Load() < renewBelow
		if by.Origin.Client != 0 {
			cr.origins.Add(&by.Origin)
		}
		if cr.spending.Add(after, q.Cost); q.Revocable || q.Tentative {
			v.Receipt = cr.loan.Receipt(now.Windows-cr.arrivedAt, q.Cost)
		}
	}
	v.Allowed, v.FromCredit, v.Tightest, v.Remaining, v.ResetAfter = true, true, cr.tightest, max(0, cr.remaining), cr.resetAfter
	cr.spends = max(1, cr.spends+1)
	return cr.spends, renew
}

// RenewLoan trades a key's loan for the next, in a call that nobody waits for.
func (c *State) RenewLoan(st *peer.Step, spent *window.Query) {
	cr, position := c.credits.find(degraded.NameOf(spent), spent.Rule, spent.Key)
	if cr == nil || !cr.open || !c.mayBorrow() {
		return
	}
	q := window.Query{
		Op: window.Peek, Glance: true, Rule: cr.query.Rule, Key: cr.query.Key, Cost: spent.Cost, Limits: spent.Limits, Override: spent.Override,
		Credit: c.closeLoan(cr),
	}
	c.askForLoan(st.Now, position, &q, cr.used.add(st.Now.Timers, 0))
	c.Submit(st, &Call{Query: q, orphan: true})
}

func (c *State) mayBorrow() bool {
	return !c.standing.Leaving && c.term.Backup != 0 && len(c.standing.Unreached) == 0
}

// borrow has a call repay the key's loan if that is of no more use, and ask for the next if the key is busy.
func (c *State) borrow(now peer.Now, call *Call) {
	q := &call.Query
	wants := q.Op == window.Take && spendable(q, &call.Behalf) && c.mayBorrow()
	if q.Credit != nil || !wants && (!q.RecallsLoans() || c.loans.Load() == 0) {
		return
	}
	name := degraded.NameOf(q)
	cr, position := c.credits.find(name, q.Rule, q.Key)
	if cr == nil && wants && c.credits.turnsBusy(now.Timers, name) {
		cr, position = c.credits.add(now.Timers, name, q)
		cr.used.add(now.Timers, (busyCalls-1)*q.Cost)
	}
	if cr == nil {
		return
	}
	if cr.open && (!wants || !cr.covers(now, q)) {
		q.Credit = c.closeLoan(cr)
	}
	if !wants {
		return
	}
	if used := cr.used.add(now.Timers, q.Cost); !cr.open && !cr.asking && now.Timers >= cr.quietUntil {
		c.askForLoan(now, position, q, used)
	}
}

// askForLoan always wants something, since only the answer to that ends the asking.
func (c *State) askForLoan(now peer.Now, position int32, q *window.Query, used int64) {
	cr := &c.credits.all[position]
	q.Credit = cmp.Or(q.Credit, &window.Credit{})
	q.Credit.Want, cr.asking, cr.recalled, c.credits.due[position] = max(1, used), true, false, now.Timers+repayAfter
}

func (c *State) closeLoan(cr *credit) *window.Credit {
	repayment := &window.Credit{Repaid: cr.loan.Marks, Spent: cr.spending.Bytes(), Origins: cr.origins.Bytes()}
	cr.open, cr.loan, cr.spending, cr.origins = false, window.Loan{}, window.NewSpending(len(repayment.Spent)), cr.origins[:0]
	c.loans.Add(-1)
	return repayment
}

func (c *State) repay(st *peer.Step, q window.Query, repayment *window.Credit) {
	q.Op, q.Cost, q.Reserve, q.Credit = window.Repay, 0, false, repayment
	c.Submit(st, &Call{Query: q, orphan: true})
}

// endBorrowing follows the end of a call that had a part about loans.
func (c *State) endBorrowing(st *peer.Step, call *Call, res *peer.Result) {
	q := &call.Query
	if len(q.Credit.Repaid) > 0 && res.Cause != peer.Exact && q.Op != window.Repay {
		c.repay(st, *q, &window.Credit{Repaid: q.Credit.Repaid, Spent: q.Credit.Spent, Origins: q.Credit.Origins})
	}
	cr, position := c.credits.find(degraded.NameOf(q), q.Rule, q.Key)
	if q.Credit.Want == 0 || cr == nil {
		return
	}
	loan := peer.ReadLoan(res.Loan, c.Self, call.id)
	if call.tries > 1 || res.Cause != peer.Exact {
		c.noteDoubtfulAsk(call, loan.Marks)
	}
	if cr.asking = false; loan.Amount == 0 {
		cr.quietUntil, cr.used = st.Now.Timers+quietFor, usage{}
		return
	}
	cr.open, cr.loan, cr.left, cr.askedAt, cr.terms = true, loan, loan.Amount, call.madeAt, window.Digest(q.Limits)
	cr.remaining, cr.resetAfter, cr.tightest, cr.query.Limits = res.Remaining, res.ResetAfter, res.Tightest, q.Limits
	cr.arrivedAt, c.credits.due[position] = st.Now.Windows, call.madeAt.Timers+repayAfter
	if c.loans.Add(1); cr.recalled || c.standing.Leaving {
		c.repay(st, cr.query, c.closeLoan(cr))
	}
}

// Recall gives a loan back at once. One that is still on its way goes back when it comes.
func (c *State) Recall(st *peer.Step, message []byte) error {
	r := wire.NewReader(message)
	peer.ReadHeader(&r)
	q := window.Query{Rule: r.Text(), Key: r.Text()}
	if cr, _ := c.credits.find(degraded.NameOf(&q), q.Rule, q.Key); cr != nil {
		if cr.recalled, cr.quietUntil = true, st.Now.Timers+quietFor; cr.open {
			c.repay(st, cr.query, c.closeLoan(cr))
		}
	}
	for loans := wire.NewReader(r.Bytes()); loans.More(); {
		if askID, mark := loans.Uint(), loans.Bytes(); loans.Err() == nil {
			c.disown(st, &q, askID, mark)
		}
	}
	return r.SkipFields()
}

// tendCredits repays the loans that have ended, and forgets the keys that are no longer busy.
func (c *State) tendCredits(st *peer.Step) {
	cs, now := &c.credits, st.Now.Timers
	for i := len(cs.due) - 1; i >= 0; i-- {
		if now < cs.due[i] && !c.standing.Leaving {
			continue
		}
		switch cr := &cs.all[i]; {
		case cr.open:
			c.repay(st, cr.query, c.closeLoan(cr))
			cs.due[i] = now + window.Second
		case cr.asking || now < cr.quietUntil:
		default:
			cs.remove(i)
		}
	}
}
