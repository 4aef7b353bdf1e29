package replica

import (
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/window"
)

// repeat answers the step's query from the record of an earlier try, and reports whether it could.
func (r *State) repeat(st *peer.Step, t *peer.Ticket, o peer.Order, record []byte) bool {
	var res peer.Result
	c, err := peer.ReadCommit(record)
	switch {
	case err != nil || res.Decode(c.Result) != nil:
		return false
	case res.Ordered && !res.Allowed && uint32(o.FirstTerm) < r.ownerSince:
		return false // its place was at another owner
	case uint32(o.FirstTerm) != r.stamp.Since && r.mayHaveMissed(st, &c):
		r.refuse(st, t, peer.Unanswered)
	case r.stillStands(st, t, &c, &res):
		r.conclude(st, t, record, keyName{c.Rule, c.Key}, false)
	default:
		return false
	}
	return true
}

// stillStands reports whether an earlier decision may be repeated. Consider an
// owner that admits a call and is cut off before the copy goes out. Its successor
// fills the limit without knowing of it, and only then inherits the record. So the
// admission stands only if the log shows it, and is still within its limits.
func (r *State) stillStands(st *peer.Step, t *peer.Ticket, c *peer.Commit, res *peer.Result) bool {
	q := st.Query
	switch traits := q.Op.Traits(); {
	case traits.OnceOnly:
		return true
	case !r.held.Reflects(c.Rule, c.Key, c.Patch) || traits.Frees && len(c.Patch) == 0:
		return false
	case t.Origin.Repeated && r.held.MayHaveTakenBack(c.Rule, c.Key, c.Patch):
		return false // by the node that the client has left
	case !res.Allowed || res.Cause != peer.Exact || q.Op != window.Take && q.Op != window.Renew && len(res.Loan) == 0:
		return true
	}
	admitted := q.Op != window.Peek // and not only lent
	q = q.AsPeek()
	q.Cost, q.Ahead, q.DespitePause = 0, 0, admitted
	r.setAuthor()
	return r.held.Apply(st.Now.Windows, &q, nil).Allowed && !r.held.Lacks(st.Now.Windows, &q)
}

// mayHaveMissed reports whether a refund or a reset may have left what it should have freed.
// Its record can come from an owner that had been replaced, and never saw the key's last
// admissions. To apply it again could create quota.
func (r *State) mayHaveMissed(st *peer.Step, c *peer.Commit) bool {
	q := st.Query
	if !q.Op.Traits().OnceOnly || q.Op == window.Refund && len(c.Patch) > 0 && r.held.Reflects(c.Rule, c.Key, c.Patch) {
		return false
	}
	limits := q.Limits
	q = q.AsPeek()
	q.Cost, q.Ahead, q.DespitePause = 0, 0, true
	for i := range limits {
		if q.Limits = limits[i : i+1]; r.held.Apply(st.Now.Windows, &q, nil).Remaining < limits[i].Capacity() {
			return true
		}
	}
	return false
}
