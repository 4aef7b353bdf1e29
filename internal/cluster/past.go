package cluster

import "slices"

// A Legacy is what a node took over from earlier boots with their journal. It
// answers for them as a former holder would.
type Legacy struct {
	Boots []ID
	// Complete means that it holds all that they answered or confirmed.
	Complete bool
}

// Past is what a journal says of the cluster. The zero Past is for a node without one.
type Past struct {
	Epoch   *Epoch
	Legacy  Legacy
	Damaged bool
	// HadReserves means that there were callers which could be made holders.
	HadReserves bool
}

// maxBoots bounds a line of restarts.
const maxBoots = 16

// A pastVersion is all that Past depends on.
type pastVersion struct {
	epoch                       *Epoch
	ready, damaged, hadReserves bool
}

// PastChanged reports whether Past would say anything new.
func (c *State) PastChanged() bool {
	return c.savedPast != pastVersion{c.epoch, c.ready, c.damaged, c.fleet.hadReserves}
}

// Past is what this boot leaves to the next.
func (c *State) Past() Past {
	c.savedPast = pastVersion{c.epoch, c.ready, c.damaged, c.fleet.hadReserves}
	if c.epoch == nil {
		return Past{Damaged: c.damaged}
	}
	// Earlier boots matter while the epoch knows them. If what they left was not
	// complete, and this boot never got to make that a loss, it still is not.
	var left Legacy
	for _, boot := range c.legacy.Boots {
		if _, named := c.epoch.FormerMember(boot); !c.ready || (named || c.epoch.Has(boot)) && c.legacy.Complete {
			left.Boots = append(left.Boots, boot)
		}
	}
	left.Complete = c.legacy.Complete || c.ready || len(left.Boots) == 0
	if len(left.Boots) >= maxBoots {
		holders := c.epoch.pastHolders()
		spare := max(0, slices.IndexFunc(left.Boots, func(boot ID) bool { return !holders[boot] && !c.epoch.Has(boot) }))
		left.Boots = slices.Delete(left.Boots, spare, spare+1)
	}
	left.Boots = append(left.Boots, c.self.ID)
	return Past{c.epoch, left, c.damaged, c.fleet.hadReserves}
}
