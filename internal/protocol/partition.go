package protocol

import (
	"math/rand/v2"
	"sync"

	"github.com/ringfence-go/ringfence/internal/caller"
	"github.com/ringfence-go/ringfence/internal/cluster"
	"github.com/ringfence-go/ringfence/internal/degraded"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/internal/replica"
	"github.com/ringfence-go/ringfence/internal/turns"
	"github.com/ringfence-go/ringfence/window"
)

// sweepBudget is how many keys of one table a tick may look at.
const sweepBudget = 256

// A partition is one slice of the key space, as one node sees it. Every node
// calls on every partition, and holds some as their owner or backup.
type partition struct {
	core    *Core
	index   int
	replica *replica.State
	caller  *caller.State
	held    *window.Table // the replica's
	_       [24]byte      // keeps the lock off the cache line that every core reads

	mu       sync.Mutex
	now      peer.Now
	standing *cluster.Standing // as the two state machines have it
	// journal holds the changes of the running step, after the start of their record.
	journal window.Journal

	local               local
	recordStart         int
	recovering, stopped bool
	// awake means that Tend visits it, as core.awake says too.
	awake bool
	_     [24]byte
}

func newPartition(core *Core, index int, random *rand.Rand) *partition {
	table := func() *window.Table { return window.NewTable(random.Uint32()).ReportTo(core.budget) }
	p := &partition{core: core, index: index, held: table(), local: local{table: table(), budget: core.budget}}
	p.local.turns = turns.New(core.cfg.Self.ID, index, p.local.table)
	p.caller = caller.New(caller.Config{
		Self: core.cfg.Self.ID, Partition: index, Partitions: core.cfg.Partitions, Timeout: core.cfg.Timeout, Load: &core.load,
		Share: &degraded.Share{Admitted: table(), Unsent: table(), Known: p.held, Budget: core.budget},
	})
	return p
}

func (p *partition) lock(now peer.Now) {
	p.mu.Lock()
	p.now = p.now.Latest(now)
	if p.journal.Now = p.now.Windows; !p.awake {
		p.awake = true
		p.core.awake[p.index/64].Or(1 << (p.index % 64))
	}
}

// A step is borrowed for one input. The pool keeps one for each core, which is in its
// cache as one for each partition would not be.
type step struct {
	peer.Step
	ended   []*caller.Call
	offered int // bytes
}

// begin locks the partition, and brings it up to date with the cluster.
func (p *partition) begin(now peer.Now) *step {
	st, _ := p.core.steps.Get().(*step)
	if st == nil {
		st = &step{}
	}
	p.lock(now)
	// The lease is read first. One that was granted in a later epoch then comes with that
	// epoch's standing, and cannot let a replaced owner serve.
	st.Now, st.Leased = p.now, int64(p.now.Timers) < p.core.leaseUntil.Load()
	st.ChunkAt, st.offered = window.Micros(p.core.chunkAt.Load()), 0
	if s := p.core.standing.Load(); s != p.standing && !p.stopped {
		if p.standing = s; s.Epoch != nil {
			p.drop(s.Epoch.DroppedSince(p.replica.Mark()))
			p.local.setEpoch(s.Epoch, p.core.cfg.Self.ID)
		}
		p.replica.SetStanding(&st.Step, s)
		p.caller.SetStanding(&st.Step, s)
	}
	return st
}

func (p *partition) drop(rules []string) {
	for _, rule := range rules {
		p.held.DropRule(rule)
		p.local.table.DropRule(rule)
		p.caller.Share.DropRule(rule)
	}
}

func (p *partition) deliver(st *step, from peer.ID, message []byte) error {
	switch kind := peer.Kind(message[0]); {
	case p.stopped:
		return nil
	case kind == peer.Answer:
		offering := p.caller.Offering()
		err := p.caller.Receive(&st.Step, message)
		if offering {
			p.offer(st)
		}
		return err
	case kind == peer.Recall:
		return p.caller.Recall(&st.Step, message)
	case kind == peer.Wake:
		to, room, serial, err := peer.ReadWake(message)
		if err == nil && to == p.core.cfg.Self.ID {
			p.core.out.Wake(room, serial)
		} else if err == nil {
			st.Forward(to, message)
		}
		return err
	case kind == peer.Copy:
		p.core.admissions.note(p.index, p.now.Timers)
	}
	return p.replica.Receive(&st.Step, from, message)
}

// finish sends the step's messages, unlocks, and only then completes the calls that have ended.
// Nobody hears of a change before the journal has it.
func (p *partition) finish(st *step) {
	c := p.core
	for to, message, ok := st.Next(); ok; to, message, ok = st.Next() {
		if to == c.cfg.Self.ID {
			_ = p.deliver(st, to, message) // this node has just written it
			continue
		}
		p.writeJournal()
		if c.out.Send(to, message); peer.Kind(message[0]) == peer.Copy {
			c.admissions.note(p.index, p.now.Timers)
		}
	}
	p.writeJournal()
	if st.ChunkAt == p.now.Timers {
		c.chunkAt.Store(int64(st.ChunkAt))
	}
	if p.recovering != p.replica.Recovering() {
		if p.recovering = !p.recovering; p.recovering {
			c.recovering.Add(1)
		} else if c.recovering.Add(-1) == 0 {
			c.out.Stir()
		}
	}
	st.ended = p.caller.TakeEnded(st.ended[:0])
	p.mu.Unlock()
	for _, call := range st.ended {
		if call.Result.Allowed {
			c.admissions.note(p.index, st.Now.Timers)
		}
		call.Done()
	}
	clear(st.ended)
	c.steps.Put(st)
}

func (p *partition) tend(now peer.Now, shadows []string, h *cluster.Holdings) {
	st := p.begin(now)
	defer p.finish(st)
	if p.stopped {
		return
	}
	p.drop(shadows)
	p.held.Sweep(p.now.Windows, sweepBudget)
	p.local.table.Sweep(p.now.Windows, sweepBudget)
	p.replica.Tick(&st.Step)
	p.caller.Tick(&st.Step)
	p.local.turns.Tick(&st.Step)
	p.offer(st)
	h.Keys, h.LocalLostUntil = h.Keys+p.held.Len()+p.local.table.Len(), max(h.LocalLostUntil, p.local.table.Loss().Until)
	p.replica.Survey(h)
	p.caller.Survey(h)
	// Most of a caller's partitions have nothing to do most of the time.
	if p.replica.Idle() && p.caller.Idle() && p.local.table.Len() == 0 && p.local.table.Loss().Until == 0 {
		p.awake = false
		p.core.awake[p.index/64].And(^(1 << (p.index % 64)))
	}
}

// offer passes admissions that no term accounts for to the caller, which takes them to the owner.
func (p *partition) offer(st *step) {
	if !p.caller.Offering() {
		p.replica.OffersTaken()
	}
	// An owner's offers to itself are answered within the step, which must stay short.
	for unsent := p.caller.Share.Unsent; p.caller.CanOffer() && st.offered < 4*replica.ChunkBytes; {
		chunk := p.replica.NextOwed(p.now.Windows)
		if len(chunk) == 0 && unsent.Len() > 0 && p.caller.OffersShare(p.now.Timers) {
			chunk = unsent.TakeOut(p.now.Windows, nil)
		}
		if len(chunk) == 0 {
			return
		}
		p.caller.Offer(&st.Step, chunk)
		st.offered += len(chunk)
	}
}
