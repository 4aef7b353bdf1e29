package cluster

import (
	"cmp"
	"slices"

	"github.com/ringfence-go/ringfence/window"
)

// damageMayHideEpochs reports whether the members that are gone, and left no sound
// journal, were enough to agree on later epochs than this one.
func (c *State) damageMayHideEpochs() bool {
	return c.damageInReach() && c.epoch.quorum(func(id ID) bool {
		switch heir := c.standing.Heirs[id]; {
		case id == c.self.ID || c.reaches(c.contacts[id]):
			return false
		case slices.Contains(c.legacy.Boots, id):
			return c.damaged
		default:
			return c.contacts[heir] == nil || c.contacts[heir].last.damaged
		}
	})
}

// sides is how a node without a majority sees the roster.
type sides struct {
	// present are the members in reach, and then the other nodes that could be holders, by ID.
	present []Member
	// absent are the members that may still be running.
	absent []Member
}

// considerFork lets a lasting minority start an epoch without a vote. The wait
// runs from when it first could: links come back one by one as a split heals,
// and for a moment a stale node may see only the ones that favour it.
func (c *State) considerFork() {
	s := c.sides()
	if c.cfg.Alone {
		s.absent = nil
	}
	if len(s.present) == 0 || s.present[0].ID != c.self.ID {
		c.forkableAt = 0
		return
	}
	// Where there were callers in reserve, either side of a split could outnumber the other's holders at once.
	outnumbers := c.cfg.Alone || !c.fleet.hadReserves && c.epoch.outnumber(s.present, s.absent)
	if !outnumbers && !c.outlives(s) {
		c.forkableAt = 0
		return
	}
	if c.forkableAt = cmp.Or(c.forkableAt, c.now); c.now-c.forkableAt < c.forkWait(len(s.absent)) {
		return
	}
	ch := change{
		lineage: Lineage{Cluster: c.epoch.Lineage.Cluster, Forks: c.epoch.Lineage.Forks + 1, Branch: c.random.Uint32()},
		roster:  c.forkRoster(s.present), grownTo: c.epoch.GrownTo, forget: c.toForget(), settled: c.settled, lostPast: c.damageMayHideEpochs(),
	}
	// A firewall can pass for death. If so the absent are serving, so answers here are marked until one is back.
	if !outnumbers && !ch.lostPast && c.epoch.quorum(func(id ID) bool { return hasMember(s.absent, id) }) {
		ch.lostPast, ch.lostWith = true, Term{Owner: s.absent[0].ID}
		if len(s.absent) > 1 {
			ch.lostWith.Backup = s.absent[1].ID
		}
	}
	c.announce(c.epoch.next(ch))
}

// outlives is for a cluster with callers. It reports whether this side has most of the holders that
// are not known to be dead, which no two sides of a split can.
func (c *State) outlives(s sides) bool {
	if !c.fleet.hadReserves && c.fleet.size == 0 {
		return false
	}
	// What a restarted node remembers may be long out of date.
	mayDiscount := !c.dormant || len(s.present) > len(s.absent)
	isHere := func(id ID) bool { return hasMember(s.present, id) || c.heirOf(id) != 0 }
	var (
		living []Member
		votes  []int
	)
	for i, m := range c.epoch.Roster {
		if isHere(m.ID) || hasMember(s.absent, m.ID) && (!mayDiscount || !c.isDead(c.contacts[m.ID])) {
			if living = append(living, m); c.epoch.votes != nil {
				votes = append(votes, c.epoch.votes[i])
			}
		}
	}
	if len(living) == 0 {
		return len(c.toForget()) > 0 || c.hasMostCallers(s)
	}
	lead := lead(living, votes, isHere)
	return lead > 0 || lead == 0 && isHere(living[0].ID)
}

// isDead waits a minute before it trusts a refusal that came only after silence.
func (c *State) isDead(p *contact) bool {
	return p.replaced || p.refused() && (p.died || c.now-c.cutOffAt >= loneAfter)
}

// hasMostCallers decides between callers that have no holder left.
func (c *State) hasMostCallers(s sides) bool {
	isHere := func(p *contact) bool { return c.reaches(p) && p.last.calling }
	here, elsewhere := 0, 0
	if c.calling {
		here++
	}
	for _, p := range c.order {
		if isHere(p) {
			here++
		}
	}
	if here == 0 { // all have restarted
		return len(s.present) > len(s.absent)
	}
	known := c.recentCallers()
	for _, m := range known {
		if p := c.contacts[m.ID]; m.ID != c.self.ID && (p == nil || !isHere(p) && !c.isDead(p)) {
			elsewhere++
		}
	}
	if len(known) == 0 {
		elsewhere = c.fleet.size - here
	}
	return here > elsewhere
}

// forkRoster keeps each member that is left, and each heir, in its place on the ring.
func (c *State) forkRoster(present []Member) (roster []Member) {
	var candidates []candidate
	for _, m := range present {
		i := slices.IndexFunc(c.epoch.Roster, func(held Member) bool { return held.ID == m.ID || c.heirOf(held.ID) == m.ID })
		switch {
		case i >= 0:
			m.Seat = c.epoch.Roster[i].seat()
			roster = admit(roster, m)
		case m.ID == c.self.ID:
			candidates = append(candidates, c.asCandidate())
		default:
			candidates = append(candidates, c.contacts[m.ID].asCandidate())
		}
	}
	return fill(roster, candidates, max(c.holdersAsked(), c.epoch.GrownTo), c.epoch.Roster, true)
}

func (c *State) forkWait(absent int) micros {
	switch {
	case c.cfg.Alone:
		return 0
	case absent == 0:
		return listenFor // nobody is left who could be running a majority
	case c.dormant:
		return 60 * window.Second // the rest are most likely starting too
	}
	return 5 * window.Second
}

// sides has nobody present if any node in reach knows better.
func (c *State) sides() (s sides) {
	if c.epoch == nil || c.cutOffAt == 0 || c.leaving || c.otherVersion() != "" || slices.ContainsFunc(c.order, func(p *contact) bool {
		return c.reaches(p) && p.last.mark.Number > 0 && (p.last.served || p.last.mark != c.epoch.Mark)
	}) {
		return s
	}
	forget := c.toForget()
	for _, m := range c.epoch.Roster {
		switch p := c.contacts[m.ID]; {
		case m.ID == c.self.ID || c.isFounder(p):
			s.present = append(s.present, m)
		case !c.reaches(p) && !c.succeeded(p) && !slices.Contains(forget, m.ID):
			s.absent = append(s.absent, m)
		}
	}
	others := []Member{c.self}
	for _, p := range c.order {
		if c.isFounder(p) {
			others = append(others, p.Member)
		}
	}
	// In order of ID, so that all of them arrive at the same list.
	slices.SortFunc(others, func(a, b Member) int { return cmp.Compare(a.ID, b.ID) })
	members := len(s.present)
	for _, m := range others {
		if !m.CallOnly && !hasName(s.present[:members], m.Name) {
			s.present = append(s.present, m)
		}
	}
	return s
}

// heirOf is the node in reach that has a dead boot's journal, or zero.
func (c *State) heirOf(boot ID) ID {
	if slices.Contains(c.legacy.Boots, boot) {
		return c.self.ID
	}
	return c.standing.Heirs[boot]
}

// succeeded reports that a member is dead and its successor knows of no later
// epoch either.
func (c *State) succeeded(dead *contact) bool {
	return c.heirOf(dead.ID) != 0 || dead.replaced && (dead.Addr == c.self.Addr || slices.ContainsFunc(c.order, func(p *contact) bool {
		return p.Addr == dead.Addr && c.reaches(p)
	}))
}
