package caller

import (
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/window"
)

const (
	maxOpenOffers = 16
	// offerLife is how long the holders remember an offer, so that it counts once.
	offerLife = 20 * 60 * window.Second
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
	return peer.Result{Verdict: c.Share.Decide(st.Now.Windows, call.Query, call.Policy, c.standing.Shares, st.Full), Cause: cause}
}

// amendShare ends a call whose admission the owner has yet to hear of.
func (c *State) amendShare(st *peer.Step, call *Call) (ended bool) {
	v, held, ended := c.Share.Amend(st.Now.Windows, &call.Query)
	if call.releasedHere = held; ended {
		c.end(st, call, peer.Result{Verdict: v, Cause: peer.NoMajority})
	}
	return ended
}

// Offering reports whether any offer awaits its answer.
func (c *State) Offering() bool { return c.offers.open > 0 }

// CanOffer reports whether there is room for another.
func (c *State) CanOffer() bool {
	return c.offers.next()-c.offers.floor < maxOpenOffers && c.reachesOwner()
}

// Offer sends a chunk of one key to the owner, again and again until both holders have it.
func (c *State) Offer(st *peer.Step, chunk []byte) {
	offer := &Call{offer: chunk, madeAt: st.Now}
	c.offers.add(offer)
	c.send(st, offer)
}

// EachOffer passes on the chunks that await their answers, each with when it was made.
func (c *State) EachOffer(visit func(madeAt window.Micros, chunk []byte)) {
	for offer := range c.offers.all {
		visit(offer.madeAt.Windows, offer.offer)
	}
}

// forgetShare frees the memory of an outage, once the holders have all that it admitted.
func (c *State) forgetShare(st *peer.Step) {
	if c.reachesOwner() && !c.Offering() && c.Share.Unsent.Len() == 0 && st.Now.Timers-c.degradedAt > shareKeptFor {
		c.Share.Admitted.Clear()
	}
}
