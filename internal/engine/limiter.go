package engine

import (
	"context"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/window"
)

// A Backend makes single calls, and batches of 1 to MaxBatch requests.
type Backend interface {
	Do(ctx context.Context, op window.Op, req ringfence.Request) (ringfence.Decision, error)
	All(ctx context.Context, reqs []ringfence.Request) (ringfence.Decisions, error)
	Each(ctx context.Context, reqs []ringfence.Request) []ringfence.Outcome
	Inspector
}

// An Inspector has the calls of an Admin that give no Decision.
type Inspector interface {
	Usage(ctx context.Context, req ringfence.Request) (ringfence.Usage, error)
	Exceptions(ctx context.Context, req ringfence.Request) (ringfence.Exceptions, error)
}

type limiter struct {
	request.Singles
	Inspector
	backend Backend
	room    *room
}

// NewLimiter builds a whole Limiter on a backend. Its waiters fail with ErrClosed once
// closed is closed. Their tries come to All, with a behalf.Try in the context.
func NewLimiter(backend Backend, closed <-chan struct{}) request.FullLimiter {
	l := &limiter{Inspector: backend, backend: backend, room: newRoom(closed)}
	l.Singles = l.do
	return l
}

func (l *limiter) do(ctx context.Context, op window.Op, req ringfence.Request) (ringfence.Decision, error) {
	if op.Traits().Frees {
		defer l.room.nudge(&req)
	}
	return l.backend.Do(ctx, op, req)
}

func (l *limiter) AllowAll(ctx context.Context, reqs ...ringfence.Request) (ringfence.Decisions, error) {
	if err := request.CheckBatch(len(reqs)); err != nil {
		return nil, err
	}
	return l.backend.All(ctx, reqs)
}

func (l *limiter) AllowEach(ctx context.Context, reqs ...ringfence.Request) ([]ringfence.Outcome, error) {
	if err := request.CheckBatch(len(reqs)); err != nil {
		return nil, err
	}
	return l.backend.Each(ctx, reqs), nil
}
