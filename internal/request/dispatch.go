// Package request holds what every kind of Limiter, and every API over one, does with
// a request: checking it, finding its method, and spending its deadline.
package request

import (
	"context"
	"sync"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/window"
)

// An AsyncLimiter can decide for a remote client with no goroutine waiting, as a node's AllowFunc describes.
type AsyncLimiter interface {
	FullLimiter
	AllowFor(by behalf.Call, req ringfence.Request, deadline time.Time, done func(ringfence.Decision, error))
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
	case window.Settle:
		return l.Settle(ctx, req)
	case window.Pause:
		return l.Pause(ctx, req)
	case window.Override:
		return AdminOf(l).Override(ctx, req)
	case window.Block:
		return AdminOf(l).Block(ctx, req)
	default:
		return ringfence.Decision{}, Invalid("unknown operation")
	}
}

// Singles is the reverse of Do: it makes the methods out of one function.
type Singles func(context.Context, window.Op, ringfence.Request) (ringfence.Decision, error)

// Allow is the Limiter's.
func (do Singles) Allow(ctx context.Context, req ringfence.Request) (ringfence.Decision, error) {
	return do(ctx, window.Take, req)
}

// Peek is the Limiter's.
func (do Singles) Peek(ctx context.Context, req ringfence.Request) (ringfence.Decision, error) {
	return do(ctx, window.Peek, req)
}

// Record is the Limiter's.
func (do Singles) Record(ctx context.Context, req ringfence.Request) (ringfence.Decision, error) {
	return do(ctx, window.Record, req)
}

// Refund is the Limiter's.
func (do Singles) Refund(ctx context.Context, req ringfence.Request) (ringfence.Decision, error) {
	return do(ctx, window.Refund, req)
}

// Reset is the Limiter's.
func (do Singles) Reset(ctx context.Context, req ringfence.Request) (ringfence.Decision, error) {
	return do(ctx, window.Reset, req)
}

// Release is the Limiter's.
func (do Singles) Release(ctx context.Context, req ringfence.Request) (ringfence.Decision, error) {
	return do(ctx, window.Release, req)
}

// Renew is the Limiter's.
func (do Singles) Renew(ctx context.Context, req ringfence.Request) (ringfence.Decision, error) {
	return do(ctx, window.Renew, req)
}

// Settle is the Limiter's.
func (do Singles) Settle(ctx context.Context, req ringfence.Request) (ringfence.Decision, error) {
	return do(ctx, window.Settle, req)
}

// Pause is the Limiter's.
func (do Singles) Pause(ctx context.Context, req ringfence.Request) (ringfence.Decision, error) {
	return do(ctx, window.Pause, req)
}

// Override is the Admin's.
func (do Singles) Override(ctx context.Context, req ringfence.Request) (ringfence.Decision, error) {
	return do(ctx, window.Override, req)
}

// Block is the Admin's.
func (do Singles) Block(ctx context.Context, req ringfence.Request) (ringfence.Decision, error) {
	return do(ctx, window.Block, req)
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
