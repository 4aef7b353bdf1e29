// Package protocol is the state machine that keeps the count: who holds which
// partition, how calls are committed, and how copies change hands.
//
// It reads no clock, starts no goroutine and does no I/O. A driver feeds it
// time, calls, messages and gossip views; it answers through an Outbox. Package
// node drives it with sockets and package sim with a seeded fake network.
// docs/architecture.md explains the design.
package protocol

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/ringfence-go/ringfence/internal/wire"
	"github.com/ringfence-go/ringfence/ring"
	"github.com/ringfence-go/ringfence/window"
)

// Version changes whenever messages, or the hash from key to partition, do.
const Version = 1

// Micros is an instant or a span.
type Micros = window.Micros

// Now is one instant on a node's two clocks. Both are positive and never step
// back. They differ only under a test clock, which moves windows but must not
// time out leases.
type Now struct {
	Timers, Windows Micros
}

const (
	// TickEvery is how often a driver calls Tick.
	TickEvery = 50 * window.Millisecond

	heartbeatEvery = 200 * window.Millisecond
	// A heartbeat is echoed by the peer's next, so a healthy echo is up to two
	// intervals old. This is a second beyond that.
	suspectAfter = 2*heartbeatEvery + window.Second
	leaseLength  = suspectAfter
	// resendAfter applies to anything that awaits a reply.
	resendAfter = 300 * window.Millisecond
)

// An Outbox takes the protocol's effects. Its methods run under the protocol's
// locks, which keeps messages in order: they must not block or call back.
type Outbox interface {
	// Link and Unlink say which members messages may be sent to.
	Link(Member)
	Unlink(ID)
	// Send queues a copy of the message, or drops it.
	Send(to ID, message []byte)
}

// Config is what a node knows before it meets any other.
type Config struct {
	Self       Member
	Partitions int
	// Alone founds a cluster at once, for a node that nobody can reach.
	Alone bool
	// Expect is the least number of nodes that may found a cluster.
	Expect int
	// Timeout is how long a call waits for an exact answer.
	Timeout Micros
	// MaxBytes caps the memory of the logs.
	MaxBytes int64
	// ClusterID names the cluster if this node founds it. The lower of two wins.
	ClusterID uint64
	// Seed makes every random choice, and must differ between boots.
	Seed uint64
}

// A Core is one node's state. It is safe for concurrent use: the cluster and
// each partition have a lock of their own, taken in that order.
type Core struct {
	cfg        Config
	out        Outbox
	cluster    cluster
	partitions []*partition
	legacy     legacy // set before the first input, and not changed after

	buffers    sync.Pool
	alone      atomic.Bool // the roster has one member
	admittedAt atomic.Int64
	leaseUntil atomic.Int64
	bytes      atomic.Int64 // held by all tables
	chunkAt    atomic.Int64 // when any partition last got a part of a copy
	recovering atomic.Int32 // partitions that still wait for copies
}

// New returns a node that belongs to no cluster yet. Its driver may Restore a
// snapshot, and must then call Begin before anything else.
func New(now Now, cfg Config, out Outbox) *Core {
	c := &Core{cfg: cfg, out: out}
	random := rand.New(rand.NewPCG(cfg.Seed, uint64(cfg.Self.ID)))
	for i := range cfg.Partitions {
		c.partitions = append(c.partitions, newPartition(c, i, random))
	}
	c.cluster = cluster{core: c, self: cfg.Self, random: random, peers: map[ID]*peer{}, now: now}
	return c
}

// Receive handles one message from a peer. It keeps no part of message.
func (c *Core) Receive(now Now, from ID, message []byte) error {
	r := wire.NewReader(message)
	k := kind(r.Byte())
	var err error
	if k < firstPartitionKind {
		err = c.cluster.receive(now, from, k, r)
	} else if index := r.Uint(); index < uint64(len(c.partitions)) {
		err = c.partitions[index].receive(now, from, message)
		if k == kindChunk && c.recovering.Load() == 0 {
			c.cluster.handle(now, c.cluster.survey)
		}
	} else {
		err = wire.ErrMalformed
	}
	if err != nil {
		return fmt.Errorf("message of kind %d: %w", k, err)
	}
	return nil
}

// Tick runs timers and frees idle keys.
func (c *Core) Tick(now Now) {
	c.cluster.handle(now, c.cluster.survey)
	for _, p := range c.partitions {
		p.tick(now)
	}
}

// A View is what discovery knows. Safety never rests on it.
type View struct {
	// Members are the nodes that gossip takes to be alive.
	Members []Member
	// Seeds has one item per seed address: who answered there, or zero. A name
	// that gave no address counts as a seed that did not answer.
	Seeds []Member
	// SeedsTried is false until every seed has been tried once.
	SeedsTried bool
}

// SetView replaces the view.
func (c *Core) SetView(now Now, v View) {
	c.cluster.handle(now, func() { c.cluster.view = v })
}

// Refused reports that nothing listens at a member's address.
func (c *Core) Refused(now Now, id ID) {
	c.cluster.handle(now, func() { c.cluster.markDown(id, false) })
}

// Replaced reports that another node answers at a member's address, which
// proves the member dead.
func (c *Core) Replaced(now Now, id ID) {
	c.cluster.handle(now, func() { c.cluster.markDown(id, true) })
}

// Leave starts to hand this node's partitions over. Status says when it is done.
func (c *Core) Leave(now Now) {
	c.cluster.handle(now, func() { c.cluster.leaving = true })
}

// Stop ends all calls, present and future, with the cause Stopped.
func (c *Core) Stop(now Now) {
	for _, p := range c.partitions {
		p.stop(now)
	}
}

func (c *Core) partitionOf(q *window.Query) *partition {
	return c.partitions[ring.Partition(q.Rule, q.Key, len(c.partitions))]
}

func (c *Core) leased(now Now) bool { return int64(now.Timers) < c.leaseUntil.Load() }

// full keeps a third of the memory for copies, which are never refused: when
// one of three nodes goes, the others come to hold half as much again.
func (c *Core) full() bool { return c.bytes.Load() > c.cfg.MaxBytes/3*2 }
