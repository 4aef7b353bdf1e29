package caller

import (
	"slices"

	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/internal/wire"
	"github.com/ringfence-go/ringfence/window"
)

const (
	maxOpenOffers = 16
	// offerLife is how long the holders remember an offer, so that it counts once.
	offerLife = 20 * 60 * window.Second
)

// Offering reports whether any offer awaits its answer.
func (c *State) Offering() bool { return c.offers.open > 0 }

// CanOffer reports whether there is room for another.
func (c *State) CanOffer() bool {
	return c.offers.next()-c.offers.floor < maxOpenOffers && c.reachesOwner()
}

// OffersShare reports whether degraded admissions should go to the owner now. Under strain
// they go in turns, as each costs the holders a whole key.
func (c *State) OffersShare(now window.Micros) bool {
	const turn, turns = 2 * peer.TickEvery, 50
	return !c.Load.Strained(now) || int(now/turn)%turns == c.Partition%turns
}

// Offer sends a chunk of one key to the owner, again and again until both holders have it.
func (c *State) Offer(st *peer.Step, chunk []byte) {
	offer := &Call{offer: chunk, madeAt: st.Now}
	c.offers.add(offer)
	c.enter(offer)
	c.send(st, offer)
}

func (c *State) endOffer(id uint64) {
	if window.IsAnonymous(c.offers.get(id).offer) {
		c.enterOffer(id, 0, nil)
	}
	c.offers.remove(id)
}

// WriteTo makes the caller enter in a journal the degraded admissions that are on their way
// to the owner, which no table of this node holds meanwhile.
func (c *State) WriteTo(j *window.Journal, field int) { c.journal, c.journalField = j, field }

func (c *State) enter(offer *Call) {
	if window.IsAnonymous(offer.offer) {
		c.enterOffer(offer.id, offer.madeAt.Windows, offer.offer)
	}
}

// enterOffer ends the offer if there is no chunk.
func (c *State) enterOffer(id uint64, madeAt window.Micros, chunk []byte) {
	if c.journal == nil {
		return
	}
	b := (*wire.Buffer)(&c.journal.Entries)
	start := b.OpenField(c.journalField)
	if b.Uint(id - peer.FirstOfferID); chunk != nil {
		b.Uint(uint64(c.journal.Now - madeAt))
		b.Raw(chunk)
	}
	b.Close(start)
}

// Snapshot enters the open offers again.
func (c *State) Snapshot() {
	for offer := range c.offers.all {
		c.enter(offer)
	}
}

// SavedOffers are those that a journal leaves open.
type SavedOffers []Call

// Replay takes an entry that was made at the given time.
func (s *SavedOffers) Replay(then window.Micros, entry []byte) error {
	r := wire.NewReader(entry)
	id := peer.FirstOfferID + r.Uint()
	if *s = slices.DeleteFunc(*s, func(offer Call) bool { return offer.id == id }); r.More() {
		madeAt := peer.Now{Windows: then - window.Micros(r.UpTo(1<<50))}
		*s = append(*s, Call{id: id, madeAt: madeAt, offer: slices.Clone(r.Rest())})
	}
	return r.Err()
}

// Resume follows a restart. The owner may have had some of the offers, and then counts them again.
func (c *State) Resume(now window.Micros, saved SavedOffers) {
	for _, offer := range saved {
		_ = c.Share.Unsent.Import(offer.madeAt.Windows, offer.offer) // what is damaged cannot be offered
		c.enterOffer(offer.id, 0, nil)
	}
	c.Share.Resume(now)
}
