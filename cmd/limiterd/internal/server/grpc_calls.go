package server

import (
	"context"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/api/limiterv1"
	"github.com/ringfence-go/ringfence/internal/apiconv"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/window"
)

type limiterService struct {
	limiterv1.UnimplementedLimiterServer
	*Server
}

// withoutWait converts a request for a call that would ignore its wait.
func withoutWait(in *limiterv1.Request) (ringfence.Request, error) {
	if in.GetWait().AsDuration() != 0 {
		return ringfence.Request{}, request.Invalid("a request can wait only in the Allow call")
	}
	return apiconv.Request(in)
}

func batchOf(in []*limiterv1.Request) (reqs []ringfence.Request, err error) {
	if err = request.CheckBatch(len(in)); err == nil {
		reqs = make([]ringfence.Request, len(in))
	}
	for i := 0; err == nil && i < len(in); i++ {
		reqs[i], err = withoutWait(in[i])
	}
	return reqs, err
}

func (s limiterService) Allow(ctx context.Context, in *limiterv1.Request) (*limiterv1.Decision, error) {
	var ds ringfence.Decisions
	req, err := apiconv.Request(in)
	if err == nil {
		ds, err = s.api.AllowWithin(ctx, in.GetWait().AsDuration(), req)
	}
	if err != nil {
		return nil, apiconv.Status(err)
	}
	return apiconv.SetDecisions(nil, ds...)[0], nil
}

func (s limiterService) AllowAll(ctx context.Context, in *limiterv1.Requests) (*limiterv1.Decisions, error) {
	var ds ringfence.Decisions
	reqs, err := batchOf(in.GetRequests())
	if err == nil {
		ds, err = s.api.AllowWithin(ctx, in.GetWait().AsDuration(), reqs...)
	}
	if err != nil {
		return nil, apiconv.Status(err)
	}
	return &limiterv1.Decisions{Allowed: ds.Allowed(), Decisions: apiconv.SetDecisions(nil, ds...)}, nil
}

func (s limiterService) AllowEach(ctx context.Context, in *limiterv1.Requests) (*limiterv1.Outcomes, error) {
	var outcomes []ringfence.Outcome
	reqs, err := batchOf(in.GetRequests())
	if in.GetWait().AsDuration() != 0 {
		err = request.Invalid("a batch of independent requests cannot wait")
	} else if err == nil {
		outcomes, err = s.cfg.Limiter.AllowEach(ctx, reqs...)
	}
	if err != nil {
		return nil, apiconv.Status(err)
	}
	out := &limiterv1.Outcomes{}
	for _, o := range outcomes {
		out.Outcomes = append(out.Outcomes, &limiterv1.Outcome{Decision: apiconv.SetDecisions(nil, o.Decision)[0], Error: apiconv.ErrorProto(o.Err)})
	}
	return out, nil
}

func (s limiterService) do(ctx context.Context, op window.Op, in *limiterv1.Request) (*limiterv1.Decision, error) {
	var d ringfence.Decision
	req, err := withoutWait(in)
	if err == nil {
		d, err = request.Do(ctx, s.cfg.Limiter, op, req)
	}
	if err != nil {
		return nil, apiconv.Status(err)
	}
	return apiconv.SetDecisions(nil, d)[0], nil
}

func (s limiterService) Peek(ctx context.Context, in *limiterv1.Request) (*limiterv1.Decision, error) {
	return s.do(ctx, window.Peek, in)
}

func (s limiterService) Record(ctx context.Context, in *limiterv1.Request) (*limiterv1.Decision, error) {
	return s.do(ctx, window.Record, in)
}

func (s limiterService) Refund(ctx context.Context, in *limiterv1.Request) (*limiterv1.Decision, error) {
	return s.do(ctx, window.Refund, in)
}

func (s limiterService) Reset(ctx context.Context, in *limiterv1.Request) (*limiterv1.Decision, error) {
	return s.do(ctx, window.Reset, in)
}

func (s limiterService) Release(ctx context.Context, in *limiterv1.Request) (*limiterv1.Decision, error) {
	return s.do(ctx, window.Release, in)
}

func (s limiterService) Renew(ctx context.Context, in *limiterv1.Request) (*limiterv1.Decision, error) {
	return s.do(ctx, window.Renew, in)
}

func (s limiterService) Settle(ctx context.Context, in *limiterv1.Request) (*limiterv1.Decision, error) {
	return s.do(ctx, window.Settle, in)
}

func (s limiterService) Pause(ctx context.Context, in *limiterv1.Request) (*limiterv1.Decision, error) {
	return s.do(ctx, window.Pause, in)
}
