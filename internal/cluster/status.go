package cluster

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/window"
)

// Status is one node's picture of itself and its cluster.
type Status struct {
	Epoch *Epoch // nil before founding
	// Live and Absent divide the roster by whether this node suspects a member.
	Live, Absent []Member
	// Calling means that this node is a caller, and is not cut off.
	Calling bool
	// Ready is true from when this node first had its place and its copies.
	Ready bool
	// Answering is true from then too, or from when it is no use waiting for that.
	Answering bool
	// Settled means that every partition has both holders, copies complete.
	Settled bool
	// HandedOver means that a leaving node has nothing more to give.
	HandedOver bool
	// Waiting says why this node cannot give exact answers, or is not a member.
	Waiting string
	// Recovering and Lost count partitions of this node. Awaited names the
	// holders whose return, or forgetting, would end a loss.
	Recovering, Lost int
	Awaited          []string
	Keys             int
	// LostUntil and LocalLostUntil are as in Holdings.
	LostUntil, LocalLostUntil window.Micros
	// Last means that no node is staying that could take its counts.
	Last bool
}

// Status reports the state as of the last input.
func (c *State) Status() Status {
	s := Status{Epoch: c.epoch, Ready: c.ready, HandedOver: c.handedOver(), Recovering: c.holdings.Recovering, Lost: c.holdings.Lost, Keys: c.holdings.Keys}
	s.Calling = c.calling && c.cutOffAt == 0
	s.Answering, s.Last, s.LostUntil, s.LocalLostUntil = c.answering, !c.anyoneStays(), c.holdings.LostUntil, c.holdings.LocalLostUntil
	if c.epoch != nil {
		for _, m := range c.epoch.Roster {
			if live, ok := c.liveAs(m); ok {
				s.Live = append(s.Live, live)
			} else {
				s.Absent = append(s.Absent, m)
			}
		}
		s.Settled = (c.epoch.Has(c.self.ID) || s.Calling && c.holdings.Epoch == c.epoch) && !c.changing && c.allSettled() && !c.epoch.Interim && !c.mending() &&
			!slices.ContainsFunc(c.epoch.Roster, c.isLeaving)
		for _, id := range c.holdings.Awaited {
			if f, ok := c.epoch.FormerMember(id); ok && !f.Forgotten && !slices.Contains(s.Awaited, f.Name) {
				s.Awaited = append(s.Awaited, f.Name)
			}
		}
	}
	s.Waiting = c.waiting(s)
	if other := c.otherVersion(); other != "" {
		s.Waiting, s.Awaited = other, nil
	}
	return s
}

// otherVersion is empty unless a node of another release is running. That one is not gone,
// and may have counts, so nothing is to be forgotten on its account.
func (c *State) otherVersion() string {
	for _, p := range c.order {
		if p.otherVersion != 0 {
			return fmt.Sprintf("the node at %s speaks peer protocol version %d, and this one version %d; stop all nodes, and start them on one release",
				p.Addr, p.otherVersion, peer.Version)
		}
	}
	return ""
}

// liveAs is the member itself if it is live. While a stopped cluster resumes, it
// may be the boot that has come back under its name.
func (c *State) liveAs(m Member) (Member, bool) {
	switch p := c.contacts[m.ID]; {
	case p == nil || !c.suspects(p) && (!c.dormant || c.reaches(p)):
		return m, true
	case !c.dormant:
		return m, false
	case m.Name == c.self.Name:
		return c.self, true
	}
	for _, p := range c.order {
		if p.Name == m.Name && c.reaches(p) {
			return p.Member, true
		}
	}
	return m, false
}

// mending reports whether a lost copy is on its way back, to this node or from it.
func (c *State) mending() bool {
	return slices.ContainsFunc(c.order, func(p *contact) bool { return c.reaches(p) && (p.last.wanted || c.wants(p)) })
}

func (c *State) waiting(s Status) string {
	switch {
	case c.epoch == nil && c.seedsAnswered() < len(c.view.Seeds):
		return fmt.Sprintf("no cluster yet: %d of %d seeds have answered", c.seedsAnswered(), len(c.view.Seeds))
	case c.epoch == nil && c.self.CallOnly:
		return "no cluster yet: a node that only calls needs others to hold the counts"
	case c.epoch == nil && c.cfg.Expect > 1:
		return fmt.Sprintf("no cluster yet: expecting %d nodes", c.cfg.Expect)
	case c.epoch == nil:
		return "no cluster yet"
	case c.cutOffAt != 0:
		var names []string
		forgotten := c.toForget()
		for _, m := range s.Absent {
			if !c.succeeded(c.contacts[m.ID]) && !slices.Contains(forgotten, m.ID) {
				names = append(names, m.Name)
			}
		}
		if len(names) == 0 {
			return "resuming"
		}
		return "no majority: waiting for " + strings.Join(names, ", ") + " (forget a node that is gone for good)"
	case c.epoch.Has(c.self.ID) || c.leaving || c.calling:
		return ""
	}
	for _, m := range s.Live {
		if m.Name == c.self.Name && m.ID != c.self.ID {
			return fmt.Sprintf("not a member: the node at %s has the same name", m.Addr)
		}
	}
	return "not a member yet"
}

func (c *State) anyoneStays() bool {
	return slices.ContainsFunc(c.order, func(p *contact) bool {
		return !p.CallOnly && !p.last.leaving && !c.suspects(p) && (c.reaches(p) || c.epoch.Has(p.ID))
	})
}

func (c *State) handedOver() bool {
	if !c.leaving || c.holdings.Calls > 0 {
		return false
	}
	if c.epoch == nil || !c.anyoneStays() {
		return true
	}
	// A member that is behind still counts on this node's vote. One that has not heard that it
	// is leaving, or has just voted, may be about to make it a holder.
	anyoneBehind := slices.ContainsFunc(c.order, func(p *contact) bool {
		return c.epoch.Has(p.ID) && !c.suspects(p) && (p.last.mark != c.epoch.Mark || p.echoed < c.leavingAt || p.last.voted)
	})
	return !c.epoch.Has(c.self.ID) && c.holdings.Epoch == c.epoch && c.holdings.Owed == 0 && !anyoneBehind
}
