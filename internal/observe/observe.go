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
