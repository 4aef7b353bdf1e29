// Package transport carries opaque messages between nodes, over one long-lived
// connection to each peer, with a gRPC stream for each of two lanes.
//
// The messages of one lane arrive in order and at most once. They are dropped when
// the peer is unreachable or its queue is full, so whoever needs a reply must
// ask again. A batch is whatever queued while the last one was being sent.
package transport

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"
)

const (
	// MaxMessageBytes is the most that Send accepts.
	MaxMessageBytes = 16 << 20
	batchBytes      = 256 << 10
	maxFrameBytes   = MaxMessageBytes + 2*batchBytes
	maxQueuedBytes  = 32 << 20
	// Fixed windows spare every batch the ping that gRPC sizes them with.
	flowWindow  = 4 << 20
	dialTimeout = 2 * time.Second
	// A handshake that is given up is work lost, just when CPU is short.
	handshakeTimeout = 10 * time.Second
)

// A Peer is one boot of a node.
type Peer struct {
	ID         uint64
	Name, Addr string
	// Lineage is what Config.Lineage gave there, in the answer to a Probe.
	Lineage uint64
}

// A Lane has a queue, a stream and a receiving goroutine of its own.
type Lane uint8

const (
	// Urgent is for a few small messages, which must not wait behind a backlog. They are
	// dropped while the same peer's Bulk has been stuck in one batch for some ten seconds.
	Urgent Lane = iota
	// Bulk is for the rest, and favours large batches.
	Bulk
	lanes
)

// A Handler takes what comes from peers. Calls for the batches of one peer and lane do not
// overlap.
type Handler interface {
	// Receive must be done with the batch when it returns. An error ends the stream.
	Receive(from uint64, batch Batch) error
	// Refused reports that nothing listens at a linked peer's address.
	Refused(id uint64)
	// Replaced reports that another node answers there.
	Replaced(id uint64)
	// Incompatible reports that a node of another version answers there.
	Incompatible(id uint64, version uint8)
}

// Config describes this end of every stream.
type Config struct {
	Self Peer
	// Version and Cluster must be the same on both ends.
	Version uint8
	Cluster string
	// Lineage says which cluster this node is in now, whatever its name. It may be nil.
	Lineage func() uint64
	// Secrets turn on mutual TLS. This node proves that it has the first, and
	// accepts a peer that has any.
	Secrets []string
	Handler Handler
	Logger  *slog.Logger
}

// A Transport is safe for concurrent use.
type Transport struct {
	cfg       Config
	handshake *handshake
	server    *grpc.Server
	ctx       context.Context
	cancel    context.CancelFunc
	running   sync.WaitGroup

	mu      sync.Mutex
	links   atomic.Pointer[map[uint64]*link] // replaced under mu, never changed
	inbound map[source]*inbound
}

// New returns a transport that can link to peers, and receives once it serves.
func New(cfg Config) (*Transport, error) {
	h, err := newHandshake(cfg)
	if err != nil {
		return nil, err
	}
	t := &Transport{cfg: cfg, handshake: h, inbound: map[source]*inbound{}}
	t.links.Store(&map[uint64]*link{})
	t.ctx, t.cancel = context.WithCancel(context.Background())
	t.server = grpc.NewServer(
		grpc.Creds(serverCredentials{handshake: h}), grpc.ConnectionTimeout(handshakeTimeout),
		grpc.ForceServerCodecV2(frameCodec{}), grpc.MaxRecvMsgSize(maxFrameBytes),
		grpc.StaticStreamWindowSize(flowWindow), grpc.StaticConnWindowSize(flowWindow),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 5 * time.Second, Timeout: 5 * time.Second, MaxConnectionIdle: handshakeTimeout}),
		grpc.MaxConcurrentStreams(uint32(lanes)), grpc.WaitForHandlers(true),
	)
	t.server.RegisterService(&grpc.ServiceDesc{ServiceName: serviceName, Streams: []grpc.StreamDesc{t.streamDesc()}}, nil)
	return t, nil
}

// Serve accepts peers in the background, until Close closes the listener.
func (t *Transport) Serve(listener net.Listener) {
	t.running.Go(func() {
		if err := t.server.Serve(listener); err != nil && t.ctx.Err() == nil {
			t.cfg.Logger.Error("no longer accepting peers", "error", err)
		}
	})
}

// Link keeps a connection open to the peer until Unlink. Neither blocks.
func (t *Transport) Link(p Peer) {
	t.changeLinks(func(links map[uint64]*link) {
		if links[p.ID] == nil && t.ctx.Err() == nil {
			ctx, cancel := context.WithCancel(t.ctx)
			l := &link{transport: t, peer: p, cancel: cancel}
			for lane := range lanes {
				l.queues[lane].wake = make(chan struct{}, 1)
			}
			links[p.ID] = l
			t.running.Go(func() { l.run(ctx) })
		}
	})
}

// Unlink closes the connection to a peer.
func (t *Transport) Unlink(id uint64) {
	t.changeLinks(func(links map[uint64]*link) {
		if l := links[id]; l != nil {
			l.cancel()
			delete(links, id)
		}
	})
}

func (t *Transport) changeLinks(change func(map[uint64]*link)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	links := maps.Clone(*t.links.Load())
	change(links)
	t.links.Store(&links)
}

// Send queues a copy of the message for a linked peer, and reports whether
// there was room. It never blocks.
func (t *Transport) Send(to uint64, lane Lane, message []byte) bool {
	l := (*t.links.Load())[to]
	return l != nil && len(message) <= MaxMessageBytes && l.queues[lane].add(message)
}

// Probe asks who answers at an address.
func (t *Transport) Probe(ctx context.Context, addr string) (Peer, error) {
	s, err := t.open(ctx, Peer{Addr: addr})
	if err != nil {
		return Peer{}, err
	}
	if s.close(); s.cluster != t.cfg.Cluster {
		return Peer{}, fmt.Errorf("%w: it is in the cluster named %.300q, and this node in %q", ErrIncompatible, s.cluster, t.cfg.Cluster)
	}
	return s.peer, nil
}

// Close ends every stream and waits for every goroutine.
func (t *Transport) Close() {
	t.mu.Lock()
	t.cancel()
	t.mu.Unlock()
	t.server.Stop()
	t.running.Wait()
}
