package cluster

import (
	"slices"
	"sort"

	"github.com/ringfence-go/ringfence/internal/peer/peerpb"
	"github.com/ringfence-go/ringfence/window"
)

// A heartbeat is what a node tells each peer about itself.
type heartbeat struct {
	self Member
	mark Mark
	// sent is on the sender's clock, and echo is the last sent that it heard
	// from the receiver. A fresh echo shows that the link works both ways.
	sent, echo micros
	// replies is how many more heartbeats should follow this one at once.
	replies uint8

	voted    bool // it has accepted a next epoch, so it grants no lease in this one
	majority bool
	settled  bool
	wanted   bool // it has a gap that the receiver's copy would fill
	leaving  bool
	listened bool // it has been up long enough to be found by a running cluster
	canFound bool
	seeks    bool // it needs the link to the receiver
	served   bool // it is not cut off

	// These help to choose holders.
	calling, hasFolder   bool
	age                  micros
	holders, fillPercent int

	// These are from the sender's fleet. One that follows the receiver's list says how far it has seen that.
	callers              int
	hasReserves, follows bool
	callersSeen          uint64
	callerChanges        *peerpb.CallerChanges

	dormant      bool
	damaged      bool // it has lost a journal, and has been in no roster since
	heirOf       []ID
	acceptLosses bool
	// newestGap is the newest term that it lacks and may yet get. That term's
	// copy may bring older gaps to light, so older copies must be kept.
	newestGap uint64

	unreached []ID // of the roster
	forget    []ID
	dropping  []string
}

func (h *heartbeat) sameNews(o *heartbeat) bool {
	return h.mark == o.mark && h.newestGap == o.newestGap && h.flags() == o.flags() &&
		slices.Equal(h.unreached, o.unreached) && slices.Equal(h.forget, o.forget) && slices.Equal(h.dropping, o.dropping)
}

func (c *State) onHeartbeat(from ID, hb heartbeat) {
	p := c.contacts[from]
	if hb.self.ID = from; hb.seeks {
		p = c.touch(hb.self)
	}
	if p == nil || hb.sent < p.last.sent || hb.echo > c.now {
		return
	}
	news := !hb.sameNews(&p.last) || !c.reaches(p) || c.epoch != nil && !c.leased()
	// What callers say can wait for the next tick, or a holder would do nothing else while many start.
	if len(c.order) > meshUpTo && !c.epoch.Has(from) || c.calling && c.reaches(p) && hb.sameNews(&p.last) {
		news = false
	}
	if hb.callerChanges != nil && from == c.listSource() {
		c.fleet.follow(c.now, from, hb.callerChanges)
	}
	hb.callerChanges = nil
	if !slices.Equal(hb.unreached, p.last.unreached) {
		p.complainingAt = c.now
	}
	p.last, p.Member, p.heardAt, p.echoed = hb, hb.self, c.now, max(p.echoed, hb.echo)
	if hb.mark == c.epoch.mark() && !hb.voted {
		p.granted = max(p.granted, hb.echo)
	}
	if prevails(c.epoch.mark(), c.dormant, hb.mark, hb.dormant) && c.now-p.epochSentAt >= c.heartbeatEvery(p)/2 {
		p.epochSentAt = c.now
		c.send(from, c.epoch.announcement(c.dormant))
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
func (c *State) renewLease() {
	if !c.epoch.Has(c.self.ID) {
		return
	}
	granted := func(id ID) micros {
		if id != c.self.ID {
			return c.contacts[id].granted
		}
		if c.vote.value != nil {
			return 0
		}
		return c.now
	}
	times := make([]micros, len(c.epoch.Roster))
	for i, m := range c.epoch.Roster {
		times[i] = granted(m.ID)
	}
	slices.Sort(times)
	tooNew := sort.Search(len(times), func(i int) bool { return !c.epoch.quorum(func(id ID) bool { return granted(id) >= times[i] }) })
	if newest := times[tooNew-1]; newest > 0 {
		c.leaseUntil = max(c.leaseUntil, newest+LeaseLength)
	}
}

func (c *State) wants(p *contact) bool {
	return slices.ContainsFunc(c.holdings.Wanted, func(id ID) bool { return id == p.ID || slices.Contains(p.last.heirOf, id) })
}

// news is the part of a heartbeat that is the same for every peer.
func (c *State) news() heartbeat {
	hb := heartbeat{
		self: c.self, mark: c.epoch.mark(), sent: c.now,
		voted: c.vote.value != nil, majority: c.hasMajority(), leaving: c.leaving,
		settled:  c.settled(c.self.ID),
		listened: c.listened(), canFound: c.canFound(), forget: slices.Clone(c.forgetting),
		dormant: c.dormant, damaged: c.damaged, heirOf: c.legacy.Boots,
		acceptLosses: c.acceptingIn > 0, newestGap: c.holdings.NewestGap, dropping: slices.Clone(c.dropping),
		served: c.cutOffAt == 0 && c.epoch != nil, calling: c.calling, hasFolder: c.cfg.HasFolder, age: c.now - c.bootedAt,
		holders: c.cfg.Holders, fillPercent: c.holdings.FillPercent, callers: c.fleet.own, hasReserves: c.fleet.reserves > 0,
	}
	if c.cutOffAt != 0 {
		hb.callers, hb.hasReserves = c.fleet.size, c.fleet.hadReserves
	}
	if c.epoch != nil {
		hb.unreached = c.unreached()
	}
	return hb
}

func (c *State) sendHeartbeats() {
	hb := c.news()
	newEpoch := hb.mark != c.announced.mark
	tellAll := newEpoch || !hb.sameNews(&c.announced) && c.now-c.announcedAt >= announceGap
	if tellAll {
		c.announced, c.announcedAt = hb, c.now
	}
	for _, p := range c.order {
		if !tellAll && c.now-p.sentAt < c.heartbeatEvery(p) {
			continue
		}
		switch {
		case !c.reaches(p):
			c.sendHeartbeat(p, hb, 2) // one for this node's echo, one for the peer's
		case newEpoch && !p.last.calling && !c.calling, c.leaving && p.echoed < c.leavingAt:
			c.sendHeartbeat(p, hb, 1)
		default:
			c.sendHeartbeat(p, hb, 0)
		}
	}
}

func (c *State) sendHeartbeat(p *contact, hb heartbeat, replies uint8) {
	hb.echo, hb.replies, hb.wanted = p.last.sent, replies, c.wants(p)
	if hb.seeks, hb.follows = c.now-p.soughtAt < window.Second, p.ID == c.listSource(); hb.follows && c.fleet.source == p.ID {
		hb.callersSeen = c.fleet.followedAt
	}
	if p.last.follows {
		hb.callerChanges = c.callersSince(p.last.callersSeen)
	}
	p.sentAt = c.now
	c.send(p.ID, hb.encode())
}
