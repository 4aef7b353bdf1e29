package cluster

import (
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/window"
)

const (
	maxContacts = 4096
	// A link that neither end needs is closed after this long.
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
	neededAt    micros // by either end
	soughtAt    micros // by this node
	heardAt     micros
	sentAt      micros
	epochSentAt micros
	// complainingAt is when its list of unreached members last changed.
	complainingAt micros

	// died means that its address refused a connection before it had been silent for long.
	// A firewall that rejects new connections looks like silence first.
	died, replaced         bool
	listed                 bool  // among this node's callers
	otherVersion           uint8 // of the protocol, if what answers at its address has one
	evictedAt, readmitWait micros
}

// reaches reports positive evidence of a working link.
func (c *State) reaches(p *contact) bool {
	return p.echoed > p.downAt && !p.replaced && c.now-p.echoed < c.suspectAfter(p)
}

// suspects reports evidence of a broken one. A new peer is neither.
func (c *State) suspects(p *contact) bool {
	return p.refused() || c.now-max(p.echoed, p.excusedAt) >= c.suspectAfter(p)
}

func (p *contact) refused() bool { return p.downAt > 0 && p.downAt >= p.echoed || p.replaced }

func (c *State) heartbeatEvery(p *contact) micros {
	if c.calling || p.last.calling {
		return callerHeartbeatEvery
	}
	return heartbeatEvery
}

func (c *State) suspectAfter(p *contact) micros { return 2*c.heartbeatEvery(p) + silenceAllowed }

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
	c.note(now, id, func(p *contact) {
		p.died = p.died && p.refused() || !c.suspects(p) || p.echoed == 0
		p.downAt, p.otherVersion = c.now, 0
	})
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
