package request

import (
	"context"
	"errors"
	"time"

	"github.com/ringfence-go/ringfence"
)

type maxWaitKey struct{}

// AllowWithin is AllowAll that first queues for up to the given time, and is then
// a denial. A deadline would not do: a short one would also cut short the wait for
// an exact answer.
func AllowWithin(ctx context.Context, l ringfence.Limiter, most time.Duration, reqs ...ringfence.Request) (ds ringfence.Decisions, err error) {
	waiting := context.WithValue(ctx, maxWaitKey{}, most)
	switch ds = make(ringfence.Decisions, 1); {
	case len(reqs) == 1 && most <= 0:
		ds[0], err = l.Allow(ctx, reqs[0])
	case len(reqs) == 1:
		ds[0], err = l.Wait(waiting, reqs[0])
	case most <= 0:
		ds, err = l.AllowAll(ctx, reqs...)
	default:
		ds, err = l.WaitAll(waiting, reqs...)
	}
	return ds, FailureOf(err)
}

// FailureOf is nil for the errors that come with a denial.
func FailureOf(err error) error {
	if errors.Is(err, ringfence.ErrWaitTooLong) || errors.Is(err, ringfence.ErrQueueFull) {
		return nil
	}
	return err
}

// MaxWait is how long AllowWithin lets a call queue.
func MaxWait(ctx context.Context) (most time.Duration, ok bool) {
	most, ok = ctx.Value(maxWaitKey{}).(time.Duration)
	return most, ok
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
