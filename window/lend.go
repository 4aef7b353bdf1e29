package window

import (
	"math/bits"
	"slices"

	"github.com/ringfence-go/ringfence/internal/wire"
)

const (
	// LeastToLend is the smallest limit on which a loan is made.
	LeastToLend = 100
	// LeastCallsInLoan is how many calls a loan must cover to be worth making.
	LeastCallsInLoan = 2
)

// A Credit is the part of a query that is about loans.
type Credit struct {
	// Repaid is the Marks of a loan, and Spent what its borrower admitted, as Spending has it.
	Repaid, Spent []byte
	// Origins name the calls behind Spent that a remote client may repeat. A table does not read them.
	Origins []byte
	// Want is the cost that it would like to borrow next.
	Want int64
}

// Lendable reports whether a loan could cover calls like this one.
func (q *Query) Lendable() bool {
	for i := range q.Limits {
		// Nodes must agree on which period it is for as long as the loan lasts.
		if l := &q.Limits[i]; l.Capacity() < LeastToLend || l.Kind == Slots || l.Kind == Calendar && l.Window < 2*LoanLife {
			return false
		}
	}
	return q.Cost > 0 && q.Ahead == 0
}

// Digest tells sets of limits apart, but for the time left of a period.
func Digest(limits []Limit) (digest uint64) {
	for _, l := range limits {
		if l.Kind == Calendar {
			l.Window = 0
		}
		for _, n := range [...]int64{int64(l.Kind), l.Count, int64(l.Window), int64(l.Grain), l.Burst, l.Name} {
			digest = bits.RotateLeft64(digest^uint64(n), 29) * 0x9e3779b97f4a7c15
		}
	}
	return digest
}

// amend runs a step of the table's own on a key that may have loans.
func (t *Table) amend(now Micros, q *Query, patch *[]byte, run func(*step)) {
	rec := t.find(q.Rule, q.Key)
	if rec == nil {
		return
	}
	st, before, start := &t.amending, rec.bytes(), len(*patch)
	*st = step{table: t, now: now, rec: rec, patch: (*wire.Buffer)(patch)}
	if run(st); st.wrote {
		t.changed(rec, before)
		t.enter(keyChanged, q.Rule, q.Key, (*patch)[start:])
	}
}

// Lend follows an admission, or a peek that found room. It lends what is wanted, but never so much that others would
// soon run into it, and so nothing as room runs out.
func (t *Table) Lend(now Micros, q *Query, to Borrower, patch *[]byte) (lent Loan) {
	t.amend(now, q, patch, func(st *step) {
		if overridden := st.rec.leftOf(now, overrideLog()); overridden > 0 && overridden < LoanLife || st.crowded(q) || st.acrossMoves(q) != q {
			return
		}
		st.read(q)
		amount := min(q.Credit.Want, maxCost/maxLoans)
		for i := range q.Limits {
			amount = min(amount, (st.left(q, i)-q.Limits[i].Capacity()/16)/4)
			if l := st.find(&q.Limits[i]); l != nil && len(l.loans()) >= maxLoans {
				return
			}
		}
		if amount < LeastCallsInLoan*q.Cost || !q.Lendable() {
			return
		}
		room := make(wire.Buffer, 64)
		marks, stubs := room[:0:24], room[24:24]
		st.eachLog(q, func(limit *Limit, h *header) {
			o := loan{Borrower: to, terms: Digest(q.Limits), amount: amount, start: now}
			if l := st.find(limit); l != nil { // a bucket that has refilled has none
				o.start -= l.skew
			}
			stub := mark{time: o.start, cost: stubMoves}
			if o.keep = o.end() + 2*limit.Length(); limit.Kind == Calendar {
				o.keep = o.start + limit.Window + periodGrace
				stub = mark{time: o.keep}
			}
			l := st.write(h, change{verb: lend, loan: &o})
			mark{writerID: l.writerID, serial: l.edits}.append(&marks)
			if t.stub(l, stub.time, stub.cost).append(&stubs); limit.Kind == Tokens {
				mark{cost: (l.charged - amount) % maxCost}.append(&stubs)
			}
		})
		lent = Loan{amount, marks, stubs}
	})
	return lent
}

// Repay replaces the loan that a query names by what was spent of it. Doing so twice changes nothing.
func (t *Table) Repay(now Micros, q *Query, patch *[]byte) {
	t.amend(now, q, patch, func(st *step) {
		for r := wire.NewReader(q.Credit.Repaid); r.More(); {
			m := readMark(&r)
			for l := range st.rec.logs {
				if l.findLoan(m) >= 0 && l.expiry() > now {
					st.write(l.header, change{verb: repay, mark: m, spent: q.Credit.Spent})
					break
				}
			}
		}
	})
}

// HasLoans reports whether any is out on a query's key.
func (t *Table) HasLoans(now Micros, q *Query) bool {
	if !t.hasLent {
		return false
	}
	if rec := t.find(q.Rule, q.Key); rec != nil {
		for l := range rec.logs {
			if l.loans() != nil && l.expiry() > now {
				return true
			}
		}
	}
	return false
}

// NeedsLoansBack reports whether the answer to a query depends on what has been spent of
// the loans on its key, or would make it wrong to spend more.
func (t *Table) NeedsLoansBack(now Micros, q *Query) bool {
	st, terms := step{table: t, now: now, rec: t.find(q.Rule, q.Key)}, Digest(q.Limits)
	switch {
	case q.Op == Repay || q.Op == List || st.rec == nil:
		return false
	case q.RecallsLoans():
		return true
		// A bucket follows its open receipts from moment to moment.
	case (q.Op == Take && q.Reserve || q.Op.Traits().Frees) && slices.ContainsFunc(q.Limits, Limit.IsBucket):
		return true
	}
	for l := range st.rec.logs {
		if l.expiry() > now && slices.ContainsFunc(l.loans(), func(o loan) bool { return o.terms != terms }) {
			return true
		}
	}
	q = st.acrossMoves(q)
	if st.read(q); !q.Op.Traits().Judges { // it then answers for one more
		return !st.fits(q, q.Cost+1)
	}
	return !st.fits(q, q.Ahead+q.Cost)
}

// RecallsLoans reports whether the query needs a key's loans back however much room there is.
func (q *Query) RecallsLoans() bool {
	return q.Op.Traits().Recalls || q.Op == Peek && !q.Glance
}

// An OpenLoan is one that has not been repaid.
type OpenLoan struct {
	Borrower
	End  Micros
	mark mark
}

// AppendMark gives what Credit.Repaid has for it.
func (o *OpenLoan) AppendMark(b *wire.Buffer) { o.mark.append(b) }

// ReviewLoans shows each loan on a key to a judge. Those that it gives up
// on are written off as all spent by then.
func (t *Table) ReviewLoans(now Micros, q *Query, patch *[]byte, givesUp func(OpenLoan) bool) {
	t.amend(now, q, patch, func(st *step) {
		for l := range st.rec.logs {
			for i := len(l.loans()) - 1; i >= 0 && l.expiry() > now; i-- {
				o := l.loans()[i]
				if m := (mark{writerID: o.writerID, serial: o.serial}); givesUp(OpenLoan{o.Borrower, o.end() + l.skew, m}) {
					st.write(l.header, change{verb: repay, mark: m, spent: AllSpent()})
				}
			}
		}
	})
}
