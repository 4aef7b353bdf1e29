// Package node is the embeddable limiter. Nodes find each other by gossip, and
// keep each key's count on two of them, so that it survives deploys and crashes.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ringfence-go/ringfence/internal/version"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/cluster"
	"github.com/ringfence-go/ringfence/internal/engine"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/internal/protocol"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/ring"
	"github.com/ringfence-go/ringfence/window"
)

// loneName is the default for a node that has no address.
const loneName = "local"

type limiter = request.AsyncLimiter

// A Node is a [ringfence.Limiter] and a [ringfence.Admin], and is safe for concurrent use. If no exact
// answer comes within Config.Timeout, or before the deadline of a call's context,
// the rule's OnDegraded policy answers.
type Node struct {
	limiter
	cfg      Config
	self     cluster.Member
	clock    clock
	core     *protocol.Core
	network  *network // nil for a node that opens no socket
	engine   *engine.Engine
	pendings sync.Pool
	timers   timers
	rooms    rooms
	journal  *journal                  // nil without Config.DataDir
	degraded [peer.Causes]atomic.Int64 // by cause

	brake      brake
	reach      reach
	ready      chan struct{}
	closing    atomic.Bool
	calling    atomic.Bool // as of the last tick
	handedOver chan struct{}
	closed     chan struct{}
	close      func() error
	running    sync.WaitGroup
}

// Start returns once it has read any journal, while joining goes on behind. Calls made meanwhile wait
// for it, up to Config.Timeout. The node runs until Close, whatever becomes of ctx.
func Start(ctx context.Context, cfg Config) (*Node, error) {
	cfg, err := cfg.withDefaults()
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return nil, err
	}
	n := &Node{
		cfg: cfg, clock: newClock(cfg.Clock), self: cluster.Member{ID: peer.ID(rand.Uint64() | 1), Name: cfg.Name, Zone: cfg.Zone, Version: version.String(), CallOnly: cfg.CallOnly},
		ready: make(chan struct{}), handedOver: make(chan struct{}), closed: make(chan struct{}),
	}
	if n.engine, err = engine.NewEngine(cfg.Rules, cfg.Clock, cfg.Logger, (*store)(n)); err != nil {
		return nil, err
	}
	n.limiter = forClients{engine.NewLimiter((*store)(n), n.closed), n}
	n.close = sync.OnceValue(n.leave)
	n.brake.added = make(chan struct{}, 1)
	n.timers.stirred = make(chan struct{}, 1)
	var outbox protocol.Outbox = nowhere{&n.timers, &n.rooms}
	if cfg.Bind == "" {
		n.self.Name = cmp.Or(cfg.Name, loneName)
	} else if n.network, err = listen(n); err != nil {
		return nil, err
	} else {
		outbox = n.network
	}
	if err := n.begin(outbox); err != nil {
		n.network.close()
		return nil, err
	}
	if n.network != nil {
		n.network.run()
	}
	n.running.Go(n.runBrake)
	n.running.Go(n.tickCluster)
	n.running.Go(n.tendPartitions)
	return n, nil
}

func (n *Node) begin(outbox protocol.Outbox) error {
	cfg := protocol.Config{MaxBytes: n.cfg.MaxMemory, Config: cluster.Config{
		Self: n.self, Partitions: ring.Partitions, Alone: n.network == nil, Expect: n.cfg.Expect, Timeout: window.Span(n.cfg.Timeout),
		Holders: n.cfg.Holders, HasFolder: n.cfg.DataDir != "",
		// The date only makes the older of two clusters the likelier to win.
		ClusterID: uint64(time.Now().UnixMicro()), Seed: rand.Uint64(),
	}}
	if n.cfg.DataDir != "" {
		n.journal = &journal{node: n, hasten: make(chan struct{}, 1)}
		cfg.Journal = n.journal
	}
	n.core = protocol.New(cfg, outbox)
	if n.declare(n.cfg.Rules); n.journal != nil {
		return n.journal.begin()
	}
	n.core.Begin(n.clock.now(), &protocol.Saved{})
	return nil
}

func (n *Node) declare(rules []ringfence.Rule) {
	n.core.Declare(rules)
	n.reach.declare(rules)
}

// WaitReady waits until the node has joined and has its copies. If ctx ends
// first, the error says what the node is waiting for.
func (n *Node) WaitReady(ctx context.Context) error {
	select {
	case <-n.ready:
	case <-n.closed:
	case <-ctx.Done():
	}
	switch status := n.core.Status(); {
	case n.closing.Load():
		return ringfence.ErrClosed
	case !status.Ready:
		return fmt.Errorf("%w (%s)", ctx.Err(), cmp.Or(n.waitingFor(status), "fetching copies"))
	}
	return nil
}

// SetRules replaces the rules and keeps every count. On an error the old rules stay.
func (n *Node) SetRules(rules []ringfence.Rule) error {
	err := n.engine.SetRules(rules)
	if err == nil {
		n.declare(rules)
		n.rooms.wakeAll()
	}
	return err
}

// Rules describes those in force.
func (n *Node) Rules() ringfence.RuleSet { return n.engine.Rules() }

// MarkRulesStale says that newer rules could not be loaded. Operators see that until the next SetRules.
func (n *Node) MarkRulesStale() { n.engine.MarkRulesStale() }

// Close hands the node's counts to the others, leaves, and frees everything.
// Calls in flight finish, and later ones fail with ringfence.ErrClosed. An error
// means that the journal could not be written, or that the handover ran out of time, which
// the others take as a crash.
func (n *Node) Close() error { return n.close() }

func (n *Node) leave() (err error) {
	n.closing.Store(true)
	if n.network != nil {
		n.core.Cluster(func(s *cluster.State) { s.Leave(n.clock.now().Timers) })
		select {
		case <-n.handedOver:
		case <-time.After(n.cfg.LeaveTimeout):
			err = errors.New("left before the counts were handed over: " + cmp.Or(n.core.Status().Waiting, "copying took too long"))
		}
	}
	n.core.Stop(n.clock.now())
	close(n.closed)
	n.running.Wait()
	if n.network.close(); n.journal != nil {
		return errors.Join(err, n.journal.close())
	}
	if keys := n.core.Keys(); keys > 0 && n.core.Status().Last {
		n.cfg.Logger.Warn("these counts are lost: this is the last node to stop, and it has no data folder", "keys", keys)
	}
	return err
}
