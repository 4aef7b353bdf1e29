package transport

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

const (
	serviceName = "ringfence.Peer"
	streamName  = "Send"

	idHeader   = "ringfence-id"
	toHeader   = "ringfence-to"
	nameHeader = "ringfence-name-bin"
	addrHeader = "ringfence-addr"

	clusterHeader = "ringfence-cluster-bin"
	lineageHeader = "ringfence-lineage"
)

func (t *Transport) streamDesc() grpc.StreamDesc {
	return grpc.StreamDesc{
		StreamName: streamName, ClientStreams: true, ServerStreams: true,
		Handler: func(_ any, stream grpc.ServerStream) error { return t.receive(stream) },
	}
}

func (t *Transport) headers() metadata.MD {
	p := t.cfg.Self
	md := metadata.Pairs(idHeader, strconv.FormatUint(p.ID, 16), nameHeader, p.Name, addrHeader, p.Addr, clusterHeader, t.cfg.Cluster)
	if t.cfg.Lineage != nil {
		md.Set(lineageHeader, strconv.FormatUint(t.cfg.Lineage(), 16))
	}
	return md
}

func header(md metadata.MD, name string) string {
	if values := md.Get(name); len(values) > 0 {
		return values[0]
	}
	return ""
}

func peerFrom(md metadata.MD) (Peer, error) {
	id, err := strconv.ParseUint(header(md, idHeader), 16, 64)
	if err != nil {
		return Peer{}, errors.New("the other end did not say which node it is")
	}
	lineage, _ := strconv.ParseUint(header(md, lineageHeader), 16, 64) // zero if there is none
	return Peer{ID: id, Name: header(md, nameHeader), Addr: header(md, addrHeader), Lineage: lineage}, nil
}

// A session is one outgoing stream on a connection of its own.
type session struct {
	peer    Peer   // who answered
	cluster string // and the name of its cluster
	stream  grpc.ClientStream
	ctx     context.Context
	cancel  context.CancelFunc
	client  *grpc.ClientConn
	conn    net.Conn
}

// open dials and shakes hands before gRPC sees the connection, which keeps the
// cause of a failure, and keeps gRPC's proxies, DNS and backoff out of it.
func (t *Transport) open(ctx context.Context, to Peer) (_ *session, err error) {
	s := &session{}
	s.ctx, s.cancel = context.WithCancel(ctx)
	defer time.AfterFunc(handshakeTimeout, s.cancel).Stop()
	defer func() {
		if err != nil {
			s.close()
		}
	}()
	if s.conn, err = (&net.Dialer{Timeout: dialTimeout}).DialContext(s.ctx, "tcp", to.Addr); err != nil {
		return nil, err
	}
	defer context.AfterFunc(s.ctx, func() { _ = s.conn.Close() })()
	secured, err := t.handshake.asClient(s.ctx, s.conn)
	if err != nil {
		return nil, err
	}
	if s.client, err = clientOn(secured); err != nil {
		return nil, err
	}
	md := t.headers()
	md.Set(toHeader, strconv.FormatUint(to.ID, 16))
	desc := t.streamDesc()
	if s.stream, err = s.client.NewStream(metadata.NewOutgoingContext(s.ctx, md), &desc, "/"+serviceName+"/"+streamName); err != nil {
		return nil, err
	}
	if md, err = s.stream.Header(); err != nil {
		return nil, err
	}
	s.cluster = header(md, clusterHeader)
	if s.peer, err = peerFrom(md); err != nil {
		return nil, err
	}
	return s, nil
}

func clientOn(conn net.Conn) (*grpc.ClientConn, error) {
	unused := make(chan net.Conn, 1)
	unused <- conn
	return grpc.NewClient("passthrough:///peer",
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			select {
			case c := <-unused:
				return c, nil
			default:
				return nil, net.ErrClosed
			}
		}),
		grpc.WithTransportCredentials(insecure.NewCredentials()), // the handshake has added TLS
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(frameCodec{})), grpc.WithDisableRetry(),
		grpc.WithStaticStreamWindowSize(flowWindow), grpc.WithStaticConnWindowSize(flowWindow),
	)
}

// close shuts the socket first, so that gRPC does not wait on a silent peer.
func (s *session) close() {
	s.cancel()
	if s.conn != nil {
		_ = s.conn.Close()
	}
	if s.client != nil {
		_ = s.client.Close()
	}
}

// inbound keeps a peer's messages in order across its streams. Without it, a
// broken stream's last batch could be handled after the new stream's first.
type inbound struct {
	mu      sync.Mutex
	current grpc.ServerStream
	streams int // guarded by Transport.mu
}

func (t *Transport) receive(stream grpc.ServerStream) error {
	md, _ := metadata.FromIncomingContext(stream.Context())
	from, err := peerFrom(md)
	if err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	if err := stream.SendHeader(t.headers()); err != nil || header(md, toHeader) != strconv.FormatUint(t.cfg.Self.ID, 16) {
		return err
	}
	in := t.countStream(from.ID, +1)
	defer t.countStream(from.ID, -1)
	in.mu.Lock()
	in.current = stream
	in.mu.Unlock()

	var acked time.Time
	for batch := new(Batch); ; {
		if err := stream.RecvMsg(batch); err != nil {
			return err
		}
		if err := t.deliver(in, stream, from, *batch); err != nil {
			return err
		}
		if time.Since(acked) > ackEvery {
			if acked = time.Now(); stream.SendMsg(new(Batch)) != nil {
				return nil
			}
		}
	}
}

func (t *Transport) deliver(in *inbound, stream grpc.ServerStream, from Peer, batch Batch) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.current != stream {
		return status.Error(codes.Aborted, "a newer stream has taken over")
	}
	if err := t.cfg.Handler.Receive(from.ID, batch); err != nil {
		t.handshake.complain("dropped a peer's stream", from.Addr, err)
		return fmt.Errorf("handling a batch: %w", err)
	}
	return nil
}

func (t *Transport) countStream(from uint64, change int) *inbound {
	t.mu.Lock()
	defer t.mu.Unlock()
	in := t.inbound[from]
	if in == nil {
		in = &inbound{}
		t.inbound[from] = in
	}
	if in.streams += change; in.streams == 0 {
		delete(t.inbound, from)
	}
	return in
}
