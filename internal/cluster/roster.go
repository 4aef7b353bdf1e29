package cluster

import (
	"slices"

	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/window"
)

const (
	// A vote that has led to no epoch for this long is finished by the leader,
	// even if nothing is to change: the voter grants no lease meanwhile.
	stalledVote = 2 * peer.ResendAfter
	// Joins and leaves wait for the cluster to settle once a partition has this
	// many terms outstanding.
	busyTerms = MaxTerms / 3
	// A roster that has been smaller than usual for this long is taken to stay so.
	resizeAfter = 3600 * window.Second
)

// lead moves the cluster to its next epoch, if that falls to this node.
func (c *State) lead() {
	voters := c.electorate()
	c.changing = c.proposal != nil
	switch pr := c.proposal; {
	case voters == nil || pr != nil && !slices.Equal(voters, pr.voters):
		c.proposal = nil
		c.considerFork()
	case pr != nil:
		if c.now-pr.sentAt >= peer.ResendAfter {
			c.solicit()
		}
	case c.now < c.proposeAfter:
	case c.epoch == nil:
		c.propose(voters)
	default:
		if _, c.changing = c.nextChange(); c.changing {
			c.propose(voters)
		}
	}
}

// electorate returns who votes on the next epoch, or nil if this node is not
// the one to propose it: the oldest member that has a majority is.
func (c *State) electorate() []Member {
	if c.epoch == nil {
		return c.founders()
	}
	if !c.hasMajority() {
		return nil
	}
	for _, m := range c.epoch.Roster {
		if m.ID == c.self.ID {
			break
		}
		if p := c.contacts[m.ID]; !c.suspects(p) && (p.last.majority || p.last.mark != c.epoch.Mark) {
			return nil
		}
	}
	return c.epoch.Roster
}

func (c *State) nextChange() (ch change, needed bool) {
	roster := slices.DeleteFunc(slices.Clone(c.epoch.Roster), func(m Member) bool {
		return m.ID != c.self.ID && c.suspects(c.contacts[m.ID])
	})
	roster = c.withoutBrokenLinks(roster)
	afterCrash, grownTo := len(roster) < len(c.epoch.Roster), c.holdersNeeded()
	busy := slices.ContainsFunc(c.epoch.Terms, func(terms []Term) bool { return len(terms) >= busyTerms })
	if !busy || c.allSettled() {
		staying := slices.DeleteFunc(slices.Clone(roster), c.isLeaving)
		size, candidates := max(c.holdersAsked(), grownTo), c.candidatesFor(staying)
		if len(staying) == len(c.epoch.Roster) && !c.epoch.Interim && c.allSettled() {
			if i := c.spareHolder(staying, candidates, size); i >= 0 {
				staying = slices.Delete(staying, i, i+1)
			}
		}
		// A cluster whose members are all leaving has nobody to hand over to.
		if staying = fill(staying, candidates, size, c.epoch.Roster, afterCrash); len(staying) > 0 {
			roster = staying
		}
	}
	ch = change{lineage: c.epoch.Lineage, roster: roster, grownTo: grownTo, forget: c.toForget(), acceptLosses: c.toAcceptLosses(), settled: c.settled}
	ch.drop, ch.resize = c.toDrop(), c.epoch.UsualSize > len(c.epoch.Roster) && c.now-c.adoptedAt >= resizeAfter
	forgets := slices.ContainsFunc(ch.forget, func(id ID) bool { return !hasMember(roster, id) })
	return ch, !slices.Equal(roster, c.epoch.Roster) || forgets || ch.acceptLosses || len(ch.drop) > 0 || ch.resize || grownTo != c.epoch.GrownTo ||
		c.epoch.Interim && c.allSettled() || c.voteStalled()
}

func (c *State) isLeaving(m Member) bool {
	if m.ID == c.self.ID {
		return c.leaving
	}
	return c.contacts[m.ID].last.leaving
}

func (c *State) voteStalled() bool {
	if c.vote.value != nil && c.now-c.vote.at >= stalledVote {
		return true
	}
	return c.now-c.adoptedAt >= stalledVote && slices.ContainsFunc(c.order, func(p *contact) bool {
		return p.last.voted && p.last.mark == c.epoch.Mark && c.reaches(p)
	})
}

// withoutBrokenLinks drops members until all the rest can talk to each other,
// starting with the youngest of those that have the most broken links.
func (c *State) withoutBrokenLinks(roster []Member) []Member {
	for {
		broken := map[ID]int{}
		for _, m := range roster {
			p := c.contacts[m.ID]
			if p == nil {
				continue
			}
			for _, id := range p.last.unreached {
				// A complaint about a node that has just died is no broken link:
				// the two must both have been heard from since.
				since := p.complainingAt + peer.TickEvery
				if other := c.contacts[id]; other != nil && hasMember(roster, id) && min(other.echoed, p.echoed) > since {
					broken[p.ID]++
					broken[id]++
				}
			}
		}
		if len(broken) == 0 {
			return roster
		}
		worst := 0
		for i, m := range roster {
			if broken[m.ID] >= broken[roster[worst].ID] {
				worst = i
			}
		}
		roster = slices.Delete(roster, worst, worst+1)
	}
}

// candidatesFor leaves out a node that has just fallen silent: it may have gone with a holder.
func (c *State) candidatesFor(roster []Member) (candidates []candidate) {
	for _, p := range c.order {
		if !c.reaches(p) || c.now-p.heardAt > 2*callerHeartbeatEvery || p.CallOnly || p.last.leaving || p.last.mark != c.epoch.Mark || c.epoch.Has(p.ID) ||
			p.evictedAt > 0 && c.now-p.evictedAt < p.readmitWait {
			continue
		}
		if !slices.ContainsFunc(p.last.unreached, func(id ID) bool { return hasMember(roster, id) }) {
			candidates = append(candidates, p.asCandidate())
		}
	}
	return candidates
}
