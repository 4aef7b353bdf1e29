// Package protocol joins the state machines into a node: one cluster.State, and for each
// partition a replica.State and a caller.State. It adds the locks, and passes values
// between them.
//
// It reads no clock, starts no goroutine and does no I/O. Package node drives it with
// sockets, and package sim with a seeded fake network.
package protocol

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/ringfence-go/ringfence/internal/budget"
	"github.com/ringfence-go/ringfence/internal/caller"
	"github.com/ringfence-go/ringfence/internal/cluster"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/internal/wire"
	"github.com/ringfence-go/ringfence/window"
)

// silentAfter is how long Tend may be stuck before the node stops its heartbeats. The others
// then drop it as if it were frozen, rather than wait on a disk that hangs.
const silentAfter = window.Second

// An Outbox takes the protocol's effects. Its methods run under the protocol's
// locks, which keeps messages in order: they must not block or call back.
type Outbox interface {
	// Link and Unlink say which members messages may be sent to.
	Link(cluster.Member)
	Unlink(peer.ID)
	// Send queues a copy of the message, or drops it.
	Send(to peer.ID, message []byte)
	// Stir asks for a call of Tend without waiting for the next tick.
	Stir()
	// Wake is for a waiter that has asked through this node.
	Wake(room, serial uint64)
}

// Config describes a node.
type Config struct {
	cluster.Config
	// MaxBytes caps the memory of the logs.
	MaxBytes int64
	// Journal may be nil.
	Journal Journal
}

// A Core is one node's state. It is safe for concurrent use. The cluster and each partition
// have a lock of their own, and no two are ever held at once.
type Core struct {
	cfg        Config
	out        Outbox
	partitions []*partition
	awake      []atomic.Uint64 // a bit for each
	tended     *cluster.Epoch  // by all of them

	mu      sync.Mutex
	cluster *cluster.State
	stopped bool

	// The cluster's last word to the partitions.
	standing   atomic.Pointer[cluster.Standing]
	leaseUntil atomic.Int64

	steps      sync.Pool
	load       caller.Load
	admissions admissions
	budget     *budget.Budget
	// shadowDrops counts the times that a shadow rule has had to give its memory up.
	shadowDrops    atomic.Int64
	nextShadowDrop window.Micros
	windows        atomic.Int64 // the time of the last tick
	chunkAt        atomic.Int64
	recovering     atomic.Int32 // partitions that still wait for copies
	// stuckTicks counts those since Tend last got past a partition. Ticks, unlike time, stand
	// still while the whole process does.
	stuckTicks atomic.Int32
}

// New returns a node that belongs to no cluster yet. Its driver may Restore a
// journal, and must then call Begin before anything else.
func New(cfg Config, out Outbox) *Core {
	c := &Core{cfg: cfg, out: out, budget: budget.New(cfg.MaxBytes), awake: make([]atomic.Uint64, cfg.Partitions/64+1)}
	c.standing.Store(&cluster.Standing{}) // a link that Begin opens may ask for it at once
	random := rand.New(rand.NewPCG(uint64(cfg.Self.ID), cfg.Seed))
	for i := range cfg.Partitions {
		c.partitions = append(c.partitions, newPartition(c, i, random))
	}
	return c
}

// Cluster gives the cluster one input, and carries out its effects.
func (c *Core) Cluster(input func(*cluster.State)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped {
		return
	}
	if input(c.cluster); c.cluster.PastChanged() {
		c.savePast()
	}
	for _, e := range c.cluster.TakeEffects() {
		switch {
		case e.Message != nil && c.stuckFor() > silentAfter:
		case e.Message != nil:
			c.out.Send(e.To, e.Message)
		case e.Unlink != 0:
			c.out.Unlink(e.Unlink)
		default:
			c.out.Link(e.Link)
		}
	}
	standing, leaseUntil := c.cluster.Standing()
	if c.standing.Load() != standing {
		c.standing.Store(standing)
		c.out.Stir()
	}
	c.leaseUntil.Store(int64(leaseUntil))
}

// Receive handles one message from a peer. It keeps no part of message.
func (c *Core) Receive(now peer.Now, from peer.ID, message []byte) (err error) {
	r := wire.NewReader(message)
	kind := peer.Kind(r.Byte())
	switch index := r.Uint(); {
	case len(message) == 0:
		err = wire.ErrMalformed
	case kind.OfCluster():
		c.Cluster(func(s *cluster.State) { err = s.Receive(now.Timers, from, kind, message[1:]) })
	case kind > peer.Recall:
	case index >= uint64(len(c.partitions)):
		err = wire.ErrMalformed
	default:
		p := c.partitions[index]
		st := p.begin(now)
		err = p.deliver(st, from, message)
		p.finish(st)
	}
	if err != nil {
		return fmt.Errorf("message of kind %d: %w", kind, err)
	}
	return nil
}

// Tick runs the cluster's timers, which include the heartbeats. It waits on no partition.
func (c *Core) Tick(now peer.Now) {
	c.windows.Store(int64(now.Windows))
	c.stuckTicks.Add(1)
	c.Cluster(func(s *cluster.State) { s.Tick(now.Timers) })
}

func (c *Core) stuckFor() window.Micros { return window.Micros(c.stuckTicks.Load()) * peer.TickEvery }

// Tend runs the partitions' timers and frees idle keys. Calls of it must not overlap.
func (c *Core) Tend(now peer.Now) {
	h := cluster.Holdings{Epoch: c.Epoch()}
	var shadows []string
	if now.Timers >= c.nextShadowDrop { // each looks at every key
		if shadows = c.budget.ShadowsInTheWay(); len(shadows) > 0 {
			c.nextShadowDrop = now.Timers + window.Second
		}
	}
	c.shadowDrops.Add(int64(len(shadows)))
	for i, p := range c.partitions {
		if h.Epoch != c.tended || h.Epoch == nil || c.awake[i/64].Load()>>(i%64)&1 == 1 {
			p.tend(now, shadows, &h)
		}
		if c.stuckTicks.Load() > 0 {
			c.stuckTicks.Store(0)
		}
	}
	c.tended, h.FillPercent = h.Epoch, int(min(100*h.HeldBytes/max(1, c.cfg.MaxBytes), 1000))
	c.budget.Resize(c.memoryCap(&h))
	c.Cluster(func(s *cluster.State) { s.SetHoldings(now.Timers, h) })
}

// Stop ends all calls, present and future, with the cause Stopped. Nothing changes after it.
func (c *Core) Stop(now peer.Now) {
	c.Cluster(func(*cluster.State) { c.stopped = true })
	for _, p := range c.partitions {
		st := p.begin(now)
		p.stopped = true
		p.caller.Stop(&st.Step)
		p.finish(st)
	}
}

// Keys counts those that this node holds now. Status has the count as of the last Tend.
func (c *Core) Keys() (keys int) {
	for _, p := range c.partitions {
		p.mu.Lock()
		keys += p.held.Len() + p.local.table.Len()
		p.mu.Unlock()
	}
	return keys
}

// Epoch is the newest epoch that this node knows, or nil.
func (c *Core) Epoch() *cluster.Epoch { return c.standing.Load().Epoch }

// Status is one node's picture of itself and its cluster.
type Status struct {
	cluster.Status
	Bytes       int64
	Uses        []budget.Use
	ShadowDrops int64
	// StuckFor is how long one partition has held Tend up.
	StuckFor window.Micros
}

// Status waits on no partition.
func (c *Core) Status() Status {
	c.mu.Lock()
	defer c.mu.Unlock()
	return Status{c.cluster.Status(), c.budget.Total(), c.budget.Uses(), c.shadowDrops.Load(), c.stuckFor()}
}

// Callers lists the members that hold no counts.
func (c *Core) Callers() []cluster.Member {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.cluster.Callers()
}
