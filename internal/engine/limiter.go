package engine

import (
	"context"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/window"
)

// A Backend makes single calls, and all-or-none checks of 1 to MaxBatch requests.
type Backend interface {
	Do(ctx context.Context, op window.Op, req ringfence.Request) (ringfence.Decision, error)
	All(ctx context.Context, reqs []ringfence.Request) (ringfence.Decisions, error)
}

type limiter struct {
	request.Singles
	backend Backend
	room    *room
}

// NewLimiter builds a whole Limiter on a backend. Its waiters fail with ErrClosed once
// closed is closed. Their tries come to All, with a behalf.Try in the context.
func NewLimiter(backend Backend, closed <-chan struct{}) ringfence.Limiter {
	l := &limiter{backend: backend, room: newRoom(closed)}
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
	// Requests on one key are decided in the order given.
	var byKey [][]int
	groups := map[name]int{}
	for i, req := range reqs {
		key := name{rule: req.Rule, key: req.Key}
		g, seen := groups[key]
		if !seen {
			g, byKey = len(byKey), append(byKey, nil)
			groups[key] = g
		}
		byKey[g] = append(byKey[g], i)
	}
	outcomes := make([]ringfence.Outcome, len(reqs))
	request.Together(len(byKey), func(g int) {
		for _, i := range byKey[g] {
			outcomes[i].Decision, outcomes[i].Err = l.Allow(ctx, reqs[i])
		}
	})
	return outcomes, nil
}
