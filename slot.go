package ringfence

import (
	"context"
	"errors"
	"sync"
	"time"
)

// ErrSlotLost is the cause of a HoldSlot context that ended because another call may have the slot.
var ErrSlotLost = errors.New("the slot's lease was not renewed")

// KeepSlot is HoldSlot for work that goes on even if the slot is lost.
//
//	d, err := limiter.Allow(ctx, req)
//	...
//	defer ringfence.KeepSlot(ctx, limiter, req, d)()
func KeepSlot(ctx context.Context, l Limiter, req Request, d Decision) (release func()) {
	_, release = HoldSlot(ctx, l, req, d)
	return release
}

// HoldSlot renews the slot that a decision acquired for req, if it did, until release is
// called. Always call release; calling it twice is safe. Call HoldSlot at once, as it times the
// lease from now. The context ends with ctx, or with the cause ErrSlotLost
// when a renewal is denied or the lease runs out without one.
func HoldSlot(ctx context.Context, l Limiter, req Request, d Decision) (held context.Context, release func()) {
	if d.Lease == "" {
		return ctx, func() {}
	}
	held, end := context.WithCancelCause(ctx)
	// A slot must be given back even by a call that was cancelled.
	ctx, req.Lease = context.WithoutCancel(ctx), d.Lease
	var renewer sync.WaitGroup
	done := make(chan struct{})
	renewer.Go(func() {
		ticker := time.NewTicker(max(d.LeaseFor/3, MinWindow))
		defer ticker.Stop()
		expiry := time.AfterFunc(d.LeaseFor, func() { end(ErrSlotLost) })
		defer expiry.Stop()
		for {
			select {
			case <-ticker.C:
				asked := time.Now()
				if renewed, err := l.Renew(ctx, req); err == nil && !renewed.Allowed {
					end(ErrSlotLost)
				} else if err == nil && renewed.Lease == "" {
					expiry.Stop() // the rule no longer has slots
				} else if err == nil {
					req.Lease = renewed.Lease
					expiry.Reset(renewed.LeaseFor - time.Since(asked))
					ticker.Reset(max(renewed.LeaseFor/3, MinWindow)) // the rule may have changed
				}
			case <-done:
				return
			}
		}
	})
	return held, sync.OnceFunc(func() {
		close(done)
		renewer.Wait()
		end(nil)
		_, _ = l.Release(ctx, req) // failing that, the lease runs out
	})
}
