package cluster

import (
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
	if c.epoch != nil || c.leaving || c.self.CallOnly || !c.listened() || c.otherVersion() != "" {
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
		if c.isFounder(p) && !p.CallOnly {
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
	candidates := []candidate{c.asCandidate()}
	for _, m := range founders[1:] {
		if !m.CallOnly {
			candidates = append(candidates, c.contacts[m.ID].asCandidate())
		}
	}
	ch.roster = fill(nil, candidates, c.holdersAsked(), nil, true)
	return foundingEpoch(c.cfg.Partitions, ch)
}

func (c *State) damageInReach() bool {
	return c.damaged || slices.ContainsFunc(c.order, func(p *contact) bool { return p.last.damaged && c.reaches(p) })
}
