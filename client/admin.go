package client

import (
	"context"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/api/limiterv1"
	"github.com/ringfence-go/ringfence/internal/apiconv"
)

func (b *backend) inspect(ctx context.Context, op limiterv1.Call_Op, req ringfence.Request) (*limiterv1.Answer, error) {
	c, err := b.start(ctx, op, false, nil, req)
	if err != nil {
		return nil, err
	}
	b.await(ctx, c)
	return c.answer, c.err
}

func (b *backend) Usage(ctx context.Context, req ringfence.Request) (ringfence.Usage, error) {
	answer, err := b.inspect(ctx, limiterv1.Call_OP_USAGE, req)
	if err != nil {
		return ringfence.Usage{}, err
	}
	return apiconv.Usage(answer.GetUsage())
}

func (b *backend) Exceptions(ctx context.Context, req ringfence.Request) (ringfence.Exceptions, error) {
	answer, err := b.inspect(ctx, limiterv1.Call_OP_EXCEPTIONS, ringfence.Request{Rule: req.Rule, Key: req.Key})
	if err != nil {
		return ringfence.Exceptions{}, err
	}
	return apiconv.Exceptions(answer.GetExceptions())
}
