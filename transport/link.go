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
	// On busy cores a yield is slow.
	maxGather = time.Millisecond
)

// A link keeps one connection open to one peer.
type link struct {
	transport  *Transport
	peer       Peer
	cancel     context.CancelFunc
	queues     [lanes]queue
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
		for lane := range lanes {
			l.queues[lane].discard()
		}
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

// pump sends batches until a stream breaks, or the urgent one falls silent.
func (l *link) pump(s *session) {
	var (
		workers sync.WaitGroup
		missed  atomic.Int32
	)
	workers.Go(func() {
		defer s.cancel()
		for ack := new(Batch); s.streams[Urgent].RecvMsg(ack) == nil; {
			missed.Store(0)
		}
	})
	for lane := range lanes {
		workers.Go(func() {
			defer s.cancel()
			l.send(s, lane)
		})
	}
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
			l.queues[Urgent].poke() // an idle stream sends an empty batch, to be acknowledged
		}
	}
	ticker.Stop()
	for lane := range lanes {
		l.queues[lane].poke()
	}
	workers.Wait()
}

func (l *link) send(s *session, lane Lane) {
	batch, q := new(Batch), &l.queues[lane]
	for more := true; s.ctx.Err() == nil; {
		if !more {
			if <-q.wake; lane == Bulk {
				q.gather()
			}
		}
		if *batch, more = q.take(*batch); s.streams[lane].SendMsg(batch) != nil {
			return
		} else if lane == Urgent && len(*batch) > 0 {
			l.sentLately.Store(true)
		}
	}
}

// gather lets callers that are already runnable join this batch rather than each
// starting their own. It ends at the first turn that brings nothing.
func (q *queue) gather() {
	began := time.Now()
	for range maxYields {
		before := q.size()
		if runtime.Gosched(); q.size() == before || time.Since(began) > maxGather {
			return
		}
	}
}
