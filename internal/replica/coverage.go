package replica

import (
	"cmp"
	"slices"

	"github.com/ringfence-go/ringfence/internal/cluster"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/internal/peer/peerpb"
	"github.com/ringfence-go/ringfence/window"
)

// coverage says which terms' admissions a node's copy of a partition holds.
// Terms are named by their first epoch.
type coverage struct {
	// The copy holds every term up to through, but for the gaps.
	through uint64
	// It holds every term after dropped in which this node was a holder.
	dropped uint64
	gaps    []gap // oldest first
	// held is the last term in which this node was a holder, or zero once the
	// copy has been released.
	held uint64
}

// A gap is a term whose admissions a copy lacks. Either holder can fill it.
type gap struct {
	since   uint64
	holders [2]peer.ID
	tried   [2]bool // that holder no longer has it
	// lostAt is zero while a takeover waits for the term. After that, it is the
	// latest time at which a missing admission can have been made.
	lostAt window.Micros
	lostIn uint64 // the epoch in which it was given up
}

// require adds a gap for each past term that the copy is not known to hold.
func (c *coverage) require(past []cluster.Term) {
	c.gaps = slices.DeleteFunc(c.gaps, func(g gap) bool { return g.since > c.through })
	for _, t := range past {
		if t.Since > c.through {
			c.gaps = append(c.gaps, gap{since: t.Since, holders: [2]peer.ID{t.Owner, t.Backup}})
		}
	}
}

// credit accounts for having merged the copy of a node, as a holder of terms.
func (c *coverage) credit(holder peer.ID, dropped uint64) {
	c.gaps = slices.DeleteFunc(c.gaps, func(g gap) bool { return g.since > dropped && slices.Contains(g.holders[:], holder) })
	for i := range c.gaps {
		if j := slices.Index(c.gaps[i].holders[:], holder); j >= 0 {
			c.gaps[i].tried[j] = true
		}
	}
}

// absorb accounts for having merged a copy that reaches through some term. Where
// that copy stands in for a gap, its own gaps come with it.
//
// A gap also stands for any older loss that only its holders know of. So a loss
// that this node knows of stays, if the other copy has a gap that may hide it.
func (c *coverage) absorb(other coverage) {
	var newestFilled, newestHiding uint64
	for _, g := range other.gaps {
		newestHiding = max(newestHiding, g.since)
	}
	c.gaps = slices.DeleteFunc(c.gaps, func(g gap) bool {
		if g.since > other.through {
			return false
		}
		newestFilled = g.since
		return g.lostAt == 0 || g.since > newestHiding
	})
	for _, g := range other.gaps {
		i, known := slices.BinarySearchFunc(c.gaps, g.since, func(g gap, since uint64) int { return cmp.Compare(g.since, since) })
		if !known && g.since <= newestFilled {
			c.gaps = slices.Insert(c.gaps, i, g)
		}
	}
	c.through = max(c.through, newestFilled)
}

// waiting reports whether any gap has not been given up yet.
func (c *coverage) waiting() bool {
	return slices.ContainsFunc(c.gaps, func(g gap) bool { return g.lostAt == 0 })
}

// giveUp dates the gaps. Beyond cluster.MaxTerms, the oldest are joined into one that
// no holder can fill.
func (c *coverage) giveUp(lostAt window.Micros, epoch uint64) {
	for i := range c.gaps {
		if g := &c.gaps[i]; g.lostAt == 0 {
			g.lostAt, g.lostIn = lostAt, epoch
		}
	}
	for len(c.gaps) > cluster.MaxTerms {
		c.gaps[1] = gap{since: c.gaps[1].since, lostAt: max(c.gaps[0].lostAt, c.gaps[1].lostAt), lostIn: epoch}
		c.gaps = c.gaps[1:]
	}
}

// acceptLosses drops the lost terms that an operator has given up on: all of
// them, or those that only forgotten nodes could have filled.
func (c *coverage) acceptLosses(e *cluster.Epoch) {
	newerForgotten := false
	for i, g := range slices.Backward(c.gaps) {
		forgotten, hopeless := newerForgotten, true
		for j, id := range g.holders {
			f, _ := e.FormerMember(id)
			forgotten, hopeless = forgotten || f.Forgotten, hopeless && (f.Forgotten || id == 0 || g.tried[j])
		}
		if g.lostAt != 0 && (g.lostIn < e.AcceptedAt || forgotten && hopeless) {
			c.gaps, newerForgotten = slices.Delete(c.gaps, i, i+1), true
		}
	}
}

func (c *coverage) loss() (loss window.Loss) {
	for i := range c.gaps {
		if g := &c.gaps[i]; g.lostAt != 0 {
			loss.Term, loss.Until = uint32(g.since), max(loss.Until, g.lostAt)
			loss.FoundAt = loss.Until - rivalsLast
		}
	}
	return loss
}

func (c *coverage) equal(o *coverage) bool {
	return c.through == o.through && c.dropped == o.dropped && c.held == o.held && slices.Equal(c.gaps, o.gaps)
}

// proto has what another node may rely on, so no gap that is still awaited.
func (c *coverage) proto(now window.Micros) *peerpb.Coverage {
	m := &peerpb.Coverage{Through: c.through, Dropped: c.dropped}
	for _, g := range c.gaps {
		if g.since <= c.through {
			m.Gaps = append(m.Gaps, &peerpb.Gap{
				Since: g.since, LostAfter: int64(g.lostAt - now), LostIn: g.lostIn,
				Owner: uint64(g.holders[0]), Backup: uint64(g.holders[1]), OwnerTried: g.tried[0], BackupTried: g.tried[1],
			})
		}
	}
	return m
}

func coverageOf(m *peerpb.Coverage, now window.Micros) coverage {
	c := coverage{through: m.GetThrough(), dropped: m.GetDropped()}
	for _, g := range m.GetGaps() {
		c.gaps = append(c.gaps, gap{
			since: g.GetSince(), lostAt: max(1, now+window.Micros(g.GetLostAfter())), lostIn: g.GetLostIn(),
			holders: [2]peer.ID{peer.ID(g.GetOwner()), peer.ID(g.GetBackup())}, tried: [2]bool{g.GetOwnerTried(), g.GetBackupTried()},
		})
	}
	return c
}
