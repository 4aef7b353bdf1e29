// Package apiconv converts values and errors to and from the public proto.
package apiconv

import (
	"context"
	"errors"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/api/limiterv1"
)

const errorDomain = "ringfence"

// Request converts a request from the wire.
func Request(in *limiterv1.Request) ringfence.Request {
	req := ringfence.Request{Rule: in.GetRule(), Key: in.GetKey(), Cost: in.GetCost()}
	for _, l := range in.GetLimits() {
		req.Limits = append(req.Limits, ringfence.Limit{Count: l.GetCount(), Window: l.GetWindow().AsDuration(), Buckets: int(l.GetBuckets())})
	}
	return req
}

// DecisionProto converts a decision for the wire.
func DecisionProto(d ringfence.Decision) *limiterv1.Decision {
	return &limiterv1.Decision{
		Allowed: d.Allowed, Limit: d.Limit, Window: durationpb.New(d.Window), Remaining: d.Remaining,
		RetryAfter: durationpb.New(d.RetryAfter), ResetAfter: durationpb.New(d.ResetAfter),
		Degraded: d.Degraded, WouldDeny: d.WouldDeny,
	}
}

// A Kind is how one sort of error is told across the network.
type Kind struct {
	Err    error
	Reason string
	Code   codes.Code
}

// kinds lists the more particular errors first.
func kinds() []Kind {
	return []Kind{
		{ringfence.ErrCostTooHigh, "COST_TOO_HIGH", codes.InvalidArgument},
		{ringfence.ErrInvalidRequest, "INVALID_REQUEST", codes.InvalidArgument},
		{ringfence.ErrUnknownRule, "UNKNOWN_RULE", codes.NotFound},
		{ringfence.ErrClosed, "CLOSED", codes.Unavailable},
		{context.Canceled, "CANCELLED", codes.Canceled},
		{context.DeadlineExceeded, "DEADLINE_EXCEEDED", codes.DeadlineExceeded},
	}
}

// KindOf classifies an error.
func KindOf(err error) Kind {
	for _, k := range kinds() {
		if errors.Is(err, k.Err) {
			return k
		}
	}
	return Kind{Reason: "INTERNAL", Code: codes.Internal}
}

// Status converts an error for the wire.
func Status(err error) error {
	kind := KindOf(err)
	s := status.New(kind.Code, err.Error())
	if detailed, err := s.WithDetails(&errdetails.ErrorInfo{Domain: errorDomain, Reason: kind.Reason}); err == nil {
		s = detailed
	}
	return s.Err()
}
