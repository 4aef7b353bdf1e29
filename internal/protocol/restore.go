package protocol

import (
	"google.golang.org/protobuf/proto"

	"github.com/ringfence-go/ringfence/internal/caller"
	"github.com/ringfence-go/ringfence/internal/cluster"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/internal/peer/peerpb"
	"github.com/ringfence-go/ringfence/internal/replica"
	"github.com/ringfence-go/ringfence/internal/wire"
	"github.com/ringfence-go/ringfence/window"
)

// Saved gathers what a node's journal says. The zero Saved is for a node without one.
type Saved struct {
	// Partial means that it lacks, or may lack, something that an earlier boot answered.
	Partial bool
	// Damaged means that it may lack even epochs.
	Damaged bool

	past       cluster.Past
	partitions []savedPartition
	old        []oldTables // by partition
}

type savedPartition struct {
	replica *peerpb.SavedReplica
	savedAt window.Micros
	offers  caller.SavedOffers
}

// Restore takes the records of a journal in the order written, each with its format's
// version and the time that has passed since then.
func (c *Core) Restore(now peer.Now, version int, age window.Micros, record []byte, into *Saved) error {
	if into.partitions == nil {
		into.partitions = make([]savedPartition, len(c.partitions))
	}
	r, then := wire.NewReader(record), now.Windows-age
	if version == 1 {
		return c.restoreFirstFormat(then, &r, into)
	}
	switch r.Byte() {
	case recordPast:
		var state peerpb.Saved
		if err := proto.Unmarshal(r.Rest(), &state); err != nil {
			return err
		}
		return into.setPast(&state)
	case recordPartition:
		index := r.UpTo(uint64(len(c.partitions) - 1))
		for r.More() {
			if err := c.partitions[index].restore(then, r.Field(), &into.partitions[index]); err != nil {
				return err
			}
		}
	}
	return r.Err()
}

func (p *partition) restore(then window.Micros, f wire.Field, into *savedPartition) error {
	switch f.Number {
	case fieldHeld, fieldUnsent, fieldLocal:
		return p.tables()[f.Number-fieldHeld].Replay(then, f.Bytes)
	case fieldOffer:
		return into.offers.Replay(then, f.Bytes)
	case fieldReplicaState:
		into.replica, into.savedAt = &peerpb.SavedReplica{}, then
		return proto.Unmarshal(f.Bytes, into.replica)
	case fieldLocalState:
		var saved peerpb.SavedLocal
		defer p.local.restore(then, &saved)
		return proto.Unmarshal(f.Bytes, &saved)
	}
	return nil
}

func (s *Saved) setPast(state *peerpb.Saved) (err error) {
	past := cluster.Past{Legacy: cluster.LegacyOf(state.GetLegacy()), Damaged: state.GetDamaged(), HadReserves: state.GetHadReserves()}
	if state.GetEpoch() != nil {
		if past.Epoch, err = cluster.EpochOf(state.GetEpoch(), len(s.partitions)); err != nil {
			return err
		}
	}
	s.past = past
	return nil
}

// Begin starts the node.
func (c *Core) Begin(now peer.Now, saved *Saved) {
	c.convert(now.Windows, saved)
	if saved.partitions == nil {
		saved.partitions = make([]savedPartition, len(c.partitions))
	}
	past := saved.past
	past.Legacy.Complete = past.Legacy.Complete && !saved.Partial
	past.Damaged = past.Damaged || saved.Damaged
	for i, p := range c.partitions {
		s := &saved.partitions[i]
		p.replica = replica.New(replica.Config{Self: c.cfg.Self.ID, Partition: i, Held: p.held, Budget: c.budget}, past, s.replica, s.savedAt)
		if saved.Partial {
			p.local.lose(now.Windows, uint32(c.cfg.Seed)|2)
		}
		if p.journal.Now = now.Windows; c.cfg.Journal != nil {
			p.startJournal()
		}
		p.caller.Resume(now.Windows, s.offers)
	}
	// The journal must name this boot, and say what it could not inherit, before any partition's state.
	c.cluster = cluster.New(now.Timers, c.cfg.Config, past)
	c.Tick(now)
	c.Tend(now)
}
