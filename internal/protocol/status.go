package protocol

import (
	"fmt"
	"slices"
	"strings"
)

// Status is one node's picture of itself and its cluster.
type Status struct {
	Epoch *Epoch // nil before founding
	// Live and Absent divide the roster by whether this node suspects a member.
	Live, Absent []Member
	// Ready is true from when this node first had its place and its copies.
	Ready bool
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
	Bytes            int64
	// Full means that new keys are refused.
	Full bool
}

// Epoch is the newest epoch that this node knows, or nil.
func (c *Core) Epoch() *Epoch {
	c.cluster.mu.Lock()
	defer c.cluster.mu.Unlock()
	return c.cluster.epoch
}

// Status reports the state as of the last input.
func (c *Core) Status() Status {
	cl := &c.cluster
	cl.mu.Lock()
	defer cl.mu.Unlock()
	s := Status{
		Epoch: cl.epoch, Ready: cl.ready, HandedOver: cl.handedOver(),
		Recovering: int(c.recovering.Load()), Lost: cl.holdings.lost, Keys: cl.holdings.keys, Bytes: c.bytes.Load(), Full: c.full(),
	}
	if cl.epoch != nil {
		for _, m := range cl.epoch.Roster {
			if live, ok := cl.liveAs(m); ok {
				s.Live = append(s.Live, live)
			} else {
				s.Absent = append(s.Absent, m)
			}
		}
		s.Settled = cl.epoch.has(cl.self.ID) && cl.allSettled() && !cl.epoch.Interim && !cl.mending() &&
			!slices.ContainsFunc(cl.epoch.Roster, cl.isLeaving)
		for _, id := range cl.holdings.awaited {
			if f, ok := cl.epoch.former(id); ok && !f.Forgotten && !slices.Contains(s.Awaited, f.Name) {
				s.Awaited = append(s.Awaited, f.Name)
			}
		}
	}
	s.Waiting = cl.waiting(s)
	return s
}

// liveAs is the member itself if it is live. While a stopped cluster resumes, it
// may be the boot that has come back under its name.
func (c *cluster) liveAs(m Member) (Member, bool) {
	switch p := c.peers[m.ID]; {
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
func (c *cluster) mending() bool {
	return slices.ContainsFunc(c.order, func(p *peer) bool { return c.reaches(p) && (p.last.wanted || c.wants(p)) })
}

func (c *cluster) waiting(s Status) string {
	switch {
	case c.epoch == nil && c.seedsAnswered() < len(c.view.Seeds):
		return fmt.Sprintf("no cluster yet: %d of %d seeds have answered", c.seedsAnswered(), len(c.view.Seeds))
	case c.epoch == nil && c.core.cfg.Expect > 1:
		return fmt.Sprintf("no cluster yet: expecting %d nodes", c.core.cfg.Expect)
	case c.epoch == nil:
		return "no cluster yet"
	case c.cutOffAt != 0:
		var names []string
		forgotten := c.toForget()
		for _, m := range s.Absent {
			if !c.succeeded(c.peers[m.ID]) && !slices.Contains(forgotten, m.ID) {
				names = append(names, m.Name)
			}
		}
		if len(names) == 0 {
			return "resuming"
		}
		return "no majority: waiting for " + strings.Join(names, ", ") + " (forget a node that is gone for good)"
	case c.epoch.has(c.self.ID) || c.leaving:
		return ""
	}
	for _, m := range s.Live {
		if m.Name == c.self.Name && m.ID != c.self.ID {
			return fmt.Sprintf("not a member: the node at %s has the same name", m.Addr)
		}
	}
	return "not a member yet"
}

func (c *cluster) handedOver() bool {
	if !c.leaving || c.holdings.calls > 0 {
		return false
	}
	anyoneStays := slices.ContainsFunc(c.order, func(p *peer) bool {
		return !p.last.leaving && !c.suspects(p) && (c.reaches(p) || c.epoch.has(p.ID))
	})
	if c.epoch == nil || !anyoneStays {
		return true
	}
	// A member that is behind still counts on this node's vote.
	anyoneBehind := slices.ContainsFunc(c.order, func(p *peer) bool {
		return c.epoch.has(p.ID) && !c.suspects(p) && p.last.mark != c.epoch.Mark
	})
	return !c.epoch.has(c.self.ID) && c.holdings.owed == 0 && !anyoneBehind
}
