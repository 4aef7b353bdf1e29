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
	core       *Core
	replica    *replica.State
	caller     *caller.State
	held       *window.Table // the replica's
	local      *window.Table // rules of local scope
	localTurns *turns.Keeper
	_          [16]byte // keeps the lock off the cache line that every core reads

	mu       sync.Mutex
	now      peer.Now
	standing *cluster.Standing // as the two state machines have it

	recovering, stopped bool
	savedOffers         bool // the last snapshot has some, which a later one must end
	_                   [24]byte
}

func newPartition(core *Core, index int, random *rand.Rand) *partition {
	table := func() *window.Table { return window.NewTable(random.Uint32()).Account(&core.bytes) }
	p := &partition{core: core, held: table(), local: table()}
	p.localTurns = turns.New(core.cfg.Self.ID, index, p.local)
	p.caller = caller.New(caller.Config{
		Self: core.cfg.Self.ID, Partition: index, Timeout: core.cfg.Timeout, Share: &degraded.Share{Admitted: table(), Unsent: table(), Known: p.held},
	})
	return p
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
	p.mu.Lock()
	p.now = p.now.Latest(now)
	// The lease is read first. One that was granted in a later epoch then comes with that
	// epoch's standing, and cannot let a replaced owner serve.
	st.Now, st.Leased, st.Full = p.now, int64(p.now.Timers) < p.core.leaseUntil.Load(), p.core.full()
	st.ChunkAt, st.offered = window.Micros(p.core.chunkAt.Load()), 0
	if s := p.core.standing.Load(); s != p.standing && !p.stopped {
		p.standing = s
		p.replica.SetStanding(&st.Step, s)
		p.caller.SetStanding(&st.Step, s)
	}
	return st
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
	case kind == peer.Wake:
		to, room, serial, err := peer.ReadWake(message)
		if err == nil && to == p.core.cfg.Self.ID {
			p.core.out.Wake(room, serial)
		} else if err == nil {
			st.Forward(to, message)
		}
		return err
	case kind == peer.Copy:
		p.core.noteAdmission(p.now.Timers)
	}
	return p.replica.Receive(&st.Step, from, message)
}

// finish sends the step's messages, unlocks, and only then completes the calls that have ended.
func (p *partition) finish(st *step) {
	c := p.core
	for to, message, ok := st.Next(); ok; to, message, ok = st.Next() {
		if to == c.cfg.Self.ID {
			_ = p.deliver(st, to, message) // this node has just written it
			continue
		}
		if c.out.Send(to, message); peer.Kind(message[0]) == peer.Copy {
			c.noteAdmission(p.now.Timers)
		}
	}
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
			c.noteAdmission(st.Now.Timers)
		}
		call.Done()
	}
	clear(st.ended)
	c.steps.Put(st)
}

func (p *partition) tend(now peer.Now, h *cluster.Holdings) {
	st := p.begin(now)
	defer p.finish(st)
	if p.stopped {
		return
	}
	for _, t := range [...]*window.Table{p.held, p.local, p.caller.Share.Admitted, p.caller.Share.Unsent} {
		t.Sweep(p.now.Windows, sweepBudget)
	}
	p.replica.Tick(&st.Step)
	p.caller.Tick(&st.Step)
	p.localTurns.Tick(&st.Step)
	p.offer(st)
	h.Keys += p.held.Len() + p.local.Len()
	p.replica.Survey(h)
	p.caller.Survey(h)
}

// offer passes admissions that no term accounts for to the caller, which takes them to the owner.
func (p *partition) offer(st *step) {
	if !p.caller.Offering() {
		p.replica.OffersTaken()
	}
	// An owner's offers to itself are answered within the step, which must stay short.
	for unsent := p.caller.Share.Unsent; p.caller.CanOffer() && st.offered < 4*replica.ChunkBytes; {
		chunk := p.replica.NextOwed(p.now.Windows)
		if len(chunk) == 0 && unsent.Len() > 0 {
			chunk = unsent.TakeOut(p.now.Windows, nil)
		}
		if len(chunk) == 0 {
			return
		}
		p.caller.Offer(&st.Step, chunk)
		st.offered += len(chunk)
	}
}
