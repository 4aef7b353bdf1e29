package grpclimit_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/grpclimit"
	"github.com/ringfence-go/ringfence/internal/testkit/limitertest"
	"github.com/ringfence-go/ringfence/internal/testkit/nodetest"
	"github.com/ringfence-go/ringfence/node"
)

func TestOptions(t *testing.T) {
	intercept := grpclimit.Unary(nodetest.Start(t, node.Config{}), grpclimit.Config{
		Checks: []grpclimit.Check{{
			Rule:   "login",
			Limits: func(context.Context, grpclimit.Call) []ringfence.Limit { return limitertest.Limits("2/h") },
			Cost:   func(_ context.Context, c grpclimit.Call) int64 { return c.Request.(*wrapperspb.Int64Value).GetValue() },
			Settle: grpclimit.CountOnly(codes.Unauthenticated),
		}},
		Skip: func(_ context.Context, c grpclimit.Call) bool { return c.Method == "/skipped" },
		Refused: func(_ context.Context, _ grpclimit.Call, why grpclimit.Refusal) error {
			if why.Err == nil && why.Decisions.Tightest().Limit == 2 {
				return status.Error(codes.PermissionDenied, "locked")
			}
			return nil
		},
	})
	call := func(method string, cost int64, outcome codes.Code) codes.Code {
		_, err := intercept(t.Context(), wrapperspb.Int64(cost), &grpc.UnaryServerInfo{FullMethod: method}, func(context.Context, any) (any, error) {
			return nil, status.Error(outcome, "")
		})
		return status.Code(err)
	}
	for _, outcome := range []codes.Code{codes.OK, codes.OK, codes.OK, codes.Unauthenticated, codes.Unauthenticated} {
		assert.Equal(t, outcome, call("/m", 1, outcome))
	}
	assert.Equal(t, codes.PermissionDenied, call("/m", 1, codes.OK))
	assert.Equal(t, codes.InvalidArgument, call("/m", 3, codes.OK))
	assert.Equal(t, codes.OK, call("/m", ringfence.Free, codes.OK))
	assert.Equal(t, codes.OK, call("/skipped", 1, codes.OK))
}
