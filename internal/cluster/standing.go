package cluster

import (
	"maps"
	"slices"

	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/window"
)

// loneAfter is how long a node goes without a majority before it divides
// limits among the nodes that it reaches, rather than the whole roster.
const loneAfter = 60 * window.Second

// resumeWait is how long restarted nodes wait for the rest before they ask for calls.
const resumeWait = 5 * window.Second

// A Standing is what partitions need to know of the cluster. It never changes.
type Standing struct {
	Epoch *Epoch
	// CutOff means that no exact answer can be expected, so calls do not wait.
	CutOff bool
	// Shares is what limits are divided by under the Share policy.
	Shares int64
	// Live holds the peers that are not suspected.
	Live map[ID]bool
	// Satisfied holds the members that need no copy from this node, each with the
	// newest term that it still hopes for from another.
	Satisfied map[ID]uint64
	// Heirs maps an ended boot to the live node that has its journal.
	Heirs map[ID]ID
	// Leaving means that this node is.
	Leaving bool
	// CanGrow means that there are callers which could be made holders.
	CanGrow bool
	// Relay carries the calls of a node outside the roster to the holders that are Unreached.
	Relay     ID
	Unreached []ID
}

// Term is a partition's term and its stamp. Both are zero without an epoch.
func (s *Standing) Term(partition int) (Term, peer.Stamp) {
	if s.Epoch == nil {
		return Term{}, peer.Stamp{}
	}
	t := s.Epoch.Term(partition)
	return t, peer.Stamp{Branch: s.Epoch.Lineage.Branch, Since: uint32(t.Since)}
}

func (s *Standing) equal(o *Standing) bool {
	return o != nil && s.Epoch == o.Epoch && s.CutOff == o.CutOff && s.Shares == o.Shares && s.Relay == o.Relay && slices.Equal(s.Unreached, o.Unreached) && s.CanGrow == o.CanGrow && s.Leaving == o.Leaving &&
		maps.Equal(s.Heirs, o.Heirs) && maps.Equal(s.Live, o.Live) && maps.Equal(s.Satisfied, o.Satisfied)
}

func (s *Standing) addHeir(p *contact) {
	for _, boot := range p.last.heirOf {
		if s.Heirs == nil {
			s.Heirs = map[ID]ID{}
		}
		s.Heirs[boot] = p.ID
	}
}

// Holdings sum up the partitions.
type Holdings struct {
	// Epoch is one that every partition had seen.
	Epoch      *Epoch
	Recovering int
	Lost       int
	LostUntil  micros // the latest that a lost admission can have been made, on the clock of the windows
	// LocalLostUntil is the same for rules of local scope, or zero.
	LocalLostUntil micros
	// FillPercent is how much of the memory cap the copies take that it is a holder of.
	FillPercent int
	HeldBytes   int64
	Copies      int // partitions of which it has one
	Owed        int // partitions with copies or admissions that others may still need
	Calls       int
	Keys        int
	NewestGap   uint64
	Wanted      []ID // former holders whose copies would fill a gap
	Awaited     []ID // holders of lost terms
}

// Standing returns a new value whenever the partitions should look again, and when
// this node's lease ends. They must have the standing before they use the lease.
func (c *State) Standing() (s *Standing, leaseUntil window.Micros) { return c.standing, c.leaseUntil }

func (c *State) leased() bool { return c.now < c.leaseUntil }

// publish renews the lease and the standing.
func (c *State) publish() {
	c.renewLease()
	if s := c.assess(); !s.equal(c.standing) || c.leased() && !c.wasLeased {
		c.standing = s
	}
	c.wasLeased = c.leased()
	c.calling = !c.epoch.Has(c.self.ID) && (c.calling || c.canCall())
	c.ready = c.ready || c.calling || c.leased() && c.epoch.Has(c.self.ID) && c.settled(c.self.ID)
	c.answering = c.answering || c.ready || c.waitsInVain()
}

// canCall reports that the roster has no place for this node, and that its calls would be answered.
func (c *State) canCall() bool {
	e, relay := c.epoch, c.contacts[c.standing.Relay]
	if relay == nil || !relay.last.majority || !c.reaches(relay) || c.leaving ||
		!c.self.CallOnly && (len(e.Roster) < max(c.holdersAsked(), e.GrownTo) || hasName(e.Roster, c.self.Name)) {
		return false
	}
	return !slices.ContainsFunc(e.Roster, func(m Member) bool { return !c.reaches(c.contacts[m.ID]) && !c.suspects(c.contacts[m.ID]) })
}

// waitsInVain reports that a stopped cluster is not all coming back at once. A node that has
// restarted by itself must look unready for longer, or a rolling restart would go on without it.
func (c *State) waitsInVain() bool {
	if waited := c.now - c.bootedAt; !c.dormant || waited < resumeWait || c.otherVersion() != "" {
		return false
	} else if waited >= loneAfter {
		return true
	}
	return slices.ContainsFunc(c.order, func(p *contact) bool { return p.last.dormant && c.reaches(p) })
}

func (c *State) assess() *Standing {
	s := &Standing{Epoch: c.epoch, Leaving: c.leaving, Live: make(map[ID]bool, len(c.order)), Satisfied: map[ID]uint64{}}
	reached := 1
	for _, p := range c.order {
		if !c.suspects(p) {
			s.Live[p.ID] = true
		}
		if c.reaches(p) {
			reached++
			s.addHeir(p)
		}
		if c.epoch.Has(p.ID) && c.settled(p.ID) && !p.last.wanted {
			s.Satisfied[p.ID] = p.last.newestGap
		}
	}
	// Only holders reach everyone. For the others, gossip says how many are on this side.
	if c.calling || !c.epoch.Has(c.self.ID) && len(c.view.Members) > meshUpTo {
		reached = max(reached, len(c.view.Members))
	}
	switch {
	case c.epoch == nil:
		s.Shares, s.CutOff = int64(max(reached, c.cfg.Expect, len(c.view.Seeds))), true
	case c.epoch.Has(c.self.ID):
		s.Shares, s.CutOff = int64(len(c.epoch.Roster)+c.fleet.size), !c.hasMajority()
		s.CanGrow = c.fleet.reserves > 0 && len(c.epoch.Roster) < MostHolders
	case c.calling:
		s.Relay, s.Unreached = c.findRelay(int(c.self.ID>>1%1024)), c.unreached()
		s.Shares, s.CutOff = int64(len(c.epoch.Roster)+max(1, c.fleet.size)), s.Relay == 0
	default:
		s.Relay, s.Unreached = c.findRelay(int(c.self.ID>>1%1024)), c.unreached()
		s.Shares, s.CutOff = int64(max(reached, len(c.epoch.Roster)+c.fleet.size+c.outsiders())), s.Relay == 0
	}
	switch {
	case !s.CutOff:
		c.cutOffAt, c.forkableAt = 0, 0
	case c.cutOffAt == 0:
		c.cutOffAt = c.now
	case c.now-c.cutOffAt >= loneAfter:
		s.Shares = int64(reached)
	}
	// Calls at a node that has just started wait for it to find its place.
	s.CutOff = s.CutOff && (c.ready || c.now-c.bootedAt >= c.cfg.Timeout)
	return s
}

// outsiders is 0 if this node stands in for a member, and otherwise 1.
func (c *State) outsiders() int {
	if slices.ContainsFunc(c.legacy.Boots, c.epoch.Has) {
		return 0
	}
	return 1
}

func (c *State) hasMajority() bool {
	return c.epoch.Has(c.self.ID) && c.epoch.quorum(func(id ID) bool { return id == c.self.ID || !c.suspects(c.contacts[id]) })
}

// unreached lists the holders that this node suspects. One outside the roster also counts those that it has yet to hear from.
func (c *State) unreached() (ids []ID) {
	member := c.epoch.Has(c.self.ID)
	for _, m := range c.epoch.Roster {
		if p := c.contacts[m.ID]; p != nil && (c.suspects(p) || !member && !c.reaches(p)) {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

// findRelay prefers a member known to have a majority, then one that has not
// yet said otherwise. It starts its search so far into the roster.
func (c *State) findRelay(from int) (hopeful ID) {
	for i := range c.epoch.Roster {
		m := c.epoch.Roster[(from+i)%len(c.epoch.Roster)]
		switch p := c.contacts[m.ID]; {
		case c.suspects(p):
		case p.last.majority && c.reaches(p):
			return p.ID
		case hopeful == 0 && !c.dormant && (p.last.majority || p.last.mark != c.epoch.Mark):
			hopeful = p.ID
		}
	}
	return hopeful
}

// settled reports whether a node is known to have all its copies in this epoch.
func (c *State) settled(id ID) bool {
	if c.epoch == nil {
		return false
	}
	if id == c.self.ID {
		return c.holdings.Epoch == c.epoch && c.holdings.Recovering == 0
	}
	p := c.contacts[id]
	return p != nil && p.last.mark == c.epoch.Mark && p.last.settled
}

func (c *State) allSettled() bool {
	return c.epoch != nil && !slices.ContainsFunc(c.epoch.Roster, func(m Member) bool {
		return !c.settled(m.ID) || m.ID != c.self.ID && c.suspects(c.contacts[m.ID])
	})
}
