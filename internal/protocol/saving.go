package protocol

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/ringfence-go/ringfence/internal/cluster"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/internal/peer/peerpb"
	"github.com/ringfence-go/ringfence/internal/replica"
	"github.com/ringfence-go/ringfence/internal/wire"
	"github.com/ringfence-go/ringfence/window"
)

// A snapshot is a run of frames, each of which starts with what it is. A reader passes
// over kinds that it does not know.
const (
	frameHeld   = iota // a partition, and a chunk of its copy
	frameUnsent        // the same, of degraded admissions that the owner may lack
	frameLocal         // the same, of local scope
	frameState         // a peerpb.Saved
	// Each snapshot has all that is unsent, so this first frame ends what earlier ones had.
	frameStart
	frameOffer // a partition, an age, and a chunk that was on its way to the owner
)

func (p *partition) tables() [frameState]*window.Table {
	return [...]*window.Table{frameHeld: p.held, frameUnsent: p.caller.Share.Unsent, frameLocal: p.local}
}

// Unsaved reports whether any count has changed since Save passed it.
func (c *Core) Unsaved() bool {
	return slices.ContainsFunc(c.partitions, func(p *partition) bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.held.Unsaved() || p.caller.Share.Unsent.Unsaved() || p.local.Unsaved() || p.savedOffers
	})
}

// Save yields a snapshot's frames: of everything, or of what has changed since the last.
// It holds one partition's lock briefly for each, and a frame is valid until the next.
func (c *Core) Save(clock func() peer.Now, whole bool) func(yield func([]byte) bool) {
	return func(yield func([]byte) bool) {
		if !yield([]byte{frameStart}) {
			return
		}
		for i, p := range c.partitions {
			if !p.save(i, clock, whole, yield) {
				return
			}
		}
		yield(peer.AppendProto([]byte{frameState}, c.state(clock())))
	}
}

func (p *partition) save(index int, clock func() peer.Now, whole bool, yield func([]byte) bool) bool {
	var frame wire.Buffer
	for kind, table := range p.tables() {
		for at, more := window.Position(0), true; more; more = at != 0 {
			frame = append(frame[:0], byte(kind))
			frame.Len(index)
			header, now := len(frame), p.lock(clock())
			frame, at = table.Save(now, at, replica.ChunkBytes, frame, whole || kind == frameUnsent)
			p.mu.Unlock()
			if len(frame) > header && !yield(frame) {
				return false
			}
		}
	}
	var offers [][]byte
	now := p.lock(clock())
	p.caller.EachOffer(func(madeAt window.Micros, chunk []byte) {
		frame := wire.Buffer{frameOffer}
		frame.Len(index)
		frame.Uint(uint64(now - madeAt))
		offers = append(offers, append(frame, chunk...))
	})
	p.savedOffers = len(offers) > 0
	p.mu.Unlock()
	return !slices.ContainsFunc(offers, func(frame []byte) bool { return !yield(frame) })
}

// lock is for work that needs no step. It returns the time of the windows.
func (p *partition) lock(now peer.Now) window.Micros {
	p.mu.Lock()
	p.now = p.now.Latest(now)
	return p.now.Windows
}

func (c *Core) state(now peer.Now) *peerpb.Saved {
	var past cluster.Past
	c.Cluster(func(s *cluster.State) { past = s.Past() })
	saved := &peerpb.Saved{Damaged: past.Damaged, Epoch: past.Epoch.Proto(), Legacy: past.Legacy.Proto()}
	for _, p := range c.partitions {
		st := p.begin(now) // so that it has seen the epoch that is saved with it
		saved.Partitions = append(saved.Partitions, p.replica.Saved(p.now.Windows))
		p.finish(st)
	}
	return saved
}

// Saved gathers what a node's snapshots say. The zero Saved is for a node without any.
type Saved struct {
	// Final means that the node wrote the newest after Stop, and that no boot has used it.
	Final bool
	// Damaged means that some part of them could not be read.
	Damaged bool

	past     cluster.Past
	replicas []*peerpb.SavedReplica
	savedAt  window.Micros
	old      []oldTables // by partition
}

// Restore takes the frames of snapshots in the order written, each with its format's
// version and the time that has passed since then.
func (c *Core) Restore(now peer.Now, version int, age window.Micros, frame []byte, into *Saved) error {
	r, then := wire.NewReader(frame), now.Windows-age
	if version == 1 {
		return c.restoreFirstFormat(then, &r, into)
	}
	c.convert(now.Windows, into)
	switch kind := r.Byte(); kind {
	case frameStart:
		for _, p := range c.partitions {
			p.caller.Share.Unsent.Clear()
		}
	case frameState:
		var state peerpb.Saved
		if err := proto.Unmarshal(r.Rest(), &state); err != nil {
			return err
		}
		return into.setState(&state, len(c.partitions), then)
	case frameHeld, frameUnsent, frameLocal:
		return c.partitions[r.UpTo(uint64(len(c.partitions)-1))].tables()[kind].Restore(then, r.Rest())
	case frameOffer:
		p, age := c.partitions[r.UpTo(uint64(len(c.partitions)-1))], window.Micros(r.UpTo(1<<50))
		return p.caller.Share.Unsent.ImportAnonymous(then-age, r.Rest())
	}
	return r.Err()
}

func (s *Saved) setState(state *peerpb.Saved, partitions int, savedAt window.Micros) (err error) {
	past := cluster.Past{Legacy: cluster.LegacyOf(state.GetLegacy()), Damaged: state.GetDamaged()}
	if state.GetEpoch() != nil {
		if past.Epoch, err = cluster.EpochOf(state.GetEpoch(), partitions); err != nil {
			return err
		}
	}
	s.past, s.replicas, s.savedAt = past, state.GetPartitions(), savedAt
	return nil
}

// Begin starts the node.
func (c *Core) Begin(now peer.Now, saved *Saved) {
	c.convert(now.Windows, saved)
	past := saved.past
	past.Legacy.Complete = past.Legacy.Complete && saved.Final && !saved.Damaged && len(saved.replicas) == len(c.partitions)
	past.Damaged = past.Damaged || saved.Damaged
	for i, p := range c.partitions {
		var state *peerpb.SavedReplica
		if past.Legacy.Complete {
			state = saved.replicas[i]
		}
		p.replica = replica.New(saved.savedAt, c.cfg.Self.ID, i, p.held, past, state)
		p.caller.Share.Resume(now.Windows)
	}
	c.cluster = cluster.New(now.Timers, c.cfg.Config, past)
	c.Tick(now)
	c.Tend(now)
}
