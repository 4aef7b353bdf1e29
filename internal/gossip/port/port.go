// Package port lets gossip and peer streams share one port number.
package port

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"
)

const (
	// GossipByte starts every stream that is gossip.
	GossipByte = 244
	// A connection must send its first byte within sortTimeout, and no more
	// than maxUnsorted wait to.
	sortTimeout = 2 * time.Second
	maxUnsorted = 256
)

// A Port is a TCP listener and a UDP socket on one address. As a net.Listener
// it gives the connections that are not gossip.
type Port struct {
	Packets *net.UDPConn
	Gossip  chan net.Conn

	listener *net.TCPListener
	peers    chan net.Conn
	ctx      context.Context
	cancel   context.CancelFunc
	running  sync.WaitGroup
}

// Listen binds the address. Port zero picks a free one.
func Listen(addr netip.AddrPort) (*Port, error) {
	p := &Port{Gossip: make(chan net.Conn), peers: make(chan net.Conn)}
	err := p.bind(addr)
	// A port that is free for TCP may be taken for UDP.
	for tries := 10; err != nil && addr.Port() == 0 && tries > 0; tries-- {
		err = p.bind(addr)
	}
	if err != nil {
		return nil, err
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.running.Go(p.accept)
	return p, nil
}

func (p *Port) bind(addr netip.AddrPort) (err error) {
	if p.listener, err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(addr)); err != nil {
		return err
	}
	if p.Packets, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr.Addr(), p.Number()))); err != nil {
		return errors.Join(err, p.listener.Close())
	}
	return nil
}

// Number is the port that was bound.
func (p *Port) Number() uint16 { return p.listener.Addr().(*net.TCPAddr).AddrPort().Port() }

func (p *Port) accept() {
	unsorted := make(chan struct{}, maxUnsorted)
	for p.ctx.Err() == nil {
		conn, err := p.listener.Accept()
		if err != nil {
			select { // out of descriptors, most likely
			case <-time.After(50 * time.Millisecond):
			case <-p.ctx.Done():
			}
			continue
		}
		unsorted <- struct{}{}
		p.running.Go(func() {
			p.sort(conn)
			<-unsorted
		})
	}
}

func (p *Port) sort(conn net.Conn) {
	ctx, cancel := context.WithTimeout(p.ctx, sortTimeout)
	defer cancel()
	keep := context.AfterFunc(ctx, func() { _ = conn.Close() })
	first := make([]byte, 1)
	if _, err := io.ReadFull(conn, first); err != nil || !keep() {
		return
	}
	destination := p.peers
	if first[0] == GossipByte {
		destination = p.Gossip
	}
	select {
	case destination <- &rewound{conn, io.MultiReader(bytes.NewReader(first), conn)}:
	case <-ctx.Done():
		_ = conn.Close()
	}
}

type rewound struct {
	net.Conn
	reader io.Reader
}

func (c *rewound) Read(b []byte) (int, error) { return c.reader.Read(b) }

// Accept waits for a peer's connection.
func (p *Port) Accept() (net.Conn, error) {
	select {
	case conn := <-p.peers:
		return conn, nil
	case <-p.ctx.Done():
		return nil, net.ErrClosed
	}
}

// Addr is the bound TCP address.
func (p *Port) Addr() net.Addr { return p.listener.Addr() }

// Close frees the port. It may be called again.
func (p *Port) Close() error {
	p.cancel()
	_, _ = p.listener.Close(), p.Packets.Close()
	p.running.Wait()
	return nil
}
