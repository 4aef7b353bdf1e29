package server

import (
	"context"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/api/limiterv1"
	"github.com/ringfence-go/ringfence/internal/apiconv"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/window"
)

// inspect makes a call that gives no decision, and puts its result in an answer.
func inspect(ctx context.Context, l ringfence.Limiter, op window.Op, in *limiterv1.Request) (*limiterv1.Answer, error) {
	req, err := withoutWait(in)
	if err != nil {
		return &limiterv1.Answer{}, err
	} else if op == window.Usage {
		u, err := request.AdminOf(l).Usage(ctx, req)
		return &limiterv1.Answer{Usage: apiconv.UsageProto(u)}, err
	}
	all, err := request.AdminOf(l).Exceptions(ctx, req)
	return &limiterv1.Answer{Exceptions: apiconv.ExceptionsProto(all)}, err
}

func (s limiterService) Usage(ctx context.Context, in *limiterv1.Request) (*limiterv1.KeyUsage, error) {
	answer, err := inspect(ctx, s.cfg.Limiter, window.Usage, in)
	if err != nil {
		return nil, apiconv.Status(err)
	}
	return answer.GetUsage(), nil
}

func (s limiterService) Exceptions(ctx context.Context, in *limiterv1.Request) (*limiterv1.ExceptionList, error) {
	answer, err := inspect(ctx, s.cfg.Limiter, window.List, in)
	if err != nil {
		return nil, apiconv.Status(err)
	}
	return answer.GetExceptions(), nil
}

func (s limiterService) Override(ctx context.Context, in *limiterv1.Request) (*limiterv1.Decision, error) {
	return s.do(ctx, window.Override, in)
}

func (s limiterService) Block(ctx context.Context, in *limiterv1.Request) (*limiterv1.Decision, error) {
	return s.do(ctx, window.Block, in)
}
