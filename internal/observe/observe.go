// Package observe lets metrics and traces see every call of a Limiter.
package observe

import (
	"context"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/window"
)

// An Observation is a call that has ended.
type Observation struct {
	// Call is like "allow" or "wait_all".
	Call string
	// A single call has Rule, and any other has Requests.
	Rule     string
	Requests []ringfence.Request
	Took     time.Duration
	// Decision is the tightest, if there are several.
	Decision ringfence.Decision
	// Err is nil for a wait that ended in a denial.
	Err error
}

// DurationHelp and DurationBuckets are the same for Prometheus and OpenTelemetry, whose
// histograms are one family where they share a registry.
const DurationHelp = "How long calls took, by kind of call."

// DurationBuckets are in seconds.
func DurationBuckets() []float64 {
	return []float64{25e-6, 100e-6, 250e-6, 1e-3, 2.5e-3, 5e-3, 0.01, 0.02, 0.05, 0.25, 1, 2.5}
}

// An Observer sees each call start and end.
type Observer interface {
	Start(ctx context.Context, call string) context.Context
	End(ctx context.Context, o Observation)
}

// Wrap passes every call by an observer. A request.AsyncLimiter stays one.
func Wrap(l ringfence.Limiter, observer Observer) ringfence.Limiter {
	o := observed{inner: l, observer: observer}
	o.Singles = func(ctx context.Context, op window.Op, req ringfence.Request) (ringfence.Decision, error) {
		return o.one(ctx, op.String(), func(ctx context.Context, req ringfence.Request) (ringfence.Decision, error) {
			return request.Do(ctx, l, op, req)
		}, req)
	}
	if async, ok := l.(request.AsyncLimiter); ok {
		return observedAsync{o, async}
	}
	return o
}

type observed struct {
	request.Singles
	inner    ringfence.Limiter
	observer Observer
}

type observedAsync struct {
	observed
	async request.AsyncLimiter
}

func (o observedAsync) AllowFor(by behalf.Call, req ringfence.Request, deadline time.Time, done func(ringfence.Decision, error)) {
	observer, rule := o.observer, req.Rule
	ctx, began := observer.Start(context.Background(), "allow"), time.Now()
	o.async.AllowFor(by, req, deadline, func(d ringfence.Decision, err error) {
		observer.End(ctx, Observation{Call: "allow", Rule: rule, Took: time.Since(began), Decision: d, Err: err})
		done(d, err)
	})
}

type single = func(context.Context, ringfence.Request) (ringfence.Decision, error)

func (o observed) one(ctx context.Context, name string, call single, req ringfence.Request) (ringfence.Decision, error) {
	ctx, began := o.observer.Start(ctx, name), time.Now()
	d, err := call(ctx, req)
	o.observer.End(ctx, Observation{Call: name, Rule: req.Rule, Took: time.Since(began), Decision: d, Err: request.FailureOf(err)})
	return d, err
}

type joint = func(context.Context, ...ringfence.Request) (ringfence.Decisions, error)

func (o observed) all(ctx context.Context, name string, call joint, reqs []ringfence.Request) (ringfence.Decisions, error) {
	ctx, began := o.observer.Start(ctx, name), time.Now()
	ds, err := call(ctx, reqs...)
	o.observer.End(ctx, Observation{Call: name, Requests: reqs, Took: time.Since(began), Decision: ds.Tightest(), Err: request.FailureOf(err)})
	return ds, err
}

func (o observed) AllowEach(ctx context.Context, reqs ...ringfence.Request) (outcomes []ringfence.Outcome, err error) {
	_, err = o.all(ctx, "allow_each", func(ctx context.Context, reqs ...ringfence.Request) (ds ringfence.Decisions, err error) {
		outcomes, err = o.inner.AllowEach(ctx, reqs...)
		for _, outcome := range outcomes {
			ds = append(ds, outcome.Decision)
		}
		return ds, err
	}, reqs)
	return outcomes, err
}

func (o observed) AllowAll(ctx context.Context, reqs ...ringfence.Request) (ringfence.Decisions, error) {
	return o.all(ctx, "allow_all", o.inner.AllowAll, reqs)
}

func (o observed) WaitAll(ctx context.Context, reqs ...ringfence.Request) (ringfence.Decisions, error) {
	return o.all(ctx, "wait_all", o.inner.WaitAll, reqs)
}

func (o observed) Wait(ctx context.Context, req ringfence.Request) (ringfence.Decision, error) {
	return o.one(ctx, "wait", o.inner.Wait, req)
}

func (o observed) Usage(ctx context.Context, req ringfence.Request) (u ringfence.Usage, err error) {
	_, err = o.one(ctx, "usage", func(ctx context.Context, req ringfence.Request) (ringfence.Decision, error) {
		u, err = request.AdminOf(o.inner).Usage(ctx, req)
		return ringfence.Decision{Allowed: true, Degraded: u.Degraded, Cause: u.Cause}, err
	}, req)
	return u, err
}

func (o observed) Exceptions(ctx context.Context, req ringfence.Request) (ringfence.Exceptions, error) {
	return request.AdminOf(o.inner).Exceptions(ctx, req)
}
