package cluster

import (
	"cmp"
	"slices"

	"github.com/ringfence-go/ringfence/window"
)

const (
	// listenFor gives a running cluster time to find a restarted seed, before
	// that seed helps to found a second one.
	listenFor = window.Second
	// seedWait is how long founding waits for the last few seeds.
	seedWait = 2 * window.Second
)

func (c *State) listened() bool {
	return c.cfg.Alone || c.now-c.bootedAt >= listenFor
}

func (c *State) canFound() bool {
	if c.epoch != nil || c.leaving || !c.listened() || c.otherVersion() != "" {
		return false
	}
	if c.cfg.Alone {
		return true
	}
	present := 1
	for _, p := range c.order {
		if c.reaches(p) && p.last.mark.Number > 0 {
			return false
		}
		if c.isFounder(p) {
			present++
		}
	}
	answered, seeds := c.seedsAnswered(), len(c.view.Seeds)
	return c.view.SeedsTried && present >= c.cfg.Expect &&
		(answered == seeds || 2*answered > seeds && c.now-c.bootedAt >= seedWait)
}

func (c *State) isFounder(p *contact) bool { return c.reaches(p) && !p.last.leaving }

// seedsAnswered counts the seeds that say "no cluster yet".
func (c *State) seedsAnswered() (n int) {
	for _, seed := range c.view.Seeds {
		if p := c.contacts[seed.ID]; seed.ID == c.self.ID || p != nil && c.isFounder(p) && p.last.listened {
			n++
		}
	}
	return n
}

// founders returns who must all accept the first epoch, or nil if it is not for
// this node to propose. They include most seeds, so two sets of founders with
// the same seeds meet, and Paxos lets only one of them found.
func (c *State) founders() []Member {
	if !c.canFound() {
		return nil
	}
	founders := []Member{c.self}
	for _, p := range c.order {
		if !c.isFounder(p) {
			continue
		}
		if p.last.canFound && p.ID < c.self.ID {
			return nil
		}
		founders = append(founders, p.Member)
	}
	return founders
}

func (c *State) founding(founders []Member) *Epoch {
	ch := change{lineage: Lineage{Cluster: c.cfg.ClusterID, Branch: c.random.Uint32()}, lostPast: c.damageInReach()}
	for _, m := range founders {
		ch.roster = admit(ch.roster, m)
	}
	return foundingEpoch(c.cfg.Partitions, ch)
}

func (c *State) damageInReach() bool {
	return c.damaged || slices.ContainsFunc(c.order, func(p *contact) bool { return p.last.damaged && c.reaches(p) })
}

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

// considerFork lets a lasting minority start an epoch without a vote. The wait
// runs from when it first could: links come back one by one as a split heals,
// and for a moment a stale node may see only the ones that favour it.
func (c *State) considerFork() {
	present, absent := c.forkRoster()
	if c.cfg.Alone {
		absent = nil
	}
	if len(present) == 0 || !c.epoch.outnumber(present, absent) || present[0].ID != c.self.ID {
		c.forkableAt = 0
		return
	}
	c.forkableAt = cmp.Or(c.forkableAt, c.now)
	if c.now-c.forkableAt >= c.forkWait(len(absent)) {
		lineage := Lineage{Cluster: c.epoch.Lineage.Cluster, Forks: c.epoch.Lineage.Forks + 1, Branch: c.random.Uint32()}
		c.announce(c.epoch.next(change{
			lineage: lineage, roster: present, forget: c.toForget(), settled: c.settled, lostPast: c.damageMayHideEpochs(),
		}))
	}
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

// forkRoster returns the nodes in reach, if none of them knows better, and the
// absent members that may still be running.
func (c *State) forkRoster() (present, absent []Member) {
	if c.epoch == nil || c.cutOffAt == 0 || c.leaving || c.otherVersion() != "" || slices.ContainsFunc(c.order, func(p *contact) bool {
		return c.reaches(p) && (p.last.majority || p.last.mark != c.epoch.Mark)
	}) {
		return nil, nil
	}
	forget := c.toForget()
	for _, m := range c.epoch.Roster {
		switch p := c.contacts[m.ID]; {
		case m.ID == c.self.ID || c.isFounder(p):
			present = append(present, m)
		case !c.reaches(p) && !c.succeeded(p) && !slices.Contains(forget, m.ID):
			absent = append(absent, m)
		}
	}
	return c.withNewcomers(present), absent
}

// succeeded reports that a member is dead and its successor knows of no later
// epoch either.
func (c *State) succeeded(dead *contact) bool {
	return c.standing.Heirs[dead.ID] != 0 || slices.Contains(c.legacy.Boots, dead.ID) ||
		dead.replaced && (dead.Addr == c.self.Addr || slices.ContainsFunc(c.order, func(p *contact) bool {
			return p.Addr == dead.Addr && c.reaches(p)
		}))
}

// withNewcomers adds the nodes in reach that are not in the roster, in order of
// ID so that all of them arrive at the same list.
func (c *State) withNewcomers(present []Member) []Member {
	for _, p := range c.order {
		if p.ID > c.self.ID {
			present = admit(present, c.self)
		}
		if c.isFounder(p) {
			present = admit(present, p.Member)
		}
	}
	return admit(present, c.self)
}
