package node

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"sync"

	"github.com/ringfence-go/ringfence/internal/cluster"
	"github.com/ringfence-go/ringfence/internal/gossip"
	"github.com/ringfence-go/ringfence/internal/gossip/port"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/transport"
)

// network connects the protocol to sockets: it is the protocol's Outbox and the
// transport's Handler.
type network struct {
	*timers
	*rooms
	node      *Node
	port      *port.Port
	transport *transport.Transport
	gossip    *gossip.Gossip
	turnstile *turnstile
	turning   sync.WaitGroup
	inquiries sync.Map // the channel of each Reports call that is running
}

// nowhere is the Outbox of a node without a socket, whose journal may name others.
type nowhere struct {
	*timers
	*rooms
}

func (nowhere) Link(cluster.Member)  {}
func (nowhere) Unlink(peer.ID)       {}
func (nowhere) Send(peer.ID, []byte) {}

// listen binds the port, and completes the node's identity from it.
func listen(n *Node) (_ *network, err error) {
	bind, advertise, err := n.cfg.addresses()
	if err != nil {
		return nil, err
	}
	nw := &network{timers: &n.timers, rooms: &n.rooms, node: n}
	if nw.port, err = port.Listen(bind); err != nil {
		return nil, fmt.Errorf("opening the cluster port: %w", err)
	}
	defer func() {
		if err != nil {
			_ = nw.port.Close()
		}
	}()
	advertise = netip.AddrPortFrom(advertise.Addr(), cmp.Or(advertise.Port(), nw.port.Number()))
	n.self.Addr, n.self.Name = advertise.String(), cmp.Or(n.self.Name, advertise.String())
	seeds := make([]gossip.Seed, len(n.cfg.Join))
	for i, text := range n.cfg.Join {
		if seeds[i], err = gossip.ParseSeed(text, advertise.Port()); err != nil {
			return nil, err
		}
	}
	nw.transport, err = transport.New(transport.Config{
		Self: asPeer(n.self), Version: peer.Version, Cluster: n.cfg.Cluster, Lineage: nw.lineage, Secrets: n.cfg.secrets(), Handler: nw, Logger: n.cfg.Logger,
	})
	if err != nil {
		return nil, err
	}
	nw.gossip, err = gossip.New(gossip.Config{
		Self: n.self, Port: nw.port, Seeds: seeds, Secrets: n.cfg.secrets(), Probe: nw.probe, Held: nw.held, Calling: n.calling.Load, Logger: n.cfg.Logger,
		Publish: func(v cluster.View) { n.core.Cluster(func(s *cluster.State) { s.SetView(n.clock.now().Timers, v) }) },
	})
	if err != nil {
		return nil, err
	}
	if nw.turnstile, err = newTurnstile(); err != nil {
		nw.gossip.Close()
		return nil, err
	}
	nw.turning.Go(nw.turnstile.run)
	return nw, nil
}

func (nw *network) run() {
	nw.transport.Serve(nw.port)
	nw.gossip.Run()
}

func (nw *network) close() {
	if nw == nil {
		return
	}
	nw.gossip.Close()
	nw.transport.Close()
	_ = nw.port.Close()
	nw.turnstile.close()
	nw.turning.Wait()
}

func asPeer(m cluster.Member) transport.Peer {
	return transport.Peer{ID: uint64(m.ID), Name: m.Name, Addr: m.Addr}
}

// lineage tells this node's cluster from all others. It is zero before there is one.
func (nw *network) lineage() uint64 {
	if e := nw.node.core.Epoch(); e != nil {
		return e.Lineage.Cluster
	}
	return 0
}

func (nw *network) held(id peer.ID) bool {
	e := nw.node.core.Epoch()
	if e == nil {
		return true
	}
	_, former := e.FormerMember(id)
	return former || e.Has(id)
}

func (nw *network) probe(ctx context.Context, addr string) (m cluster.Member, related bool, err error) {
	p, err := nw.transport.Probe(ctx, addr)
	return cluster.Member{ID: peer.ID(p.ID), Name: p.Name, Addr: p.Addr}, p.Lineage != 0 && p.Lineage == nw.lineage(), err
}

func (nw *network) Link(m cluster.Member) { nw.transport.Link(asPeer(m)) }
func (nw *network) Unlink(id peer.ID)     { nw.transport.Unlink(uint64(id)) }

func (nw *network) Send(to peer.ID, message []byte) {
	lane := transport.Bulk
	if peer.Kind(message[0]).OfCluster() {
		lane = transport.Urgent
	}
	nw.transport.Send(uint64(to), lane, message)
}

func (nw *network) Receive(from uint64, batch transport.Batch) error {
	now := nw.node.clock.now()
	for message := range batch.Messages() {
		var err error
		if len(message) > 0 && message[0] >= peer.FirstForeignKind {
			err = nw.onReportMessage(peer.ID(from), message)
		} else {
			err = nw.node.core.Receive(now, peer.ID(from), message)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (nw *network) Refused(id uint64) {
	nw.node.core.Cluster(func(s *cluster.State) { s.Refused(nw.node.clock.now().Timers, peer.ID(id)) })
	nw.gossip.Doubt(peer.ID(id))
}

func (nw *network) Replaced(id uint64) {
	nw.node.core.Cluster(func(s *cluster.State) { s.Replaced(nw.node.clock.now().Timers, peer.ID(id)) })
	nw.gossip.Doubt(peer.ID(id))
}

func (nw *network) Incompatible(id uint64, version uint8) {
	nw.node.core.Cluster(func(s *cluster.State) { s.Incompatible(nw.node.clock.now().Timers, peer.ID(id), version) })
}
