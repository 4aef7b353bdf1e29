package transport

import (
	"context"
	"errors"
	"net"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
)

const (
	serviceName = "ringfence.Peer"
	streamName  = "Send"

	idHeader   = "ringfence-id"
	toHeader   = "ringfence-to"
	nameHeader = "ringfence-name-bin"
	addrHeader = "ringfence-addr"
	bulkHeader = "ringfence-bulk"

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

// A session is the outgoing streams of one connection.
type session struct {
	peer    Peer   // who answered
	cluster string // and the name of its cluster
	streams [lanes]grpc.ClientStream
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
	if s.streams[Urgent], err = t.openStream(s, md); err != nil {
		return nil, err
	}
	if s.streams[Bulk], err = t.openStream(s, metadata.Join(md, metadata.Pairs(bulkHeader, "1"))); err != nil {
		return nil, err
	}
	if md, err = s.streams[Urgent].Header(); err != nil {
		return nil, err
	}
	s.cluster = header(md, clusterHeader)
	if s.peer, err = peerFrom(md); err != nil {
		return nil, err
	}
	return s, nil
}

func (t *Transport) openStream(s *session, md metadata.MD) (grpc.ClientStream, error) {
	desc := t.streamDesc()
	return s.client.NewStream(metadata.NewOutgoingContext(s.ctx, md), &desc, "/"+serviceName+"/"+streamName)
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
