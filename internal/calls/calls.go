// Package calls builds a whole ringfence.Limiter from two operations, so that the
// node, the Redis mode, the remote client and the wrappers share the rest.
package calls

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/window"
)

// A Backend makes single calls, and all-or-none checks of 1 to MaxBatch requests.
type Backend interface {
	Do(ctx context.Context, op window.Op, req ringfence.Request) (ringfence.Decision, error)
	All(ctx context.Context, reqs []ringfence.Request) (ringfence.Decisions, error)
}

// An AsyncLimiter can decide with no goroutine waiting, as a node's AllowFunc describes.
type AsyncLimiter interface {
	ringfence.Limiter
	AllowFunc(req ringfence.Request, deadline time.Time, done func(ringfence.Decision, error))
}

// Do makes the call of a Limiter that op stands for.
func Do(ctx context.Context, l ringfence.Limiter, op window.Op, req ringfence.Request) (ringfence.Decision, error) {
	switch op {
	case window.Take:
		return l.Allow(ctx, req)
	case window.Peek:
		return l.Peek(ctx, req)
	case window.Record:
		return l.Record(ctx, req)
	case window.Refund:
		return l.Refund(ctx, req)
	case window.Reset:
		return l.Reset(ctx, req)
	case window.Release:
		return l.Release(ctx, req)
	case window.Renew:
		return l.Renew(ctx, req)
	default:
		return ringfence.Decision{}, Invalid("unknown operation")
	}
}

type limiter struct {
	backend Backend
	room    *room
}

// New returns a Limiter whose waiters fail with ErrClosed once closed is closed.
func New(backend Backend, closed <-chan struct{}) ringfence.Limiter {
	return &limiter{backend, &room{closed: closed, queues: map[name]*queue{}}}
}

func (l *limiter) Allow(ctx context.Context, req ringfence.Request) (ringfence.Decision, error) {
	return l.backend.Do(ctx, window.Take, req)
}

func (l *limiter) Peek(ctx context.Context, req ringfence.Request) (ringfence.Decision, error) {
	return l.backend.Do(ctx, window.Peek, req)
}

func (l *limiter) Record(ctx context.Context, req ringfence.Request) (ringfence.Decision, error) {
	return l.backend.Do(ctx, window.Record, req)
}

func (l *limiter) Renew(ctx context.Context, req ringfence.Request) (ringfence.Decision, error) {
	return l.backend.Do(ctx, window.Renew, req)
}

func (l *limiter) Refund(ctx context.Context, req ringfence.Request) (ringfence.Decision, error) {
	return l.free(ctx, window.Refund, req)
}

func (l *limiter) Reset(ctx context.Context, req ringfence.Request) (ringfence.Decision, error) {
	return l.free(ctx, window.Reset, req)
}

func (l *limiter) Release(ctx context.Context, req ringfence.Request) (ringfence.Decision, error) {
	return l.free(ctx, window.Release, req)
}

func (l *limiter) free(ctx context.Context, op window.Op, req ringfence.Request) (ringfence.Decision, error) {
	defer l.room.nudge(nameOf(&req))
	return l.backend.Do(ctx, op, req)
}

func (l *limiter) AllowAll(ctx context.Context, reqs ...ringfence.Request) (ringfence.Decisions, error) {
	if err := CheckBatch(len(reqs)); err != nil {
		return nil, err
	}
	return l.backend.All(ctx, reqs)
}

func (l *limiter) AllowEach(ctx context.Context, reqs ...ringfence.Request) ([]ringfence.Outcome, error) {
	if err := CheckBatch(len(reqs)); err != nil {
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
	Together(len(byKey), func(g int) {
		for _, i := range byKey[g] {
			outcomes[i].Decision, outcomes[i].Err = l.Allow(ctx, reqs[i])
		}
	})
	return outcomes, nil
}

// CheckBatch refuses a batch of the wrong size.
func CheckBatch(size int) error {
	if size < 1 || size > ringfence.MaxBatch {
		return Invalid(fmt.Sprintf("a batch has %d requests; it must have from 1 to %d", size, ringfence.MaxBatch))
	}
	return nil
}

// Together runs n jobs at once, and waits for them.
func Together(n int, job func(i int)) {
	var others sync.WaitGroup
	for i := 1; i < n; i++ {
		others.Go(func() { job(i) })
	}
	if n > 0 {
		job(0)
	}
	others.Wait()
}

// KeepSlots is ringfence.KeepSlot for each request of an all-or-none check.
func KeepSlots(ctx context.Context, l ringfence.Limiter, reqs []ringfence.Request, ds ringfence.Decisions) (release func()) {
	var releases []func()
	for i, d := range ds {
		if d.Lease != "" {
			releases = append(releases, ringfence.KeepSlot(ctx, l, reqs[i], d))
		}
	}
	return func() { Together(len(releases), func(i int) { releases[i]() }) }
}

// RetryHint is the wait to suggest to a denied client. A slot is nearly always
// released long before its lease runs out.
func RetryHint(d ringfence.Decision) time.Duration {
	if d.InFlight {
		return min(d.RetryAfter, time.Second)
	}
	return d.RetryAfter
}

// RoundUp counts whole units, so that a client which waits that long is not early.
func RoundUp(d, unit time.Duration) int64 { return int64((d + unit - 1) / unit) }

// ErrAccess means that the caller's token does not allow a call.
var ErrAccess = errors.New("access denied")

// Unreachable reports whether an error is the limiter's fault, not the caller's.
func Unreachable(err error) bool {
	return !errors.Is(err, ringfence.ErrInvalidRequest) && !errors.Is(err, ringfence.ErrUnknownRule) && !errors.Is(err, ErrAccess)
}

// Distinct joins requests that have the same rule and key, at the highest of their costs.
func Distinct(reqs []ringfence.Request) []ringfence.Request {
	distinct := reqs[:0]
	for _, req := range reqs {
		if i := slices.IndexFunc(distinct, func(r ringfence.Request) bool { return r.Rule == req.Rule && r.Key == req.Key }); i >= 0 {
			distinct[i].Cost = max(distinct[i].Cost, req.Cost)
		} else {
			distinct = append(distinct, req)
		}
	}
	return distinct
}
