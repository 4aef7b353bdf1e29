package transport

import (
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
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
	// turns grows as each batch begins and as it ends, so it is odd while one is being handled.
	turns atomic.Uint64
}

// hungAfter is in acknowledgements, which stand still while the whole process does.
const hungAfter = 12

// A hangWatch notices a bulk batch that never ends. Its peer's urgent messages are then
// dropped, or heartbeats would vouch for a link on which no call is answered.
type hangWatch struct {
	turn uint64
	acks int
}

func (w *hangWatch) look(turn uint64) {
	if w.acks++; turn != w.turn || turn%2 == 0 {
		*w = hangWatch{turn: turn}
	}
}

func (t *Transport) turnOf(from source) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if in := t.inbound[from]; in != nil {
		return in.turns.Load()
	}
	return 0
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

	var (
		acked time.Time
		bulk  hangWatch
	)
	for batch := new(Batch); ; {
		if err := stream.RecvMsg(batch); err != nil {
			return err
		}
		if bulk.acks < hungAfter {
			if err := t.deliver(in, stream, from, *batch); err != nil {
				return err
			}
		}
		if src.lane == Urgent && time.Since(acked) > ackEvery {
			bulk.look(t.turnOf(source{from.ID, Bulk}))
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
	in.turns.Add(1)
	defer in.turns.Add(1)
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
