package node

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"sync"

	"github.com/ringfence-go/ringfence/internal/gossip"
	"github.com/ringfence-go/ringfence/internal/gossip/port"
	"github.com/ringfence-go/ringfence/internal/protocol"
	"github.com/ringfence-go/ringfence/transport"
)

// network connects the protocol to sockets: it is the protocol's Outbox and the
// transport's Handler.
type network struct {
	node      *Node
	port      *port.Port
	transport *transport.Transport
	gossip    *gossip.Gossip
	inquiries sync.Map // the channel of each Reports call that is running
}

// nowhere is the Outbox of a node without a socket, whose snapshot may name others.
type nowhere struct{}

func (nowhere) Link(protocol.Member)     {}
func (nowhere) Unlink(protocol.ID)       {}
func (nowhere) Send(protocol.ID, []byte) {}

// listen binds the port, and completes the node's identity from it.
func listen(n *Node) (_ *network, err error) {
	bind, advertise, err := n.cfg.addresses()
	if err != nil {
		return nil, err
	}
	nw := &network{node: n}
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
		Self: asPeer(n.self), Version: protocol.Version, Secrets: n.cfg.secrets(), Handler: nw, Logger: n.cfg.Logger,
	})
	if err != nil {
		return nil, err
	}
	nw.gossip, err = gossip.New(gossip.Config{
		Self: n.self, Port: nw.port, Seeds: seeds, Secrets: n.cfg.secrets(), Probe: nw.probe, Logger: n.cfg.Logger,
		Publish: func(v protocol.View) { n.core.SetView(n.clock.now(), v) },
	})
	return nw, err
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
}

func asPeer(m protocol.Member) transport.Peer {
	return transport.Peer{ID: uint64(m.ID), Name: m.Name, Addr: m.Addr}
}

func (nw *network) probe(ctx context.Context, addr string) (protocol.Member, error) {
	p, err := nw.transport.Probe(ctx, addr)
	return protocol.Member{ID: protocol.ID(p.ID), Name: p.Name, Addr: p.Addr}, err
}

func (nw *network) Link(m protocol.Member)              { nw.transport.Link(asPeer(m)) }
func (nw *network) Unlink(id protocol.ID)               { nw.transport.Unlink(uint64(id)) }
func (nw *network) Send(to protocol.ID, message []byte) { nw.transport.Send(uint64(to), message) }

func (nw *network) Receive(from uint64, batch transport.Batch) error {
	now := nw.node.clock.now()
	for message := range batch.Messages() {
		var err error
		if len(message) > 0 && message[0] >= protocol.FirstForeignKind {
			err = nw.onReportMessage(protocol.ID(from), message)
		} else {
			err = nw.node.core.Receive(now, protocol.ID(from), message)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (nw *network) Refused(id uint64) {
	nw.node.core.Refused(nw.node.clock.now(), protocol.ID(id))
	nw.gossip.Doubt(protocol.ID(id))
}

func (nw *network) Replaced(id uint64) {
	nw.node.core.Replaced(nw.node.clock.now(), protocol.ID(id))
	nw.gossip.Doubt(protocol.ID(id))
}
