package transport

import (
	"context"
	"errors"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const (
	minRedial = 10 * time.Millisecond
	maxRedial = 500 * time.Millisecond
	// gRPC notices a silent peer after ten seconds at best, so the receiver
	// acknowledges now and then, and a sender that misses too many redials.
	ackEvery      = 750 * time.Millisecond
	maxMissedAcks = 4
	maxYields     = 4
	// On busy cores a yield is slow, and heartbeats wait in the batch too.
	maxGather = time.Millisecond
)

// A link keeps one stream open to one peer.
type link struct {
	transport  *Transport
	peer       Peer
	cancel     context.CancelFunc
	queue      queue
	sentLately atomic.Bool
}

func (l *link) run(ctx context.Context) {
	cfg := l.transport.cfg
	for wait := minRedial; ctx.Err() == nil; wait = min(2*wait, maxRedial) {
		s, err := l.transport.open(ctx, l.peer)
		switch {
		case ctx.Err() != nil:
		case isRefusal(err):
			cfg.Handler.Refused(l.peer.ID)
		case errors.Is(err, ErrIncompatible):
			l.transport.handshake.complain("cannot talk to a peer", l.peer.Addr, err)
			if other, ok := errors.AsType[versionError](err); ok {
				cfg.Handler.Incompatible(l.peer.ID, other.theirs)
			}
		case err != nil:
			cfg.Logger.Debug("cannot reach a peer", "peer", l.peer.Name, "error", err)
		case s.peer.ID != l.peer.ID:
			cfg.Handler.Replaced(l.peer.ID)
		default:
			l.pump(s)
			wait = minRedial
		}
		if err == nil {
			s.close()
		}
		l.queue.discard()
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
}

func isRefusal(err error) bool {
	var op *net.OpError
	return errors.As(err, &op) && op.Op == "dial" && isConnectionRefused(op.Err)
}

// pump sends batches until the stream breaks or falls silent.
func (l *link) pump(s *session) {
	var (
		workers sync.WaitGroup
		missed  atomic.Int32
	)
	workers.Go(func() {
		defer s.cancel()
		for ack := new(Batch); s.stream.RecvMsg(ack) == nil; {
			missed.Store(0)
		}
	})
	workers.Go(func() {
		defer s.cancel()
		l.send(s)
	})
	// Counting ticks, not time, keeps this node's own stall from counting.
	ticker := time.NewTicker(ackEvery)
	for s.ctx.Err() == nil {
		select {
		case <-s.ctx.Done():
		case <-ticker.C:
			if missed.Add(1) > maxMissedAcks {
				s.cancel()
			}
		}
		if !l.sentLately.Swap(false) {
			l.queue.poke() // an idle stream sends an empty batch, to be acknowledged
		}
	}
	ticker.Stop()
	l.queue.poke()
	workers.Wait()
}

func (l *link) send(s *session) {
	batch := new(Batch)
	for more := true; s.ctx.Err() == nil; {
		if !more {
			<-l.queue.wake
			l.gather()
		}
		if *batch, more = l.queue.take(*batch); s.stream.SendMsg(batch) != nil {
			return
		} else if len(*batch) > 0 && !l.sentLately.Load() {
			l.sentLately.Store(true)
		}
	}
}

// gather lets callers that are already runnable join this batch rather than each
// starting their own. It ends at the first turn that brings nothing.
func (l *link) gather() {
	began := time.Now()
	for range maxYields {
		before := l.queue.size()
		if runtime.Gosched(); l.queue.size() == before || time.Since(began) > maxGather {
			return
		}
	}
}
