package replica

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/internal/wire"
	"github.com/ringfence-go/ringfence/window"
)

const (
	// repayWithin is how long a borrower that is not taken for lost gets after a recall. Its loan has ended by then.
	repayWithin = window.LoanLife + 250*window.Millisecond
	staleAfter  = 2 * window.Second
	// No loan is made on a key for this long after one was needed back.
	calmAfterRecall = 100 * window.Millisecond
)

// A recall is the owner's wait for the loans on one key.
type recall struct {
	since, sentAt, neededAt window.Micros
}

// awaitsLoans reports whether a query must wait for loans to come back, and asks for them.
// It adds to the step's patch those that it gives up on. A remote client's repeat waits for
// all, since its first try may have been admitted from one.
func (r *State) awaitsLoans(st *peer.Step, q *window.Query, clientsRepeat bool) bool {
	now := st.Now
	if !r.held.HasLoans(now.Windows, q) {
		return false
	}
	needed := clientsRepeat || r.held.NeedsLoansBack(now.Windows, q)
	// A loan whose borrower never heard of it would otherwise stay until room runs out.
	stale := false
	r.held.ReviewLoans(now.Windows, q, &st.Patch, func(o window.OpenLoan) bool {
		stale = stale || now.Windows-o.End > staleAfter
		return false
	})
	if !needed && !stale {
		return false
	}
	rc := r.recallOf(now.Timers, keyName{q.Rule, q.Key})
	waited, asks := now.Timers-rc.since, now.Timers-rc.sentAt >= peer.TickEvery
	if rc.neededAt = now.Timers; asks {
		rc.sentAt = now.Timers
	}
	var asked []window.OpenLoan
	r.held.ReviewLoans(now.Windows, q, &st.Patch, func(o window.OpenLoan) bool {
		borrower := peer.ID(o.Node)
		if now.Windows >= o.End && borrower != r.self && !r.standing.Live[borrower] || waited >= repayWithin {
			return true
		}
		if asks {
			asked = append(asked, o)
		}
		return false
	})
	r.sendRecalls(st, q, asked)
	return needed && r.held.HasLoans(now.Windows, q) && (clientsRepeat || r.held.NeedsLoansBack(now.Windows, q))
}

func (r *State) sendRecalls(st *peer.Step, q *window.Query, loans []window.OpenLoan) {
	slices.SortStableFunc(loans, func(a, b window.OpenLoan) int { return cmp.Compare(a.Node, b.Node) })
	for len(loans) > 0 {
		b, borrower := st.Begin(r.header(peer.Recall)), loans[0].Node
		b.Text(q.Rule)
		b.Text(q.Key)
		list := b.Open()
		for ; len(loans) > 0 && loans[0].Node == borrower; loans = loans[1:] {
			b.Uint(loans[0].Call)
			mark := b.Open()
			loans[0].AppendMark(b)
			b.Close(mark)
		}
		b.Close(list)
		st.Send(peer.ID(borrower))
	}
}

// recallOf is bounded by the calls that can be held.
func (r *State) recallOf(now window.Micros, name keyName) *recall {
	rc := r.recalls[name]
	if rc == nil {
		if r.recalls == nil {
			r.recalls = map[keyName]*recall{}
		}
		rc = &recall{since: now}
		r.recalls[keyName{strings.Clone(name.rule), strings.Clone(name.key)}] = rc
	}
	return rc
}

func (r *State) endRecalls(now window.Micros) {
	maps.DeleteFunc(r.recalls, func(_ keyName, rc *recall) bool { return now-rc.neededAt > calmAfterRecall+peer.TickEvery })
}

// passOnRepayment sends the backup what a call has repaid, though the call itself is not decided now.
func (r *State) passOnRepayment(st *peer.Step, q *window.Query) {
	if len(st.Patch) > 0 && r.term.Backup != 0 {
		r.commit(st, &peer.Ticket{}, &peer.Result{}, keyName{q.Rule, q.Key}, false)
	}
}

// lend adds a loan to an exact yes, if the caller wants one and nobody waits.
func (r *State) lend(st *peer.Step, t *peer.Ticket, q *window.Query, res *peer.Result) {
	if q.Credit.Want == 0 || !res.Allowed || res.Cause != peer.Exact || r.recalls[keyName{q.Rule, q.Key}] != nil ||
		r.turns.HasLine(q) {
		return
	}
	if loan := r.held.Lend(st.Now.Windows, q, window.Borrower{Node: uint64(t.Caller), Call: t.ID}, &st.Patch); loan.Amount > 0 {
		res.Loan = peer.EncodeLoan(t, loan)
	}
}

// takeRepayment also remembers the remote clients' calls that the loan has admitted, in case they are repeated.
func (r *State) takeRepayment(st *peer.Step, q *window.Query) {
	if q.Credit == nil || len(q.Credit.Repaid) == 0 {
		return
	}
	if r.held.Repay(st.Now.Windows, q, &st.Patch); len(st.Patch) == 0 || len(q.Credit.Origins) == 0 {
		return
	}
	look := q.AsPeek()
	look.Cost, look.DespitePause = 0, true
	st.Body = st.Body[:0]
	peer.AppendCommit((*wire.Buffer)(&st.Body), &peer.Result{Verdict: r.held.Apply(st.Now.Windows, &look, nil)}, "", "", nil)
	for origin := range behalf.ReadAdmitted(q.Credit.Origins) {
		if memory, id := r.recents.ofOrigin(&peer.Ticket{Origin: origin}, st.Now.Timers); memory != nil && id >= memory.floor {
			memory.add(id, st.Body)
		}
	}
}
