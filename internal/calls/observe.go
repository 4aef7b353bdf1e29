package calls

import (
	"context"

	"github.com/ringfence-go/ringfence"
)

// An Observer runs one call of a Limiter, named like "allow" or "wait_all", by
// calling next exactly once. The decision is the tightest, if there are several.
type Observer func(ctx context.Context, name string, reqs []ringfence.Request, next func(context.Context) (ringfence.Decision, error))

// Observe passes every call through an observer.
func Observe(l ringfence.Limiter, observer Observer) ringfence.Limiter { return observed{l, observer} }

type observed struct {
	inner   ringfence.Limiter
	observe Observer
}

type single = func(context.Context, ringfence.Request) (ringfence.Decision, error)

func (o observed) one(ctx context.Context, name string, call single, req ringfence.Request) (d ringfence.Decision, err error) {
	o.observe(ctx, name, []ringfence.Request{req}, func(ctx context.Context) (ringfence.Decision, error) {
		d, err = call(ctx, req)
		return d, err
	})
	return d, err
}

type joint = func(context.Context, ...ringfence.Request) (ringfence.Decisions, error)

func (o observed) all(ctx context.Context, name string, call joint, reqs []ringfence.Request) (ds ringfence.Decisions, err error) {
	o.observe(ctx, name, reqs, func(ctx context.Context) (ringfence.Decision, error) {
		ds, err = call(ctx, reqs...)
		return ds.Tightest(), err
	})
	return ds, err
}

func (o observed) AllowEach(ctx context.Context, reqs ...ringfence.Request) (outcomes []ringfence.Outcome, err error) {
	o.observe(ctx, "allow_each", reqs, func(ctx context.Context) (ringfence.Decision, error) {
		outcomes, err = o.inner.AllowEach(ctx, reqs...)
		ds := make(ringfence.Decisions, len(outcomes))
		for i := range outcomes {
			ds[i] = outcomes[i].Decision
		}
		return ds.Tightest(), err
	})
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
