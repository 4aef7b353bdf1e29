package fleet

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ringfence-go/ringfence/internal/testkit/invariant"
)

// maxRecords ends a load that was left running.
const maxRecords = 20_000_000

// A Record is one call, and the process that took it.
type Record struct {
	invariant.Call
	Rule    string
	Process *Process
	// Trouble is the cause of a degraded answer, or the error.
	Trouble string
}

// A Load calls processes and records what they answer.
type Load struct {
	began   time.Time
	ctx     context.Context
	stop    context.CancelFunc
	callers sync.WaitGroup
	mu      sync.Mutex
	records []Record
}

// NewLoad starts the clock that calls are timed on.
func NewLoad(ctx context.Context) *Load {
	l := &Load{began: time.Now()}
	l.ctx, l.stop = context.WithCancel(ctx)
	return l
}

// Now reads the load's clock.
func (l *Load) Now() time.Duration { return time.Since(l.began) }

// Call makes and records one call.
func (l *Load) Call(p *Process, rule, key string, cost int64) Record {
	r := Record{Rule: rule, Process: p, Call: invariant.Call{Key: key, Cost: cost, Start: l.Now()}}
	answer, err := p.Allow(context.WithoutCancel(l.ctx), rule, key, cost)
	r.End, r.Allowed, r.Degraded, r.Failed = l.Now(), answer.Allowed, answer.Degraded, err != nil
	if r.Trouble = answer.Cause; err != nil {
		r.Trouble = err.Error()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.records = append(l.records, r); len(l.records) >= maxRecords {
		l.stop()
	}
	return r
}

// Drive keeps callers on a process until it or the load ends. Each pauses
// between calls, and asks next what to call on.
func (l *Load) Drive(p *Process, callers int, pause time.Duration, next func() (rule, key string)) {
	for range callers {
		l.callers.Go(func() {
			for !p.Ended() && Sleep(l.ctx, pause) == nil {
				rule, key := next()
				l.Call(p, rule, key, 1)
			}
		})
	}
}

// Stop waits for the calls in flight. Call still works afterwards.
func (l *Load) Stop() {
	l.stop()
	l.callers.Wait()
}

// Records returns the calls that have ended, in that order.
func (l *Load) Records() []Record {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clip(l.records)
}

// History returns the calls that pass a test, for the checker.
func History(records []Record, keep func(Record) bool) (history []invariant.Call) {
	for _, r := range records {
		if keep(r) {
			history = append(history, r.Call)
		}
	}
	return history
}
