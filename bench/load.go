package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

// A limit is one of the two that every contender knows.
type limit struct {
	Name   string
	Count  int64
	Window time.Duration
}

func roomy() limit { return limit{"roomy", 1_000_000_000, time.Minute} }
func tight() limit { return limit{"tight", 100, time.Hour} }

// allowFunc makes one decision. Callers are spread over a contender's nodes.
type allowFunc func(ctx context.Context, caller int, l limit, key string) (allowed bool, remaining int64, err error)

// A load is what to do to a contender for one run.
type load struct {
	Limit         limit
	Callers, Keys int
	// Rate, if set, fixes when each call is due, and latency counts from then.
	Rate int
	// TimeEvery spaces out the calls that are timed, where timing costs as much as they do.
	TimeEvery int
	Duration  time.Duration
	// Run makes this run's keys its own.
	Run uint16
}

// key has 16 bytes.
func (l load) key(i int) string { return fmt.Sprintf("%04x-%011d", l.Run, i) }

// A histogram has buckets 3% apart, from a nanosecond.
type histogram [900]int64

const bucketRatio = 1.03

func (h *histogram) add(d time.Duration) {
	h[min(len(h)-1, int(math.Log(float64(max(d, 1)))/math.Log(bucketRatio)))]++
}

func (h *histogram) quantile(q float64) time.Duration {
	var total, seen int64
	for _, n := range h {
		total += n
	}
	for i, n := range h {
		if seen += n; n > 0 && float64(seen) >= q*float64(total) {
			return time.Duration(math.Pow(bucketRatio, float64(i)+0.5))
		}
	}
	return 0
}

type sample struct {
	Calls, Admitted int64
	Elapsed, CPU    time.Duration
	Latency         histogram
}

func (s *sample) add(o *sample) {
	s.Calls, s.Admitted, s.Elapsed = s.Calls+o.Calls, s.Admitted+o.Admitted, max(s.Elapsed, o.Elapsed)
	for i, n := range o.Latency {
		s.Latency[i] += n
	}
}

func drive(ctx context.Context, l load, allow allowFunc) (*sample, error) {
	keys := make([]string, l.Keys)
	for i := range keys {
		keys[i] = l.key(i)
	}
	var (
		callers sync.WaitGroup
		done    atomic.Bool
		samples = make([]sample, l.Callers)
		errs    = make([]error, l.Callers)
		start   = make(chan struct{})
		began   time.Time
	)
	for caller := range l.Callers {
		callers.Go(func() {
			s, random := &samples[caller], rand.New(rand.NewPCG(rand.Uint64(), 0))
			for <-start; !done.Load() && errs[caller] == nil; s.Calls++ {
				var from time.Time
				if l.Rate > 0 {
					from = began.Add(time.Duration(s.Calls*int64(l.Callers)+int64(caller)) * time.Second / time.Duration(l.Rate))
					time.Sleep(time.Until(from))
				} else if l.TimeEvery <= 1 || s.Calls%int64(l.TimeEvery) == 0 {
					from = time.Now()
				}
				allowed, _, err := allow(ctx, caller, l.Limit, keys[random.IntN(len(keys))])
				if errs[caller] = err; allowed {
					s.Admitted++
				}
				if !from.IsZero() {
					s.Latency.add(time.Since(from))
				}
			}
		})
	}
	began = time.Now()
	close(start)
	time.Sleep(l.Duration)
	done.Store(true)
	callers.Wait()
	total := &sample{Elapsed: time.Since(began)}
	for i := range samples {
		total.add(&samples[i])
	}
	return total, errors.Join(append(errs, ctx.Err())...)
}

// verify checks that a run admitted what it should have, and that the contender
// counted exactly that: a fast wrong answer is no result.
func verify(ctx context.Context, l load, s *sample, allow allowFunc) error {
	if want := min(s.Calls, l.Limit.Count); s.Admitted != want {
		return fmt.Errorf("admitted %d of %d calls, not %d", s.Admitted, s.Calls, want)
	}
	var (
		checkers        sync.WaitGroup
		counted, failed atomic.Int64
	)
	const width = 64
	for checker := range width {
		checkers.Go(func() {
			for i := checker; i < l.Keys; i += width {
				allowed, remaining, err := allow(ctx, i, l.Limit, l.key(i))
				if counted.Add(l.Limit.Count - remaining); allowed {
					counted.Add(-1)
				} else if err != nil {
					failed.Add(1)
				}
			}
		})
	}
	if checkers.Wait(); counted.Load() != s.Admitted || failed.Load() > 0 {
		return fmt.Errorf("admitted %d calls, but counted %d (%d checks failed)", s.Admitted, counted.Load(), failed.Load())
	}
	return nil
}
