package caller

import (
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/window"
)

const (
	// shareKeptFor is how long a node must have been exact before its next outage gets a new share.
	shareKeptFor = 5 * window.Second
)

// degrade answers a call from what this node alone knows.
func (c *State) degrade(st *peer.Step, call *Call, cause peer.Cause) peer.Result {
	if call.orphan {
		return peer.Result{Cause: peer.Unanswered}
	}
	c.degradedAt = st.Now.Timers
	if q := &call.Query; q.Op.Traits().Amends {
		if v, ok := c.Share.KeepSlot(st.Now.Windows, q, call.releasedHere); ok {
			return peer.Result{Verdict: v, Cause: cause}
		}
		return peer.Result{Cause: peer.Unanswered}
	}
	return peer.Result{Verdict: c.Share.Decide(st.Now.Windows, call.Query, call.Fallback, c.standing.Shares), Cause: cause}
}

// amendShare ends a call whose admission the owner has yet to hear of.
func (c *State) amendShare(st *peer.Step, call *Call) (ended bool) {
	v, held, ended := c.Share.Amend(st.Now.Windows, &call.Query)
	if call.releasedHere = held; ended {
		c.end(st, call, peer.Result{Verdict: v, Cause: peer.NoMajority})
	}
	return ended
}

// forgetShare frees the memory of an outage, once the holders have all that it admitted.
func (c *State) forgetShare(st *peer.Step) {
	if c.reachesOwner() && !c.Offering() && c.Share.Unsent.Len() == 0 && st.Now.Timers-c.degradedAt > shareKeptFor {
		c.Share.Admitted.Clear()
	}
}
