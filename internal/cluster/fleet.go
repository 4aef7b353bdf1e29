package cluster

import (
	"maps"
	"slices"
	"strings"

	"github.com/ringfence-go/ringfence/internal/peer/peerpb"
)

// maxCallerChanges is how far a holder can bring a caller's list up to date, short of sending all of it.
const maxCallerChanges = 256

// A fleet is the members beyond the roster. Each holder hears from all of them, and each
// of them follows one holder's list, so nobody needs a mesh to know who is there.
type fleet struct {
	// version counts the changes to this node's own list, of which changes has the last.
	version uint64
	changes []callerChange
	// These count its own callers, and those of them that could be holders. One that has
	// just fallen silent still counts: it may be on the other side of a split.
	own, reserves int

	// followed is source's list as of followedAt.
	followed   map[ID]Member
	source     ID
	followedAt uint64
	// departed have left that list lately, or since this node was cut off. If the
	// holders are lost, they count as the other side of a split until they are found dead.
	departed map[ID]departure

	// size and hadReserves stay as they were while this node is cut off.
	size        int
	hadReserves bool
}

type departure struct {
	Member
	at micros
}

type callerChange struct {
	Member
	left bool
}

func (f *fleet) list(p *contact, listed bool) {
	if p.listed != listed {
		p.listed, f.version = listed, f.version+1
		f.changes = append(f.changes[max(0, len(f.changes)+1-maxCallerChanges):], callerChange{p.Member, !listed})
	}
}

func (c *State) updateFleet() {
	f, isHolder := &c.fleet, c.epoch.Has(c.self.ID)
	f.own, f.reserves = 0, 0
	size, reserves := 0, c.calling && !c.self.CallOnly
	for _, p := range c.order {
		calls := isHolder && p.last.calling && !p.last.leaving && !p.refused() && !c.epoch.Has(p.ID)
		if f.list(p, calls && !c.suspects(p)); calls && c.now-p.heardAt < peerLinger {
			if f.own++; !p.CallOnly {
				f.reserves++
			}
		}
		if c.reaches(p) && (c.cutOffAt != 0 || c.epoch.Has(p.ID)) {
			size, reserves = max(size, p.last.callers), reserves || p.last.hasReserves
		}
	}
	if size, reserves = max(size, f.own), reserves || f.reserves > 0; c.cutOffAt == 0 && c.epoch != nil && !c.dormant {
		f.size, f.hadReserves = size, reserves
		maps.DeleteFunc(f.departed, func(_ ID, d departure) bool { return c.now-d.at >= peerLinger })
	} else {
		f.size, f.hadReserves = max(f.size, size), f.hadReserves || reserves
	}
}

// listSource is the node whose list of callers this node follows, or zero.
func (c *State) listSource() ID {
	if c.epoch == nil || c.epoch.Has(c.self.ID) {
		return 0
	}
	if c.cutOffAt != 0 && len(c.fleet.followed) == 0 { // it has come too late to hear a holder
		if i := slices.IndexFunc(c.order, func(p *contact) bool { return p.last.calling && c.reaches(p) }); i >= 0 {
			return c.order[i].ID
		}
	}
	return c.findRelay(0)
}

// callersSince is nil if there is nothing new.
func (c *State) callersSince(version uint64) *peerpb.CallerChanges {
	f := &c.fleet
	m := &peerpb.CallerChanges{To: f.version}
	switch isHolder := c.epoch.Has(c.self.ID); {
	case !isHolder && c.calling && c.cutOffAt != 0:
		for _, caller := range c.recentCallers() {
			m.Joined = append(m.Joined, caller.proto(false))
			if _, left := f.departed[caller.ID]; left {
				m.Left = append(m.Left, uint64(caller.ID))
			}
		}
		return m
	case !isHolder || version == f.version:
		return nil
	}
	if behind := f.version - version; version > 0 && behind <= uint64(len(f.changes)) {
		m.From = version
		seen := map[ID]bool{}
		for _, change := range slices.Backward(f.changes[len(f.changes)-int(behind):]) {
			if !seen[change.ID] && change.left {
				m.Left = append(m.Left, uint64(change.ID))
			} else if !seen[change.ID] {
				m.Joined = append(m.Joined, change.proto(false))
			}
			seen[change.ID] = true
		}
		return m
	}
	for _, p := range c.order {
		if p.listed {
			m.Joined = append(m.Joined, p.proto(false))
		}
	}
	return m
}

func (f *fleet) follow(now micros, from ID, m *peerpb.CallerChanges) {
	if m.GetFrom() == 0 {
		for id := range f.followed {
			f.depart(now, id)
		}
		f.source = from
	} else if from != f.source || m.GetFrom() > f.followedAt {
		return
	}
	f.followedAt = m.GetTo()
	for _, joined := range m.GetJoined() {
		id := ID(joined.GetId())
		if delete(f.departed, id); len(f.followed)+len(f.departed) < maxContacts {
			f.followed[id] = memberOf(joined)
		}
	}
	for _, id := range m.GetLeft() {
		f.depart(now, ID(id))
	}
}

func (f *fleet) depart(now micros, id ID) {
	if m, listed := f.followed[id]; listed {
		f.departed[id] = departure{m, now}
		delete(f.followed, id)
	}
}

// Callers lists the members that hold no counts, by name.
func (c *State) Callers() (callers []Member) {
	if c.epoch.Has(c.self.ID) {
		for _, p := range c.order {
			if p.listed {
				callers = append(callers, p.Member)
			}
		}
	} else if c.calling {
		callers = append(slices.DeleteFunc(c.followedCallers(), func(m Member) bool { return m.ID == c.self.ID }), c.self)
	}
	slices.SortStableFunc(callers, func(a, b Member) int { return strings.Compare(a.Name, b.Name) })
	return callers
}

func (c *State) followedCallers() (callers []Member) {
	for _, id := range slices.Sorted(maps.Keys(c.fleet.followed)) {
		if !c.epoch.Has(id) {
			callers = append(callers, c.fleet.followed[id])
		}
	}
	return callers
}

// recentCallers adds those that have departed.
func (c *State) recentCallers() []Member {
	callers := c.followedCallers()
	for _, id := range slices.Sorted(maps.Keys(c.fleet.departed)) {
		if !c.epoch.Has(id) {
			callers = append(callers, c.fleet.departed[id].Member)
		}
	}
	return callers
}
