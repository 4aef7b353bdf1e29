package transport

import (
	"fmt"
	"strconv"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

type source struct {
	peer uint64
	lane Lane
}

// inbound keeps a source's messages in order across its streams. Without it, a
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
	src := source{from.ID, Urgent}
	if header(md, bulkHeader) != "" {
		src.lane = Bulk
	}
	in := t.countStream(src, +1)
	defer t.countStream(src, -1)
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
		if src.lane == Urgent && time.Since(acked) > ackEvery {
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

func (t *Transport) countStream(from source, change int) *inbound {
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
