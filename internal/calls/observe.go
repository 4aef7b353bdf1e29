package calls

import (
	"context"
	"time"

	"github.com/ringfence-go/ringfence"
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

// An Observer sees each call start and end.
type Observer interface {
	Start(ctx context.Context, call string) context.Context
	End(ctx context.Context, o Observation)
}

// Observe passes every call by an observer. An AsyncLimiter stays one.
func Observe(l ringfence.Limiter, observer Observer) ringfence.Limiter {
	if async, ok := l.(AsyncLimiter); ok {
		return observedAsync{observed{l, observer}, async}
	}
	return observed{l, observer}
}

type observed struct {
	inner    ringfence.Limiter
	observer Observer
}

type observedAsync struct {
	observed
	async AsyncLimiter
}

func (o observedAsync) AllowFunc(req ringfence.Request, deadline time.Time, done func(ringfence.Decision, error)) {
	observer, rule := o.observer, req.Rule
	ctx, began := observer.Start(context.Background(), "allow"), time.Now()
	o.async.AllowFunc(req, deadline, func(d ringfence.Decision, err error) {
		observer.End(ctx, Observation{Call: "allow", Rule: rule, Took: time.Since(began), Decision: d, Err: err})
		done(d, err)
	})
}

type single = func(context.Context, ringfence.Request) (ringfence.Decision, error)

func (o observed) one(ctx context.Context, name string, call single, req ringfence.Request) (ringfence.Decision, error) {
	ctx, began := o.observer.Start(ctx, name), time.Now()
	d, err := call(ctx, req)
	o.observer.End(ctx, Observation{Call: name, Rule: req.Rule, Took: time.Since(began), Decision: d, Err: failureOf(err)})
	return d, err
}

type joint = func(context.Context, ...ringfence.Request) (ringfence.Decisions, error)

func (o observed) all(ctx context.Context, name string, call joint, reqs []ringfence.Request) (ringfence.Decisions, error) {
	ctx, began := o.observer.Start(ctx, name), time.Now()
	ds, err := call(ctx, reqs...)
	o.observer.End(ctx, Observation{Call: name, Requests: reqs, Took: time.Since(began), Decision: ds.Tightest(), Err: failureOf(err)})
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

func (o observed) Allow(ctx context.Context, req ringfence.Request) (ringfence.Decision, error) {
	return o.one(ctx, "allow", o.inner.Allow, req)
}

func (o observed) Wait(ctx context.Context, req ringfence.Request) (ringfence.Decision, error) {
	return o.one(ctx, "wait", o.inner.Wait, req)
}

func (o observed) Peek(ctx context.Context, req ringfence.Request) (ringfence.Decision, error) {
	return o.one(ctx, "peek", o.inner.Peek, req)
}

func (o observed) Record(ctx context.Context, req ringfence.Request) (ringfence.Decision, error) {
	return o.one(ctx, "record", o.inner.Record, req)
}

func (o observed) Refund(ctx context.Context, req ringfence.Request) (ringfence.Decision, error) {
	return o.one(ctx, "refund", o.inner.Refund, req)
}

func (o observed) Reset(ctx context.Context, req ringfence.Request) (ringfence.Decision, error) {
	return o.one(ctx, "reset", o.inner.Reset, req)
}

func (o observed) Release(ctx context.Context, req ringfence.Request) (ringfence.Decision, error) {
	return o.one(ctx, "release", o.inner.Release, req)
}

func (o observed) Renew(ctx context.Context, req ringfence.Request) (ringfence.Decision, error) {
	return o.one(ctx, "renew", o.inner.Renew, req)
}
