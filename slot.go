package ringfence

import (
	"context"
	"sync"
	"time"
)

// KeepSlot renews the slot that a decision acquired for req, if it did, until the
// returned function releases it. That function must be called, and may be again.
//
//	d, err := limiter.Allow(ctx, req)
//	...
//	defer ringfence.KeepSlot(ctx, limiter, req, d)()
func KeepSlot(ctx context.Context, l Limiter, req Request, d Decision) (release func()) {
	if d.Lease == "" {
		return func() {}
	}
	// A slot must be given back even by a call that was cancelled.
	ctx, req.Lease = context.WithoutCancel(ctx), d.Lease
	var renewer sync.WaitGroup
	done := make(chan struct{})
	renewer.Go(func() {
		ticker := time.NewTicker(max(d.LeaseFor/3, MinWindow))
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				if renewed, err := l.Renew(ctx, req); err == nil && renewed.Lease != "" {
					req.Lease = renewed.Lease
					ticker.Reset(max(renewed.LeaseFor/3, MinWindow)) // the rule may have changed
				}
			case <-done:
				return
			}
		}
	})
	return sync.OnceFunc(func() {
		close(done)
		renewer.Wait()
		_, _ = l.Release(ctx, req) // failing that, the lease runs out
	})
}
