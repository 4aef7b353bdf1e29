package protocol

import (
	"cmp"
	"slices"

	"github.com/ringfence-go/ringfence/window"
)

const (
	maxPeers = 1024
	// A peer that no roster or view names is dropped after this much silence.
	peerLinger = 5 * window.Second
	// ownPause is a gap between inputs that only this node's own stall explains.
	ownPause = 6 * TickEvery
	// announceGap spaces out the extra heartbeats that carry news.
	announceGap = TickEvery / 2

	firstReadmitWait = 250 * window.Millisecond
	maxReadmitWait   = 8 * window.Second
	evictionMemory   = 60 * window.Second
)

// A heartbeat is what a node tells each peer about itself.
type heartbeat struct {
	name, addr string
	mark       Mark
	// sent is on the sender's clock, and echo is the last sent that it heard
	// from the receiver. A fresh echo shows that the link works both ways.
	sent, echo Micros
	// replies is how many more heartbeats should follow this one at once.
	replies uint8

	voted    bool // it has accepted a next epoch, so it grants no lease in this one
	majority bool
	settled  bool
	wanted   bool // it has a gap that the receiver's copy would fill
	leaving  bool
	listened bool // it has been up long enough to be found by a running cluster
	canFound bool

	dormant      bool
	damaged      bool // it has lost a snapshot, and has been in no roster since
	heirOf       []ID
	acceptLosses bool
	// newestGap is the newest term that it lacks and may yet get. That term's
	// copy may bring older gaps to light, so older copies must be kept.
	newestGap uint64

	unreached []ID // of the roster
	forget    []ID
}

func (h *heartbeat) sameNews(o *heartbeat) bool {
	return h.mark == o.mark && h.newestGap == o.newestGap && h.flags() == o.flags() &&
		slices.Equal(h.unreached, o.unreached) && slices.Equal(h.forget, o.forget)
}

type peer struct {
	Member
	last heartbeat

	// All of these are on this node's clock.
	excusedAt   Micros // silence before this is not the peer's fault
	echoed      Micros // when this node sent the newest heartbeat that came back
	granted     Micros // the same, for echoes that grant a lease in this epoch
	downAt      Micros // when its address last refused a connection
	neededAt    Micros
	sentAt      Micros
	epochSentAt Micros
	// complainingAt is when its list of unreached members last changed.
	complainingAt Micros

	replaced               bool
	evictedAt, readmitWait Micros
}

// reaches reports positive evidence of a working link.
func (c *cluster) reaches(p *peer) bool {
	return p.echoed > p.downAt && !p.replaced && c.now.Timers-p.echoed < suspectAfter
}

// suspects reports evidence of a broken one. A new peer is neither.
func (c *cluster) suspects(p *peer) bool {
	return p.downAt > 0 && p.downAt >= p.echoed || p.replaced ||
		c.now.Timers-max(p.echoed, p.excusedAt) >= suspectAfter
}

// excuseOwnPause keeps a node that was itself stalled from blaming its peers.
// The lease does not share this benefit of the doubt.
func (c *cluster) excuseOwnPause(gap Micros) {
	if gap < ownPause {
		return
	}
	for _, p := range c.order {
		if !c.suspects(p) {
			p.excusedAt = c.now.Timers + gap
		}
	}
}

func (c *cluster) markDown(id ID, replaced bool) {
	if p := c.peers[id]; p != nil {
		p.downAt, p.replaced = c.now.Timers, p.replaced || replaced
	}
}

func (p *peer) noteEviction(now Micros) {
	if now-p.evictedAt > evictionMemory {
		p.readmitWait = 0
	}
	p.evictedAt, p.readmitWait = now, min(max(2*p.readmitWait, firstReadmitWait), maxReadmitWait)
}

// contact returns nil for this node itself, and for a stranger beyond maxPeers.
func (c *cluster) contact(m Member) *peer {
	p := c.peers[m.ID]
	if p == nil {
		if m.ID == c.self.ID || m.ID == 0 || len(c.order) >= maxPeers && !c.epoch.has(m.ID) {
			return nil
		}
		p = &peer{Member: m, excusedAt: c.now.Timers}
		i, _ := slices.BinarySearchFunc(c.order, m.ID, func(p *peer, id ID) int { return cmp.Compare(p.ID, id) })
		c.peers[m.ID], c.order = p, slices.Insert(c.order, i, p)
		c.core.out.Link(m)
	}
	p.neededAt = c.now.Timers
	return p
}

func (c *cluster) updateContacts() {
	for _, m := range c.view.Members {
		c.contact(m)
	}
	for _, m := range c.view.Seeds {
		c.contact(m)
	}
	if c.epoch != nil {
		for _, m := range c.epoch.Roster {
			c.contact(m)
		}
		c.contactFormerHolders()
	}
	c.order = slices.DeleteFunc(c.order, func(p *peer) bool {
		if c.now.Timers-p.neededAt < peerLinger {
			return false
		}
		delete(c.peers, p.ID)
		c.core.out.Unlink(p.ID)
		return true
	})
}

// contactFormerHolders reaches for those whose copies a takeover may need.
// A holder that returns later calls by itself.
func (c *cluster) contactFormerHolders() {
	if c.standing != nil && c.standing.epoch == c.epoch && c.core.recovering.Load() == 0 {
		return
	}
	holders := c.epoch.pastHolders()
	for _, f := range c.epoch.Former {
		if holders[f.ID] {
			c.contact(f.Member)
		}
	}
}

func (c *cluster) onHeartbeat(from ID, hb heartbeat) {
	p := c.contact(Member{ID: from, Name: hb.name, Addr: hb.addr})
	if p == nil || hb.sent < p.last.sent || hb.echo > c.now.Timers {
		return
	}
	news := !hb.sameNews(&p.last) || !c.reaches(p) || c.epoch != nil && !c.core.leased(c.now)
	if !slices.Equal(hb.unreached, p.last.unreached) {
		p.complainingAt = c.now.Timers
	}
	p.last, p.echoed = hb, max(p.echoed, hb.echo)
	if hb.mark == c.epoch.mark() && !hb.voted {
		p.granted = max(p.granted, hb.echo)
	}
	if prevails(c.epoch.mark(), c.dormant, hb.mark, hb.dormant) && c.now.Timers-p.epochSentAt >= heartbeatEvery/2 {
		p.epochSentAt, c.scratch = c.now.Timers, c.scratch[:0]
		appendEpochMessage(&c.scratch, c.epoch, c.dormant)
		c.core.out.Send(from, c.scratch)
	}
	if news {
		c.step()
	}
	if hb.replies > 0 {
		c.sendHeartbeat(p, c.news(), hb.replies-1)
	}
}

// renewLease extends the right to answer unmarked to one lease after the newest
// heartbeat that a quorum granted. A quorum must vote before an epoch ends, and
// voters grant no more, so every lease is over one lease after that.
func (c *cluster) renewLease() {
	if !c.epoch.has(c.self.ID) {
		return
	}
	granted := func(id ID) Micros {
		if id != c.self.ID {
			return c.peers[id].granted
		}
		if c.vote.value != nil {
			return 0
		}
		return c.now.Timers
	}
	times := make([]Micros, len(c.epoch.Roster))
	for i, m := range c.epoch.Roster {
		times[i] = granted(m.ID)
	}
	slices.Sort(times)
	// A quorum is the newer half, or that and one more.
	for i := len(times) / 2; i >= max(0, len(times)/2-1) && times[i] > 0; i-- {
		if c.epoch.quorum(func(id ID) bool { return granted(id) >= times[i] }) {
			c.core.leaseUntil.Store(max(c.core.leaseUntil.Load(), int64(times[i]+leaseLength)))
			return
		}
	}
}

func (c *cluster) wants(p *peer) bool {
	return slices.ContainsFunc(c.holdings.wanted, func(id ID) bool { return id == p.ID || slices.Contains(p.last.heirOf, id) })
}

// news is the part of a heartbeat that is the same for every peer.
func (c *cluster) news() heartbeat {
	hb := heartbeat{
		name: c.self.Name, addr: c.self.Addr, mark: c.epoch.mark(), sent: c.now.Timers,
		voted: c.vote.value != nil, majority: c.hasMajority(), leaving: c.leaving,
		// The survey is what says whose copies are wanted, so it must agree.
		settled:  c.settled(c.self.ID) && c.holdings.recovering == 0,
		listened: c.listened(), canFound: c.canFound(), forget: slices.Clone(c.forgetting),
		dormant: c.dormant, damaged: c.damaged, heirOf: c.core.legacy.boots,
		acceptLosses: c.acceptingIn > 0, newestGap: c.holdings.newestGap,
	}
	if c.epoch != nil {
		member := c.epoch.has(c.self.ID)
		for _, m := range c.epoch.Roster {
			if p := c.peers[m.ID]; p != nil && (c.suspects(p) || !member && !c.reaches(p)) {
				hb.unreached = append(hb.unreached, m.ID)
			}
		}
	}
	return hb
}

func (c *cluster) sendHeartbeats() {
	hb := c.news()
	newEpoch := hb.mark != c.announced.mark
	tellAll := newEpoch || !hb.sameNews(&c.announced) && c.now.Timers-c.announcedAt >= announceGap
	if tellAll {
		c.announced, c.announcedAt = hb, c.now.Timers
	}
	for _, p := range c.order {
		if !tellAll && c.now.Timers-p.sentAt < heartbeatEvery {
			continue
		}
		switch {
		case !c.reaches(p):
			c.sendHeartbeat(p, hb, 2) // one for this node's echo, one for the peer's
		case newEpoch:
			c.sendHeartbeat(p, hb, 1)
		default:
			c.sendHeartbeat(p, hb, 0)
		}
	}
}

func (c *cluster) sendHeartbeat(p *peer, hb heartbeat, replies uint8) {
	hb.echo, hb.replies, hb.wanted = p.last.sent, replies, c.wants(p)
	p.sentAt, c.scratch = c.now.Timers, c.scratch[:0]
	hb.append(&c.scratch)
	c.core.out.Send(p.ID, c.scratch)
}
