package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// A limit is one that every contender knows.
type limit struct {
	Name   string
	Count  int64
	Window time.Duration
}

// perKey is 1,000 for each second of a run. Its window outlasts the run, so that the counts can be read back.
func perKey() limit    { return limit{"per-key", 2000, time.Minute} }
func roomy() limit     { return limit{"roomy", 1_000_000_000, time.Minute} }
func tight() limit     { return limit{"tight", 100, time.Hour} }
func perSecond() limit { return limit{"per-second", 1000, time.Second} }

// A call is for one key and, if total is set, for that key under the roomy limit too, all or none.
type call struct {
	// instance picks the node or the client that makes it.
	instance   int
	limit      limit
	key, total string
}

type allowFunc func(context.Context, call) (allowed bool, err error)

// usedFunc reads a key's count.
type usedFunc func(context.Context, call) (int64, error)

// A load is what to do to a contender for one run.
type load struct {
	Limit         limit
	Callers, Keys int
	// Skewed asks for the key of rank r 1/r as often as the first. Fresh asks for each key once.
	Skewed, Fresh, Pair bool
	// Rate, if set, fixes when each call is due, and latency counts from then.
	Rate int
	// TimeEvery spaces out the calls that are timed, where timing costs as much as they do.
	TimeEvery int
	Duration  time.Duration
	// Run makes this run's keys its own.
	Run uint16
}

// key has 16 bytes.
func (l load) key(i int) string {
	b := strconv.AppendInt(make([]byte, 0, 16), (1<<20+int64(l.Run))<<40+int64(i), 16)
	return string(b)
}

func (l load) total() string {
	if !l.Pair {
		return ""
	}
	return "total-" + l.key(0)
}

type sample struct {
	Calls, Admitted int64
	Elapsed, CPU    time.Duration
	Latency         histogram
	Denied          []bool // by key
	// check, if set, verifies the counts in place of the contender's used.
	check func() error
}

func (s *sample) add(o *sample) {
	s.Calls, s.Admitted, s.Elapsed = s.Calls+o.Calls, s.Admitted+o.Admitted, max(s.Elapsed, o.Elapsed)
	for i, n := range o.Latency {
		s.Latency[i] += n
	}
	for i, denied := range o.Denied {
		s.Denied[i] = s.Denied[i] || denied
	}
}

// A run is the state that the callers of one load share.
type run struct {
	load
	allow  allowFunc
	keys   []string
	denied []atomic.Bool
	fresh  atomic.Int64
	began  time.Time
	done   atomic.Bool
}

func drive(ctx context.Context, l load, allow allowFunc) (*sample, error) {
	r := &run{load: l, allow: allow, keys: make([]string, l.Keys), denied: make([]atomic.Bool, l.Keys)}
	for i := range r.keys {
		r.keys[i] = l.key(i)
	}
	var callers sync.WaitGroup
	samples, errs, start := make([]sample, l.Callers), make([]error, l.Callers), make(chan struct{})
	for caller := range l.Callers {
		callers.Go(func() {
			<-start
			errs[caller] = r.keepCalling(ctx, caller, &samples[caller])
		})
	}
	r.began = time.Now()
	close(start)
	time.Sleep(l.Duration)
	r.done.Store(true)
	callers.Wait()
	total := &sample{Elapsed: time.Since(r.began), Denied: make([]bool, l.Keys)}
	for i := range samples {
		total.add(&samples[i])
	}
	for i := range r.denied {
		total.Denied[i] = r.denied[i].Load()
	}
	return total, errors.Join(append(errs, ctx.Err())...)
}

func (r *run) keepCalling(ctx context.Context, caller int, s *sample) error {
	random, c, ranks := rand.NewPCG(rand.Uint64(), 0), call{limit: r.Limit, total: r.total()}, math.Log(float64(r.Keys+1))
	for ; !r.done.Load(); s.Calls++ {
		var from time.Time
		if r.Rate > 0 {
			from = r.began.Add(time.Duration(s.Calls*int64(r.Callers)+int64(caller)) * time.Second / time.Duration(r.Rate))
			time.Sleep(time.Until(from))
		} else if r.TimeEvery <= 1 || s.Calls%int64(r.TimeEvery) == 0 {
			from = time.Now()
		}
		bits := random.Uint64()
		i := int(bits >> 32 * uint64(r.Keys) >> 32)
		if r.Skewed {
			i = int(math.Exp(float64(bits>>32)/(1<<32)*ranks)) - 1
		}
		if c.instance, c.key = int(uint16(bits)), r.keys[i]; r.Fresh {
			c.key = r.key(int(r.fresh.Add(1) - 1))
		}
		switch allowed, err := r.allow(ctx, c); {
		case err != nil:
			return err
		case allowed:
			s.Admitted++
		case !r.denied[i].Load():
			r.denied[i].Store(true)
		}
		if !from.IsZero() {
			s.Latency.add(time.Since(from))
		}
	}
	return nil
}

// verify checks that the contender has counted exactly what it admitted, let no key past its
// limit, and denied none with room left: a fast wrong answer is no result.
func verify(ctx context.Context, l load, s *sample, used usedFunc) error {
	if windows := int64(s.Elapsed / l.Limit.Window); l.Limit.Window <= time.Second { // whose counts have gone by now
		if s.Admitted < min(s.Calls, windows*l.Limit.Count*9/10) || s.Admitted > (windows+1)*l.Limit.Count {
			return fmt.Errorf("admitted %d calls in %s", s.Admitted, s.Elapsed)
		}
		return nil
	}
	if l.Fresh {
		l.Keys = int(s.Calls)
	}
	const width = 256
	var (
		checkers sync.WaitGroup
		counted  atomic.Int64
		errs     [width]error
	)
	for checker := range width {
		checkers.Go(func() {
			for i := checker; i < l.Keys && errs[checker] == nil; i += width {
				n, err := used(ctx, call{instance: i, limit: l.Limit, key: l.key(i)})
				if counted.Add(n); err == nil && (n > l.Limit.Count || i < len(s.Denied) && s.Denied[i] && n < l.Limit.Count) {
					err = fmt.Errorf("a key has %d of %d, and it is %v that it was denied", n, l.Limit.Count, s.Denied[i])
				}
				errs[checker] = err
			}
		})
	}
	if checkers.Wait(); errors.Join(errs[:]...) != nil || counted.Load() != s.Admitted {
		return errors.Join(append(errs[:], fmt.Errorf("admitted %d calls, and counted %d", s.Admitted, counted.Load()))...)
	}
	if l.Pair {
		if n, err := used(ctx, call{limit: roomy(), key: l.total()}); n != s.Admitted {
			return errors.Join(err, fmt.Errorf("admitted %d calls, but the total is %d", s.Admitted, n))
		}
	}
	return nil
}
