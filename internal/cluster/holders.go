package cluster

import (
	"cmp"
	"slices"
)

const (
	// DefaultHolders is how many members hold counts, unless more are asked for or needed.
	DefaultHolders = 5
	// LeastHolders is the fewest that can lose one, and go on.
	LeastHolders = 3
	// MostHolders bounds their number, since all of them talk to each other.
	MostHolders = 64

	// Holders are added when one's memory is growAt percent full, so that each would be at growTo.
	growAt, growTo = 40, 25
)

// A candidate is a node that could be made a holder.
type candidate struct {
	Member
	hasFolder bool
	age       micros
	// calling means that it has waited for a place, so it takes over a vacant one.
	calling bool
}

func (p *contact) asCandidate() candidate {
	return candidate{p.Member, p.last.hasFolder, p.last.age, p.last.calling}
}

func (c *State) asCandidate() candidate {
	return candidate{c.self, c.cfg.HasFolder, c.now - c.bootedAt, c.calling}
}

func (c *State) hasFolder(id ID) bool {
	return id == c.self.ID && c.cfg.HasFolder || id != c.self.ID && c.contacts[id].last.hasFolder
}

// holdersAsked is the most that any node in reach is configured for.
func (c *State) holdersAsked() int {
	asked := c.cfg.Holders
	for _, p := range c.order {
		if c.reaches(p) {
			asked = max(asked, p.last.holders)
		}
	}
	return min(max(asked, LeastHolders), MostHolders)
}

// holdersNeeded is the next epoch's GrownTo. It falls only after a long calm.
func (c *State) holdersNeeded() int {
	e, fill := c.epoch, c.holdings.FillPercent
	if e.Interim || !c.allSettled() {
		return e.GrownTo
	}
	for _, m := range e.Roster {
		if p := c.contacts[m.ID]; p != nil {
			fill = max(fill, p.last.fillPercent)
		}
	}
	needed := min((len(e.Roster)*fill+growTo-1)/growTo, MostHolders)
	switch {
	case fill >= growAt && c.fleet.reserves > 0:
		return max(e.GrownTo, needed)
	case c.now-c.adoptedAt >= resizeAfter && needed < e.GrownTo*3/4:
		return needed
	}
	return e.GrownTo
}

func inZoneOf(roster []Member, m Member) (n int) {
	for _, other := range roster {
		if other.ID == m.ID || m.Zone != "" && other.Zone == m.Zone {
			n++
		}
	}
	return n
}

// fill brings a roster up to a size. It spreads holders over zones, and prefers those with
// a data folder. After a crash it takes the node that has run longest. Otherwise it takes
// the youngest, which in a rolling deploy is the one that will stay.
func fill(roster []Member, candidates []candidate, size int, before []Member, afterCrash bool) []Member {
	allFit := len(roster)+len(candidates) <= size
	for len(roster) < size && len(candidates) > 0 {
		best := 0
		for i, other := range candidates {
			byAge := cmp.Compare(other.age, candidates[best].age)
			if afterCrash {
				byAge = -byAge
			}
			if !allFit && cmp.Or(cmp.Compare(inZoneOf(roster, other.Member), inZoneOf(roster, candidates[best].Member)),
				compareBools(candidates[best].hasFolder, other.hasFolder), byAge) < 0 {
				best = i
			}
		}
		chosen := candidates[best]
		if chosen.calling {
			chosen.Seat = vacantSeat(roster, before, chosen.Zone)
		}
		roster, candidates = admit(roster, chosen.Member), slices.Delete(candidates, best, best+1)
	}
	return roster
}

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

// vacantSeat lets a holder take another's place on the ring, so that only that one's copies move.
func vacantSeat(roster, before []Member, zone string) (seat string) {
	for _, m := range before {
		if !hasSeat(roster, m.seat()) && (seat == "" || m.Zone == zone) {
			seat = m.seat()
		}
	}
	return seat
}

// spareHolder finds one whose place should go to a candidate, or to nobody if there are too many.
func (c *State) spareHolder(roster []Member, candidates []candidate, size int) (spare int) {
	spare = -1
	worse := func(a, b Member) bool {
		return cmp.Or(cmp.Compare(inZoneOf(roster, a), inZoneOf(roster, b)), compareBools(c.hasFolder(b.ID), c.hasFolder(a.ID))) >= 0
	}
	for i, m := range roster {
		inZone, hasFolder := inZoneOf(roster, m), c.hasFolder(m.ID)
		betters := func(other candidate) bool {
			evener := inZone - inZoneOf(roster, other.Member)
			return !hasName(roster, other.Name) && (evener > 1 || other.hasFolder && !hasFolder && (evener > 0 || other.Zone == m.Zone))
		}
		if (len(roster) > size || len(roster) == size && slices.ContainsFunc(candidates, betters)) && (spare < 0 || worse(m, roster[spare])) {
			spare = i
		}
	}
	return spare
}
