package protocol

import (
	"strings"

	"github.com/ringfence-go/ringfence/internal/peer/peerpb"
	"github.com/ringfence-go/ringfence/internal/wire"
	"github.com/ringfence-go/ringfence/window"
)

// A snapshot of version 1 is a run of frames, each of which starts with what it is.
const (
	_           = iota // a partition, and a chunk of its copy
	frameUnsent        // the same, of degraded admissions
	frameLocal         // the same, of local scope
	frameState
)

type oldTables struct {
	held, local window.OldTable
	// The frames of degraded admissions have what the owner got already, too. They join
	// the copy, which is then offered: that merge counts nothing twice.
	owed bool
}

func (c *Core) restoreFirstFormat(then window.Micros, r *wire.Reader, into *Saved) error {
	if into.old == nil {
		into.old = make([]oldTables, len(c.partitions))
	}
	kind := r.Byte()
	if kind == frameState {
		state, replicas := readOldState(r, len(c.partitions))
		if r.Err() != nil {
			return r.Err()
		}
		for i, saved := range replicas {
			into.partitions[i] = savedPartition{replica: saved, savedAt: then}
		}
		return into.setPast(state)
	}
	old := &into.old[r.UpTo(uint64(len(c.partitions)-1))]
	switch {
	case r.Err() != nil || kind > frameState:
		return wire.ErrMalformed
	case kind == frameLocal:
		return old.local.Read(then, r.Rest())
	}
	old.owed = old.owed || kind == frameUnsent
	return old.held.Read(then, r.Rest())
}

func (c *Core) convert(now window.Micros, saved *Saved) {
	for i := range saved.old {
		old := &saved.old[i]
		old.held.MoveTo(c.partitions[i].held, now)
		old.local.MoveTo(c.partitions[i].local.table, now)
		if state := saved.partitions[i].replica; old.owed && state != nil {
			state.Owed = true
		}
	}
	saved.old = nil
}

func repeat(r *wire.Reader, read func()) {
	for n := r.Len(); n > 0 && r.Err() == nil; n-- {
		read()
	}
}

func readOldState(r *wire.Reader, partitions int) (s *peerpb.Saved, replicas []*peerpb.SavedReplica) {
	s = &peerpb.Saved{Damaged: r.Bool()}
	if !r.More() {
		return s, nil
	}
	s.Epoch = readOldEpoch(r)
	s.Legacy = &peerpb.Legacy{Complete: r.Bool()}
	repeat(r, func() { s.Legacy.Boots = append(s.Legacy.Boots, r.Fixed()) })
	for range partitions {
		p := &peerpb.SavedReplica{Held: r.Uint(), Owed: r.Bool(), Coverage: &peerpb.Coverage{Through: r.Uint(), Dropped: r.Uint()}}
		repeat(r, func() {
			p.Coverage.Gaps = append(p.Coverage.Gaps, &peerpb.Gap{
				Since: r.Uint(), LostAfter: r.Int(), LostIn: r.Uint(), Owner: r.Fixed(), OwnerTried: r.Bool(), Backup: r.Fixed(), BackupTried: r.Bool(),
			})
		})
		replicas = append(replicas, p)
	}
	return s, replicas
}

func readOldEpoch(r *wire.Reader) *peerpb.Epoch {
	mark := func() *peerpb.Mark {
		return &peerpb.Mark{Cluster: r.Uint(), Forks: r.Uint(), Branch: uint32(r.Uint()), Number: r.Uint()}
	}
	ids := []uint64{0} // terms name holders by position, nobody first
	member := func() *peerpb.Member {
		m := &peerpb.Member{Id: r.Fixed(), Name: strings.Clone(r.Text()), Addr: strings.Clone(r.Text())}
		ids = append(ids, m.GetId())
		return m
	}
	e := &peerpb.Epoch{Mark: mark(), Parent: mark(), AcceptedAt: r.Uint(), Interim: r.Bool()}
	repeat(r, func() { e.Roster = append(e.Roster, member()) })
	repeat(r, func() {
		m := member()
		m.Forgotten, e.Former = r.Bool(), append(e.Former, m)
	})
	holder := func() uint64 { return ids[r.UpTo(uint64(len(ids)-1))] }
	repeat(r, func() {
		t := &peerpb.Terms{}
		repeat(r, func() {
			t.Since, t.Owner, t.Backup = append(t.Since, r.Uint()), append(t.Owner, holder()), append(t.Backup, holder())
		})
		e.Partitions = append(e.Partitions, t)
	})
	return e
}
