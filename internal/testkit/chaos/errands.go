//go:build unix

package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/client"
	"github.com/ringfence-go/ringfence/internal/testkit/fleet"
)

// An errand makes every call on one fresh key, through the remote client. A fault may leave
// more charged than was admitted, so it checks only that nothing passes which must not.
type errand struct {
	ctx      context.Context
	client   *client.Client
	req      ringfence.Request
	admitted int64 // at its true cost, and not given back
	// doubtful means that some answer was degraded or missing.
	doubtful bool
	err      error
}

// errandLimits last longer than an errand does.
func errandLimits(count int64) []ringfence.Limit {
	return []ringfence.Limit{
		{Count: count, Window: time.Minute}, {Count: count, Window: time.Minute, Buckets: 6}, {Count: 1, Window: time.Minute, Burst: count},
		{Count: count, Per: ringfence.Month, FromDay: (time.Now().Day()+13)%28 + 1}, {Count: count, Window: time.Minute, InFlight: true},
	}
}

// runErrands goes on until stop is called, which says how many were checked.
func (l *lab) runErrands(nodes []*fleet.Process) (stop func() (checked int)) {
	cfg := client.Config{Token: l.fleet.Token}
	for _, p := range nodes {
		cfg.Addrs = append(cfg.Addrs, p.GRPC)
	}
	c, err := client.New(cfg)
	l.must(err)
	var running sync.WaitGroup
	ctx, cancel := context.WithCancel(l.ctx)
	l.cleanup = append(l.cleanup, func() error { cancel(); running.Wait(); return c.Close() })
	checked := 0
	running.Go(func() {
		for i := 0; err == nil && fleet.Sleep(ctx, 100*time.Millisecond) == nil; i++ {
			limits := errandLimits([]int64{20, 120}[i%2]) // the larger gets credit
			e := errand{ctx: l.ctx, client: c, req: ringfence.Request{Rule: "errands", Key: fmt.Sprint(i), Limits: limits[i/2%len(limits):][:1]}}
			if e.run(); e.err != nil {
				err = fmt.Errorf("errand %d under %s: %w", i, e.req.Limits[0], e.err)
			} else if !e.doubtful {
				checked++
			}
		}
	})
	return func() int {
		cancel()
		running.Wait()
		l.must(err)
		return checked
	}
}

func (e *errand) note(d ringfence.Decision, err error) ringfence.Decision {
	if e.doubtful = e.doubtful || d.Degraded || err != nil; !errors.Is(err, ringfence.ErrUnavailable) && !errors.Is(err, ringfence.ErrWaitTooLong) {
		e.err = errors.Join(e.err, err)
	}
	return d
}

func (e *errand) charged(d ringfence.Decision, err error) ringfence.Decision {
	if e.note(d, err).Allowed {
		e.admitted++
	}
	return d
}

func (e *errand) expectAtMost(most int64, after string) {
	if e.admitted > most && !e.doubtful {
		e.err = errors.Join(e.err, fmt.Errorf("%d were admitted, not %d, after %s", e.admitted, most, after))
	}
}

func (e *errand) spend(calls int64) {
	for range calls {
		e.charged(e.client.Allow(e.ctx, e.req))
	}
}

func (e *errand) run() {
	c, limit := e.client, e.req.Limits[0]
	capacity := max(limit.Count, limit.Burst)
	e.giveBack()
	other := ringfence.Request{Rule: "errands", Key: "total", Limits: []ringfence.Limit{{Count: 1e6, Window: time.Second}}}
	ds, err := c.WaitAll(e.ctx, e.req, other)
	e.charged(ds.Tightest(), err)
	e.charged(c.Wait(e.ctx, e.req))
	ds, err = c.AllowAll(e.ctx, e.req, other)
	e.charged(ds.Tightest(), err)
	outcomes, _ := c.AllowEach(e.ctx, e.req, e.req)
	for _, o := range outcomes {
		e.charged(o.Decision, o.Err)
	}
	e.spend(capacity)
	e.expectAtMost(capacity, "every way to charge")

	raised := e.req
	raised.For, raised.Limits = time.Minute, []ringfence.Limit{limit}
	if raised.Limits[0].Count += 5; limit.Burst > 0 {
		raised.Limits[0].Count, raised.Limits[0].Burst = limit.Count, capacity+5
	}
	e.note(c.Override(e.ctx, raised))
	e.spend(10)
	e.expectAtMost(capacity+5, "an override")
	e.note(c.Reset(e.ctx, e.req))
	e.note(c.Block(e.ctx, raised))
	e.note(c.Pause(e.ctx, raised))
	e.admitted = 0
	e.spend(3)
	e.expectAtMost(0, "a block")
	_, err = c.Exceptions(e.ctx, ringfence.Request{Key: e.req.Key})
	e.note(ringfence.Decision{}, err)
}

// giveBack leaves the key as it was, by every call that frees quota.
func (e *errand) giveBack() {
	c, req := e.client, e.req
	req.Reserve = true
	d := e.note(c.Allow(e.ctx, req))
	if req.Receipt, req.Lease, req.Reserve = d.Receipt, d.Lease, false; d.Lease != "" {
		req.Lease = cmp.Or(e.note(c.Renew(e.ctx, req)).Lease, d.Lease)
		e.note(c.Release(e.ctx, req))
	} else if d.Allowed {
		e.note(c.Settle(e.ctx, req))
	}
	e.note(c.Record(e.ctx, e.req))
	e.note(c.Refund(e.ctx, e.req))
	e.note(c.Peek(e.ctx, e.req))
	u, err := c.Usage(e.ctx, e.req)
	e.note(ringfence.Decision{Degraded: u.Degraded}, err)
}
