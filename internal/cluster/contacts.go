package cluster

import (
	"cmp"
	"slices"

	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/window"
)

const (
	maxContacts = 1024
	// A peer that no roster or view names is dropped after this much silence.
	peerLinger = 5 * window.Second
	// ownPause is a gap between inputs that only this node's own stall explains.
	ownPause = 6 * peer.TickEvery
	// announceGap spaces out the extra heartbeats that carry news.
	announceGap = peer.TickEvery / 2

	firstReadmitWait = 250 * window.Millisecond
	maxReadmitWait   = 8 * window.Second
	evictionMemory   = 60 * window.Second
)

// A contact is another node, as this one knows it.
type contact struct {
	Member
	last heartbeat

	// All of these are on this node's clock.
	excusedAt   micros // silence before this is not the peer's fault
	echoed      micros // when this node sent the newest heartbeat that came back
	granted     micros // the same, for echoes that grant a lease in this epoch
	downAt      micros // when its address last refused a connection
	neededAt    micros
	sentAt      micros
	epochSentAt micros
	// complainingAt is when its list of unreached members last changed.
	complainingAt micros

	replaced               bool
	otherVersion           uint8 // of the protocol, if what answers at its address has one
	evictedAt, readmitWait micros
}

// reaches reports positive evidence of a working link.
func (c *State) reaches(p *contact) bool {
	return p.echoed > p.downAt && !p.replaced && c.now-p.echoed < suspectAfter
}

// suspects reports evidence of a broken one. A new peer is neither.
func (c *State) suspects(p *contact) bool {
	return p.downAt > 0 && p.downAt >= p.echoed || p.replaced ||
		c.now-max(p.echoed, p.excusedAt) >= suspectAfter
}

// excuseOwnPause keeps a node that was itself stalled from blaming its peers.
// The lease does not share this benefit of the doubt.
func (c *State) excuseOwnPause(gap micros) {
	if gap < ownPause {
		return
	}
	for _, p := range c.order {
		if !c.suspects(p) {
			p.excusedAt = c.now + gap
		}
	}
}

// Refused reports that nothing listens at a member's address.
func (c *State) Refused(now micros, id ID) {
	c.note(now, id, func(p *contact) { p.downAt, p.otherVersion = c.now, 0 })
}

// Replaced reports that another node answers at a member's address, which proves the member dead.
func (c *State) Replaced(now micros, id ID) {
	c.note(now, id, func(p *contact) { p.downAt, p.replaced, p.otherVersion = c.now, true, 0 })
}

// Incompatible reports that a node of another protocol version answers at a member's address.
func (c *State) Incompatible(now micros, id ID, version uint8) {
	c.note(now, id, func(p *contact) { p.otherVersion = version })
}

func (c *State) note(now micros, id ID, change func(*contact)) {
	c.handle(now, func() {
		if p := c.contacts[id]; p != nil {
			change(p)
		}
	})
}

func (p *contact) noteEviction(now micros) {
	if now-p.evictedAt > evictionMemory {
		p.readmitWait = 0
	}
	p.evictedAt, p.readmitWait = now, min(max(2*p.readmitWait, firstReadmitWait), maxReadmitWait)
}

// touch keeps a contact, or makes it. It returns nil for this node itself, and for a stranger beyond maxContacts.
func (c *State) touch(m Member) *contact {
	p := c.contacts[m.ID]
	if p == nil {
		if m.ID == c.self.ID || m.ID == 0 || len(c.order) >= maxContacts && !c.epoch.Has(m.ID) {
			return nil
		}
		// A boot whose folder this node has is known to be dead.
		p = &contact{Member: m, excusedAt: c.now, replaced: slices.Contains(c.legacy.Boots, m.ID)}
		i, _ := slices.BinarySearchFunc(c.order, m.ID, func(p *contact, id ID) int { return cmp.Compare(p.ID, id) })
		c.contacts[m.ID], c.order = p, slices.Insert(c.order, i, p)
		c.effects = append(c.effects, Effect{Link: m})
	}
	p.neededAt = c.now
	return p
}

func (c *State) updateContacts() {
	for _, m := range c.view.Members {
		c.touch(m)
	}
	for _, m := range c.view.Seeds {
		c.touch(m)
	}
	if c.epoch != nil {
		for _, m := range c.epoch.Roster {
			c.touch(m)
		}
		c.contactFormerHolders()
	}
	c.order = slices.DeleteFunc(c.order, func(p *contact) bool {
		if c.now-p.neededAt < peerLinger {
			return false
		}
		delete(c.contacts, p.ID)
		c.effects = append(c.effects, Effect{Unlink: p.ID})
		return true
	})
}

// contactFormerHolders reaches for those whose copies a takeover may need.
// A holder that returns later calls by itself.
func (c *State) contactFormerHolders() {
	if c.settled(c.self.ID) {
		return
	}
	holders := c.epoch.pastHolders()
	for _, f := range c.epoch.Former {
		if holders[f.ID] {
			c.touch(f.Member)
		}
	}
}
