package cluster

import (
	"cmp"
	"slices"

	"github.com/ringfence-go/ringfence/window"
)

// Holders link to every node, and callers to the holders alone. Nodes that have no cluster
// to call meet at the few that have the lowest IDs, which spares them a mesh.
const (
	meshUpTo, meetAt = 8, 3
	// meetAfter leaves time to hear of a running cluster, or for one to mend itself.
	meetAfter = window.Second
	// Until then, a holder's last list of callers is better than what gossip knows.
	gossipCatchesUp = 30 * window.Second
)

// touch keeps a contact, or makes it. It returns nil for this node itself, and for a stranger beyond maxContacts.
func (c *State) touch(m Member) *contact {
	p := c.contacts[m.ID]
	if p == nil {
		if m.ID == c.self.ID || m.ID == 0 || len(c.order) >= maxContacts && !c.epoch.Has(m.ID) {
			return nil
		}
		// A boot whose folder this node has is known to be dead.
		p = &contact{Member: m, excusedAt: c.now, replaced: slices.Contains(c.legacy.Boots, m.ID)}
		i, _ := slices.BinarySearchFunc(c.order, m.ID, func(p *contact, id ID) int { return cmp.Compare(p.ID, id) })
		c.contacts[m.ID], c.order = p, slices.Insert(c.order, i, p)
		c.effects = append(c.effects, Effect{Link: m})
	}
	p.neededAt = c.now
	return p
}

// seek is touch for a link that this node needs.
func (c *State) seek(members ...Member) {
	for _, m := range members {
		if p := c.touch(m); p != nil {
			p.soughtAt = c.now
		}
	}
}

func (c *State) updateContacts() {
	if c.epoch != nil {
		c.seek(c.epoch.Roster...)
	}
	switch {
	case c.epoch.Has(c.self.ID):
		c.seekAll()
		c.contactFormerHolders()
	case c.epoch == nil || c.cutOffAt != 0:
		c.meet()
	}
	c.order = slices.DeleteFunc(c.order, func(p *contact) bool {
		if c.now-p.neededAt < peerLinger {
			return false
		}
		c.fleet.list(p, false)
		delete(c.contacts, p.ID)
		c.effects = append(c.effects, Effect{Unlink: p.ID})
		return true
	})
}

func (c *State) seekAll() {
	c.seek(c.view.Members...)
	c.seek(c.view.Seeds...)
}

func (c *State) meet() {
	if max(len(c.view.Members), len(c.view.Seeds), len(c.fleet.followed)) <= meshUpTo && !c.calling {
		c.seekAll()
		c.seek(c.recentCallers()...) // to learn which of them are dead
		return
	}
	if c.epoch == nil {
		found := slices.DeleteFunc(slices.Clone(c.view.Seeds), func(m Member) bool { return m.ID == 0 })
		c.seek(found[:min(len(found), meetAt)]...)
	}
	if c.now-max(c.bootedAt, c.cutOffAt) < meetAfter {
		return
	}
	// One that is merely silent keeps its place. Otherwise a fleet that
	// is short of CPU would open ever more links, and never recover.
	met, known := 0, slices.Clone(c.view.Members)
	if c.now-c.cutOffAt < gossipCatchesUp {
		known = append(known, c.followedCallers()...)
	}
	slices.SortStableFunc(known, func(a, b Member) int { return cmp.Compare(a.ID, b.ID) })
	for _, m := range slices.CompactFunc(known, func(a, b Member) bool { return a.ID == b.ID }) {
		if met == meetAt || m.ID > c.self.ID && !c.self.CallOnly {
			break
		} else if m.CallOnly || m.ID == c.self.ID {
			continue
		}
		c.seek(m)
		if p := c.contacts[m.ID]; p != nil && !p.refused() && !p.last.leaving && !p.CallOnly {
			met++
		}
	}
	if met == 0 && !c.self.CallOnly {
		c.seekAll()
		c.seek(c.recentCallers()...)
	}
}

// contactFormerHolders reaches for those whose copies a takeover may need.
// A holder that returns later calls by itself.
func (c *State) contactFormerHolders() {
	if c.settled(c.self.ID) {
		return
	}
	holders := c.epoch.pastHolders()
	for _, f := range c.epoch.Former {
		if holders[f.ID] {
			c.seek(f.Member)
		}
	}
}
