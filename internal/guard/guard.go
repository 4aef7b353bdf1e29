// Package guard holds what the middleware, the interceptors and the gateway endpoints share.
package guard

import (
	"context"
	"errors"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/request"
)

// KeepSlots is ringfence.KeepSlot for each request of an all-or-none check.
func KeepSlots(ctx context.Context, l ringfence.Limiter, reqs []ringfence.Request, ds ringfence.Decisions) (release func()) {
	var releases []func()
	for i, d := range ds {
		if d.Lease != "" {
			releases = append(releases, ringfence.KeepSlot(ctx, l, reqs[i], d))
		}
	}
	return func() { request.Together(len(releases), func(i int) { releases[i]() }) }
}

// Unreachable reports whether an error is the limiter's fault, not the caller's.
func Unreachable(err error) bool {
	return !errors.Is(err, ringfence.ErrInvalidRequest) && !errors.Is(err, ringfence.ErrUnknownRule) && !errors.Is(err, request.ErrAccess)
}

// DegradedHeader has the cause of a DoubtfulDenial.
const DegradedHeader = "X-Ringfence-Degraded"

// DoubtfulDenial says why requests were denied without an exact answer. It is empty if
// they passed, or if any quota is known to be spent.
func DoubtfulDenial(ds ringfence.Decisions) (cause ringfence.Cause) {
	for _, d := range ds {
		if !d.Allowed && !d.Degraded {
			return ""
		} else if !d.Allowed {
			cause = d.Cause
		}
	}
	return cause
}
