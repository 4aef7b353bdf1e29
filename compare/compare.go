// Package compare runs a second limiter beside the one that decides, and counts
// where they disagree. It is for migrations.
package compare

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/internal/engine"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/window"
)

const (
	workers   = 128
	maxQueued = 8192
	// maxLeases bounds the slots and receipts that can be given back on the second side.
	maxLeases     = 1 << 16
	secondTimeout = 5 * time.Second
	maxSamples    = 32
)

// Stats counts the Allow and AllowAll calls that the primary has decided.
type Stats struct {
	Agreed, Disagreed int64
	// Inexact calls were not compared, because a side was degraded or failed.
	Inexact int64
	// Dropped calls, of any kind, never reached the second side, which was behind.
	// It then has more room than the primary for one window.
	Dropped int64
	// Samples are the latest disagreements.
	Samples []Disagreement
}

// A Disagreement is a call that one side admitted and the other denied.
type Disagreement struct {
	At              time.Time
	Requests        []ringfence.Request
	Primary, Second ringfence.Decision
}

// LogValue leaves the keys out.
func (d Disagreement) LogValue() slog.Value {
	return slog.GroupValue(
		slog.Time("at", d.At), slog.String("rule", d.Requests[0].Rule), slog.Bool("primary_allowed", d.Primary.Allowed),
		slog.Int64("primary_remaining", d.Primary.Remaining), slog.Int64("second_remaining", d.Second.Remaining),
	)
}

type limiter = request.FullLimiter

// A Limiter is a [ringfence.Limiter] that answers as its primary does. The second
// side is asked afterwards, in the background, and never delays a caller.
type Limiter struct {
	limiter
	primary, second ringfence.Limiter
	stop            context.CancelFunc
	workers         sync.WaitGroup

	mu     sync.Mutex
	jobs   chan job // sent to under mu, so a job waits only for those ahead of it
	order  order
	leases map[slot]string
	stats  Stats
}

type job struct {
	op      window.Op
	reqs    []ringfence.Request
	primary ringfence.Decisions
	runs    []*run
}

// New starts comparing. Both sides need the same rules, and stay the caller's to close.
func New(primary, second ringfence.Limiter) *Limiter {
	ctx, stop := context.WithCancel(context.Background())
	l := &Limiter{primary: primary, second: second, stop: stop, jobs: make(chan job, maxQueued), order: order{}, leases: map[slot]string{}}
	l.limiter = engine.NewLimiter((*backend)(l), ctx.Done())
	for range workers {
		l.workers.Go(func() { l.work(ctx) })
	}
	return l
}

// Stats returns the counts so far.
func (l *Limiter) Stats() Stats {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.stats
	s.Samples = slices.Clone(s.Samples)
	return s
}

// Close stops asking the second side, and drops what it has not been asked.
func (l *Limiter) Close() error {
	l.stop()
	l.workers.Wait()
	return nil
}

type backend Limiter

func (b *backend) Do(ctx context.Context, op window.Op, req ringfence.Request) (ringfence.Decision, error) {
	d, err := request.Do(ctx, b.primary, op, req)
	if err == nil && op != window.Peek {
		b.enqueue(job{op: op, reqs: []ringfence.Request{req}, primary: ringfence.Decisions{d}})
	}
	return d, err
}

func (b *backend) All(ctx context.Context, reqs []ringfence.Request) (ringfence.Decisions, error) {
	ds, err := b.primary.AllowAll(ctx, reqs...)
	// A waiter may be denied for those ahead of it, of whom the second side knows nothing.
	if try := behalf.TryOf(ctx); err == nil && (try == nil || ds.Allowed() && !try.Leaving) {
		b.enqueue(job{op: window.Take, reqs: slices.Clone(reqs), primary: slices.Clone(ds)})
	}
	return ds, err
}

func (b *backend) enqueue(j job) {
	for i := range j.reqs {
		j.reqs[i].Limits = slices.Clone(j.reqs[i].Limits)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.jobs) == cap(b.jobs) {
		b.stats.Dropped++
		return
	}
	j.runs = b.order.enter(j)
	b.jobs <- j
}

func (l *Limiter) work(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case j := <-l.jobs:
			if awaitEarlier(ctx, j.runs) {
				l.mirror(ctx, j)
			}
			l.mu.Lock()
			l.order.leave(j.runs)
			l.mu.Unlock()
		case <-ctx.Done():
		}
	}
}

func (l *Limiter) mirror(ctx context.Context, j job) {
	ctx, cancel := context.WithTimeout(ctx, secondTimeout)
	defer cancel()
	var (
		ds  = make(ringfence.Decisions, 1)
		err error
	)
	if req := j.reqs[0]; len(j.reqs) > 1 {
		ds, err = l.second.AllowAll(ctx, j.reqs...)
	} else {
		req.Lease = l.takeLease(slot{name{req.Rule, req.Key}, req.Lease})
		req.Receipt = l.takeLease(slot{name{req.Rule, req.Key}, req.Receipt})
		ds[0], err = request.Do(ctx, l.second, j.op, req)
	}
	for i, d := range ds {
		if d.Lease != "" && j.primary[i].Lease != "" {
			l.keepLease(slot{name{j.reqs[i].Rule, j.reqs[i].Key}, j.primary[i].Lease}, d.Lease)
		}
		if d.Receipt != "" && j.primary[i].Receipt != "" {
			l.keepLease(slot{name{j.reqs[i].Rule, j.reqs[i].Key}, j.primary[i].Receipt}, d.Receipt)
		}
	}
	if j.op == window.Take {
		l.tally(j, ds, err)
	}
}

// A slot is a lease or a receipt of the primary's.
type slot struct {
	name
	lease string
}

func (l *Limiter) keepLease(s slot, second string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.leases) >= maxLeases {
		clear(l.leases) // most were never released, and have run out
	}
	l.leases[s] = second
}

func (l *Limiter) takeLease(s slot) (second string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer delete(l.leases, s)
	return l.leases[s]
}

func (l *Limiter) tally(j job, second ringfence.Decisions, err error) {
	degraded := func(d ringfence.Decision) bool { return d.Degraded }
	l.mu.Lock()
	defer l.mu.Unlock()
	switch s := &l.stats; {
	case err != nil || slices.ContainsFunc(j.primary, degraded) || slices.ContainsFunc(second, degraded):
		s.Inexact++
	case slices.ContainsFunc(j.primary, refused) == slices.ContainsFunc(second, refused):
		s.Agreed++
	default:
		s.Disagreed++
		s.Samples = append(s.Samples[max(0, len(s.Samples)+1-maxSamples):], Disagreement{time.Now(), j.reqs, j.primary.Tightest(), second.Tightest()})
	}
}

func (b *backend) Each(ctx context.Context, reqs []ringfence.Request) []ringfence.Outcome {
	outcomes := make([]ringfence.Outcome, len(reqs))
	for _, round := range engine.Rounds(reqs) {
		request.Together(len(round), func(j int) {
			o := &outcomes[round[j]]
			o.Decision, o.Err = b.Do(ctx, window.Take, reqs[round[j]])
		})
	}
	return outcomes
}

func (b *backend) Usage(ctx context.Context, req ringfence.Request) (ringfence.Usage, error) {
	return request.AdminOf(b.primary).Usage(ctx, req)
}

func (b *backend) Exceptions(ctx context.Context, req ringfence.Request) (ringfence.Exceptions, error) {
	return request.AdminOf(b.primary).Exceptions(ctx, req)
}
