package gossip

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/ringfence-go/ringfence/internal/gossip/port"
)

// network is memberlist's transport on a shared port. Shutting it down also
// breaks off the exchanges that memberlist would leave running.
type network struct {
	port      *port.Port
	advertise netip.AddrPort
	packets   chan *memberlist.Packet
	streams   chan net.Conn
	wroteAt   atomic.Pointer[time.Time]
	ctx       context.Context
	cancel    context.CancelFunc
	running   sync.WaitGroup
}

func newNetwork(p *port.Port, advertise netip.AddrPort) *network {
	n := &network{port: p, advertise: advertise, packets: make(chan *memberlist.Packet), streams: make(chan net.Conn)}
	n.wroteAt.Store(&time.Time{})
	n.ctx, n.cancel = context.WithCancel(context.Background())
	n.running.Go(n.readPackets)
	n.running.Go(n.passStreams)
	return n
}

func (n *network) readPackets() {
	buffer := make([]byte, 64<<10)
	for n.ctx.Err() == nil {
		if size, from, err := n.port.Packets.ReadFrom(buffer); err == nil && size > 0 {
			select {
			case n.packets <- &memberlist.Packet{Buf: slices.Clone(buffer[:size]), From: from, Timestamp: time.Now()}:
			case <-n.ctx.Done():
			}
		}
	}
}

func (n *network) passStreams() {
	for n.ctx.Err() == nil {
		select {
		case conn := <-n.port.Gossip:
			select {
			case n.streams <- n.tie(conn):
			case <-n.ctx.Done():
			}
		case <-n.ctx.Done():
		}
	}
}

// A tiedConn is closed at shutdown, if not before.
type tiedConn struct {
	net.Conn
	untie func() bool
}

func (n *network) tie(conn net.Conn) net.Conn {
	return tiedConn{conn, context.AfterFunc(n.ctx, func() { _ = conn.Close() })}
}

func (c tiedConn) Close() error {
	c.untie()
	return c.Conn.Close()
}

func (n *network) FinalAdvertiseAddr(string, int) (net.IP, int, error) {
	return n.advertise.Addr().AsSlice(), int(n.advertise.Port()), nil
}

func (n *network) WriteTo(packet []byte, addr string) (time.Time, error) {
	to, err := netip.ParseAddrPort(addr)
	if err != nil || n.ctx.Err() != nil {
		return time.Time{}, net.ErrClosed
	}
	now := time.Now()
	n.wroteAt.Store(&now)
	_, err = n.port.Packets.WriteToUDPAddrPort(packet, to)
	return now, err
}

func (n *network) lastWrite() time.Time { return *n.wroteAt.Load() }

func (n *network) DialTimeout(addr string, timeout time.Duration) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: timeout}).DialContext(n.ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	return n.tie(conn), nil
}

func (n *network) PacketCh() <-chan *memberlist.Packet { return n.packets }
func (n *network) StreamCh() <-chan net.Conn           { return n.streams }

func (n *network) Shutdown() error {
	n.cancel()
	err := n.port.Packets.Close()
	n.running.Wait()
	return err
}
