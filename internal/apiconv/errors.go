package apiconv

import (
	"context"
	"errors"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/api/limiterv1"
	"github.com/ringfence-go/ringfence/internal/request"
)

const errorDomain = "ringfence"

// A Kind is how one sort of error is told across the network.
type Kind struct {
	Reason string
	Code   codes.Code
	// matches holds what such an error matches, the most particular first.
	matches []error
}

func kinds() []Kind {
	return []Kind{
		{"COST_TOO_HIGH", codes.InvalidArgument, []error{ringfence.ErrCostTooHigh, ringfence.ErrInvalidRequest}},
		{"INVALID_REQUEST", codes.InvalidArgument, []error{ringfence.ErrInvalidRequest}},
		{"UNKNOWN_RULE", codes.NotFound, []error{ringfence.ErrUnknownRule}},
		{"CLOSED", codes.Unavailable, []error{ringfence.ErrClosed}},
		{"UNAVAILABLE", codes.Unavailable, []error{ringfence.ErrUnavailable}},
		{"DENIED_ACCESS", codes.PermissionDenied, []error{request.ErrAccess}},
		{"CANCELLED", codes.Canceled, []error{context.Canceled}},
		{"DEADLINE_EXCEEDED", codes.DeadlineExceeded, []error{context.DeadlineExceeded}},
	}
}

// KindOf classifies an error.
func KindOf(err error) Kind {
	for _, k := range kinds() {
		if errors.Is(err, k.matches[0]) {
			return k
		}
	}
	return Kind{Reason: "INTERNAL", Code: codes.Internal}
}

// Status converts an error into that of a gRPC call.
func Status(err error) error {
	kind := KindOf(err)
	s := status.New(kind.Code, err.Error())
	if detailed, err := s.WithDetails(&errdetails.ErrorInfo{Domain: errorDomain, Reason: kind.Reason}); err == nil {
		s = detailed
	}
	return s.Err()
}

// ErrorProto converts the error of one call among several, which may be nil.
func ErrorProto(err error) *limiterv1.Error {
	if err == nil {
		return nil
	}
	return &limiterv1.Error{Reason: KindOf(err).Reason, Message: strings.ToValidUTF8(err.Error(), "?")}
}

type remoteError struct {
	message string
	matches []error
}

func (e remoteError) Error() string   { return e.message }
func (e remoteError) Unwrap() []error { return e.matches }

// Error undoes ErrorProto.
func Error(in *limiterv1.Error) error {
	if in == nil {
		return nil
	}
	for _, k := range kinds() {
		if k.Reason == in.GetReason() {
			return remoteError{in.GetMessage(), k.matches}
		}
	}
	return remoteError{message: in.GetMessage()}
}
