package gossip

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/ringfence-go/ringfence/internal/gossip/port"
	"github.com/ringfence-go/ringfence/internal/peer"
)

// network is memberlist's transport on a shared port. Shutting it down also
// breaks off the exchanges that memberlist would leave running.
//
// Each packet and stream starts by naming the boot that it is for. Otherwise gossip for a
// dead member would reach whoever has its address now, and draw that into the cluster.
type network struct {
	port      *port.Port
	advertise netip.AddrPort
	self      peer.ID
	// speaksTo says whom this node may send a packet to, beyond those that it has just heard from.
	speaksTo  func(peer.ID) bool
	heardFrom [32]atomic.Uint64
	packets   chan *memberlist.Packet
	streams   chan net.Conn
	wroteAt   atomic.Pointer[time.Time]
	ctx       context.Context
	cancel    context.CancelFunc
	running   sync.WaitGroup
}

func labelFor(id peer.ID) []byte {
	return binary.LittleEndian.AppendUint64([]byte{port.GossipByte}, uint64(id))
}

func newNetwork(p *port.Port, advertise netip.AddrPort, self peer.ID, speaksTo func(peer.ID) bool) *network {
	n := &network{port: p, advertise: advertise, self: self, speaksTo: speaksTo, packets: make(chan *memberlist.Packet), streams: make(chan net.Conn)}
	n.wroteAt.Store(&time.Time{})
	n.ctx, n.cancel = context.WithCancel(context.Background())
	n.running.Go(n.readPackets)
	n.running.Go(n.passStreams)
	return n
}

func (n *network) readPackets() {
	buffer, label := make([]byte, 64<<10), labelFor(n.self)
	for heard := 0; n.ctx.Err() == nil; heard++ {
		if size, from, err := n.port.Packets.ReadFrom(buffer); err == nil && size > len(label)+8 && bytes.HasPrefix(buffer, label) {
			n.heardFrom[heard%len(n.heardFrom)].Store(binary.LittleEndian.Uint64(buffer[len(label):]))
			select {
			case n.packets <- &memberlist.Packet{Buf: slices.Clone(buffer[len(label)+8 : size]), From: from, Timestamp: time.Now()}:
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
			case n.streams <- &labelledConn{n.tie(conn), labelFor(n.self)}:
			case <-n.ctx.Done():
			}
		case <-n.ctx.Done():
		}
	}
}

// A labelledConn can be read only if it starts with the label.
type labelledConn struct {
	net.Conn
	label []byte // nil once it has been read
}

func (c *labelledConn) Read(b []byte) (int, error) {
	if c.label != nil {
		found := make([]byte, len(c.label))
		if _, err := io.ReadFull(c.Conn, found); err != nil || !bytes.Equal(found, c.label) {
			return 0, io.EOF
		}
		c.label = nil
	}
	return c.Conn.Read(b)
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

// memberlist calls these two only on a transport that lacks the next two.
func (*network) WriteTo([]byte, string) (time.Time, error) { return time.Time{}, errors.ErrUnsupported }
func (*network) DialTimeout(string, time.Duration) (net.Conn, error) {
	return nil, errors.ErrUnsupported
}

func (n *network) WriteToAddress(packet []byte, addr memberlist.Address) (time.Time, error) {
	to, err := netip.ParseAddrPort(addr.Addr)
	if err != nil || n.ctx.Err() != nil {
		return time.Time{}, net.ErrClosed
	}
	// memberlist accuses nobody of a probe that fails in this way.
	id := idOf(addr.Name)
	if !n.speaksTo(id) && !n.hasHeardFrom(id) {
		return time.Time{}, errors.ErrUnsupported
	}
	now := time.Now()
	n.wroteAt.Store(&now)
	_, err = n.port.Packets.WriteToUDPAddrPort(append(binary.LittleEndian.AppendUint64(labelFor(id), uint64(n.self)), packet...), to)
	return now, err
}

func (n *network) hasHeardFrom(id peer.ID) bool {
	for i := range n.heardFrom {
		if n.heardFrom[i].Load() == uint64(id) {
			return true
		}
	}
	return false
}

func (n *network) lastWrite() time.Time { return *n.wroteAt.Load() }

func (n *network) DialAddressTimeout(addr memberlist.Address, timeout time.Duration) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: timeout}).DialContext(n.ctx, "tcp", addr.Addr)
	if err != nil {
		return nil, err
	}
	if _, err := conn.Write(labelFor(idOf(addr.Name))); err != nil {
		return nil, errors.Join(err, conn.Close())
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
