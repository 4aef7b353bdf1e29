// Package node is the embeddable limiter. Nodes find each other by gossip, and
// keep each key's count on two of them, so that it survives deploys and crashes.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/cluster"
	"github.com/ringfence-go/ringfence/internal/engine"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/internal/protocol"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/ring"
	"github.com/ringfence-go/ringfence/window"
)

type limiter = request.AsyncLimiter

// A Node is a [ringfence.Limiter], and is safe for concurrent use. If no exact
// answer comes within Config.Timeout, or before the deadline of a call's context,
// the rule's OnDegraded policy answers.
type Node struct {
	limiter
	cfg       Config
	self      cluster.Member
	clock     clock
	core      *protocol.Core
	network   *network // nil for a node that opens no socket
	engine    *engine.Engine
	pendings  sync.Pool
	timers    timers
	rooms     rooms
	snapshots *snapshots                // nil without Config.DataDir
	degraded  [peer.Causes]atomic.Int64 // by cause

	ready      chan struct{}
	closing    atomic.Bool
	handedOver chan struct{}
	closed     chan struct{}
	close      func() error
	running    sync.WaitGroup
}

// Start returns once it has read any snapshot, while joining goes on behind. Calls made meanwhile wait
// for it, up to Config.Timeout. The node runs until Close, whatever becomes of ctx.
func Start(ctx context.Context, cfg Config) (*Node, error) {
	cfg, err := cfg.withDefaults()
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return nil, err
	}
	n := &Node{
		cfg: cfg, clock: newClock(cfg.Clock), self: cluster.Member{ID: peer.ID(rand.Uint64() | 1), Name: cfg.Name},
		ready: make(chan struct{}), handedOver: make(chan struct{}), closed: make(chan struct{}),
	}
	if n.engine, err = engine.NewEngine(cfg.Rules, cfg.Clock, (*store)(n)); err != nil {
		return nil, err
	}
	n.limiter = forClients{engine.NewLimiter((*store)(n), n.closed), n}
	n.close = sync.OnceValue(n.leave)
	n.timers.stirred = make(chan struct{}, 1)
	var outbox protocol.Outbox = nowhere{&n.timers, &n.rooms}
	if cfg.Bind == "" {
		n.self.Name = cmp.Or(cfg.Name, "local")
	} else if n.network, err = listen(n); err != nil {
		return nil, err
	} else {
		outbox = n.network
	}
	n.core = protocol.New(protocol.Config{MaxBytes: cfg.MaxMemory, Config: cluster.Config{
		Self: n.self, Partitions: ring.Partitions, Alone: n.network == nil, Expect: cfg.Expect, Timeout: window.Span(cfg.Timeout),
		// The date only makes the older of two clusters the likelier to win.
		ClusterID: uint64(time.Now().UnixMicro()), Seed: rand.Uint64(),
	}}, outbox)
	var saved protocol.Saved
	if cfg.DataDir != "" && cfg.Name == "" && strings.HasSuffix(cfg.Bind, ":0") {
		n.cfg.Logger.Warn("keeping no snapshots: without a name or a fixed port, the next start could not find them")
	} else if cfg.DataDir != "" {
		if n.snapshots, saved, err = restore(n); err != nil {
			n.network.close()
			return nil, err
		}
	}
	n.core.Begin(n.clock.now(), &saved)
	if n.snapshots != nil {
		n.running.Go(n.snapshots.keepSaving)
	}
	if n.network != nil {
		n.network.run()
	}
	n.running.Go(n.tickCluster)
	n.running.Go(n.tendPartitions)
	return n, nil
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
	defer n.rooms.wakeAll()
	return n.engine.SetRules(rules)
}

// Forget declares the absent node of that name gone for good, and accepts the
// loss of what only it held. A minority then no longer waits for it. If that
// node is in fact running and cut off, both sides will admit the whole limit.
func (n *Node) Forget(name string) error {
	return n.operate(func(s *cluster.State, now window.Micros) error { return s.Forget(now, name) })
}

// AcceptLosses gives up on every count that is lost so far, whichever nodes held
// it, so that answers stop being degraded on its account.
func (n *Node) AcceptLosses() error { return n.operate((*cluster.State).AcceptLosses) }

func (n *Node) operate(command func(*cluster.State, window.Micros) error) (err error) {
	if n.core.Cluster(func(s *cluster.State) { err = command(s, n.clock.now().Timers) }); err != nil {
		return request.Invalid(err.Error())
	}
	return nil
}

// Close hands the node's counts to the others, leaves, and frees everything.
// Calls in flight finish, and later ones fail with ringfence.ErrClosed. An error
// means that the last snapshot failed, or that the handover ran out of time, which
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
	if n.network.close(); n.snapshots != nil {
		err = errors.Join(err, n.snapshots.close())
	}
	return err
}
