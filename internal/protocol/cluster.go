package protocol

import (
	"maps"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/ringfence-go/ringfence/internal/wire"
	"github.com/ringfence-go/ringfence/window"
)

// loneAfter is how long a node goes without a majority before it divides
// limits among the nodes that it reaches, rather than the whole roster.
const loneAfter = 60 * window.Second

// A cluster is this node's part in agreeing on epochs.
type cluster struct {
	mu     sync.Mutex
	core   *Core
	self   Member
	random *rand.Rand
	now    Now

	epoch *Epoch // nil until this node founds or meets a cluster
	// dormant means that the epoch came from a snapshot, this node's or another's.
	dormant bool
	// damaged means that a snapshot was, and that this node has been in no roster since.
	damaged bool
	view    View
	peers   map[ID]*peer
	order   []*peer // by ID, so that map order never decides an effect

	vote     vote
	proposal *proposal
	// proposeAfter spaces out rival proposers.
	proposeAfter Micros

	bootedAt, adoptedAt Micros
	cutOffAt            Micros // when the majority went out of reach; zero while in reach
	forkableAt          Micros // since when this node could have gone on without one
	leaving, ready      bool
	// What an operator told this node, until an epoch records it.
	forgetting  []ID
	acceptingIn uint64

	holdings    holdings
	standing    *standing
	wasLeased   bool
	announced   heartbeat
	announcedAt Micros
	scratch     wire.Buffer
}

// A standing is what partitions need to know of the cluster. It never changes.
type standing struct {
	epoch *Epoch
	// cutOff means that no exact answer can be expected, so calls do not wait.
	cutOff bool
	// shares is what limits are divided by under the Share policy.
	shares int64
	// live holds the peers that are not suspected.
	live map[ID]bool
	// satisfied holds the members that need no copy from this node, each with the
	// newest term that it still hopes for from another.
	satisfied map[ID]uint64
	// heirs maps an ended boot to the live node that has its snapshot.
	heirs map[ID]ID
	// relay carries the calls of a node outside the roster to holders that it
	// cannot reach.
	relay ID
}

func (s *standing) equal(o *standing) bool {
	return o != nil && s.epoch == o.epoch && s.cutOff == o.cutOff && s.shares == o.shares && s.relay == o.relay &&
		maps.Equal(s.heirs, o.heirs) && maps.Equal(s.live, o.live) && maps.Equal(s.satisfied, o.satisfied)
}

func (s *standing) addHeir(p *peer) {
	for _, boot := range p.last.heirOf {
		if s.heirs == nil {
			s.heirs = map[ID]ID{}
		}
		s.heirs[boot] = p.ID
	}
}

// holdings sums up the partitions.
type holdings struct {
	recovering int
	lost       int
	owed       int // partitions with copies or admissions that others may still need
	calls      int
	keys       int
	newestGap  uint64
	wanted     []ID // former holders whose copies would fill a gap
	awaited    []ID // holders of lost terms
}

func (c *cluster) survey() {
	c.holdings = holdings{}
	for _, p := range c.core.partitions {
		p.survey(&c.holdings)
	}
}

// handle applies one input, then draws every conclusion.
func (c *cluster) handle(now Now, input func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.advanceClock(now)
	input()
	c.step()
}

func (c *cluster) advanceClock(now Now) {
	c.excuseOwnPause(now.Timers - c.now.Timers)
	c.now = Now{max(now.Timers, c.now.Timers), max(now.Windows, c.now.Windows)}
}

func (c *cluster) receive(now Now, from ID, k kind, r wire.Reader) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.advanceClock(now)
	switch k {
	case kindHeartbeat:
		if hb := readHeartbeat(&r); r.Err() == nil {
			c.onHeartbeat(from, hb)
		}
		return r.Err()
	case kindEpoch:
		if dormant, e := r.Bool(), readEpoch(&r, len(c.core.partitions)); r.Err() == nil {
			c.adopt(e, dormant)
		}
	case kindPrepare, kindPromise, kindAccept, kindAccepted, kindOutbid:
		if m := readBallotMessage(&r, len(c.core.partitions)); r.Err() == nil {
			c.onBallotMessage(from, k, m)
		}
	default:
		r.Fail()
	}
	c.step()
	return r.Err()
}

func (c *cluster) step() {
	c.updateContacts()
	c.publish()
	before := c.epoch
	c.lead()
	if c.epoch != before {
		c.publish()
	}
	c.sendHeartbeats()
}

// prevails is supersedes, except that a cluster which exists only in snapshots
// never takes over another that is running.
func prevails(a Mark, aDormant bool, b Mark, bDormant bool) bool {
	if a.Number > 0 && b.Number > 0 && a.Lineage.Cluster != b.Lineage.Cluster && aDormant != bDormant {
		return bDormant
	}
	return a.supersedes(b)
}

func (c *cluster) adopt(e *Epoch, dormant bool) {
	if !prevails(e.Mark, dormant, c.epoch.mark(), c.dormant) {
		return
	}
	c.core.alone.Store(len(e.Roster) == 1)
	c.dormant, c.damaged = dormant && !e.has(c.self.ID), c.damaged && !e.has(c.self.ID)
	for _, p := range c.order {
		p.granted = 0
		if c.epoch.has(p.ID) && !e.has(p.ID) && !p.last.leaving {
			p.noteEviction(c.now.Timers)
		}
	}
	c.epoch, c.adoptedAt, c.vote, c.proposal, c.forkableAt = e, c.now.Timers, vote{}, nil, 0
	c.forgetting = slices.DeleteFunc(c.forgetting, func(id ID) bool { return !c.canForget(id) })
	if e.AcceptedAt > c.acceptingIn {
		c.acceptingIn = 0
	}
	c.updateContacts()
	c.publish()
	c.survey()
}

// announce adopts an epoch that this node decided, and tells everyone.
func (c *cluster) announce(e *Epoch) {
	c.scratch = c.scratch[:0]
	appendEpochMessage(&c.scratch, e, false)
	for _, p := range c.order {
		c.core.out.Send(p.ID, c.scratch)
	}
	c.adopt(e, false)
}

// publish renews the lease, and tells the partitions if anything they depend
// on has changed.
func (c *cluster) publish() {
	c.renewLease()
	leased := c.core.leased(c.now)
	s := c.assess()
	if !s.equal(c.standing) || leased && !c.wasLeased {
		c.standing = s
		for _, p := range c.core.partitions {
			p.setStanding(c.now, s)
		}
	}
	c.wasLeased = leased
	c.ready = c.ready || leased && c.epoch.has(c.self.ID) && c.core.recovering.Load() == 0
}

func (c *cluster) assess() *standing {
	s := &standing{epoch: c.epoch, live: make(map[ID]bool, len(c.order)), satisfied: make(map[ID]uint64, len(c.order))}
	reached := 1
	for _, p := range c.order {
		if !c.suspects(p) {
			s.live[p.ID] = true
		}
		if c.reaches(p) {
			reached++
			s.addHeir(p)
		}
		if c.settled(p.ID) && !p.last.wanted {
			s.satisfied[p.ID] = p.last.newestGap
		}
	}
	switch {
	case c.epoch == nil:
		s.shares, s.cutOff = int64(max(reached, c.core.cfg.Expect, len(c.view.Seeds))), true
	case c.epoch.has(c.self.ID):
		s.shares, s.cutOff = int64(len(c.epoch.Roster)), !c.hasMajority()
	default:
		s.relay = c.findRelay()
		s.shares, s.cutOff = int64(max(reached, len(c.epoch.Roster)+c.outsiders())), s.relay == 0
	}
	switch {
	case !s.cutOff:
		c.cutOffAt, c.forkableAt = 0, 0
	case c.cutOffAt == 0:
		c.cutOffAt = c.now.Timers
	case c.now.Timers-c.cutOffAt >= loneAfter:
		s.shares = int64(reached)
	}
	// Calls at a node that has just started wait for it to find its place.
	s.cutOff = s.cutOff && (c.ready || c.now.Timers-c.bootedAt >= c.core.cfg.Timeout)
	return s
}

// outsiders is 0 if this node stands in for a member, and otherwise 1.
func (c *cluster) outsiders() int {
	if slices.ContainsFunc(c.core.legacy.boots, c.epoch.has) {
		return 0
	}
	return 1
}

func (c *cluster) hasMajority() bool {
	return c.epoch.has(c.self.ID) && c.epoch.quorum(func(id ID) bool { return id == c.self.ID || !c.suspects(c.peers[id]) })
}

// findRelay prefers a member known to have a majority, then one that has not
// yet said otherwise.
func (c *cluster) findRelay() (hopeful ID) {
	for _, m := range c.epoch.Roster {
		switch p := c.peers[m.ID]; {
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
func (c *cluster) settled(id ID) bool {
	if c.epoch == nil {
		return false
	}
	if id == c.self.ID {
		// Until the partitions have seen the epoch, their count is of the last.
		return c.standing != nil && c.standing.epoch == c.epoch && c.core.recovering.Load() == 0
	}
	p := c.peers[id]
	return p != nil && p.last.mark == c.epoch.Mark && p.last.settled
}

func (c *cluster) allSettled() bool {
	return c.epoch != nil && !slices.ContainsFunc(c.epoch.Roster, func(m Member) bool {
		return !c.settled(m.ID) || m.ID != c.self.ID && c.suspects(c.peers[m.ID])
	})
}
