// Package grpclimit limits the calls that a gRPC server takes. Health checks are
// never limited.
package grpclimit

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/protoadapt"

	"golang.org/x/time/rate"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/guard"
	"github.com/ringfence-go/ringfence/internal/guard/alarm"
	"github.com/ringfence-go/ringfence/internal/request"
)

// A Check is one rule that calls must pass.
type Check struct {
	Rule string
	// Key says whose quota it is. Nil means one count for all calls.
	Key KeyFunc
	// Cost weighs a call. Nil or zero means 1, and ringfence.Free means nothing.
	Cost func(context.Context, Call) int64
	// Limits gives a call other limits than the rule's. Nil or none means the rule's.
	Limits func(context.Context, Call) []ringfence.Limit
	// Settle gives the true cost once the handler has returned, from its error. Until then the
	// call holds its Cost, so parallel calls cannot get past the limit. See [CountOnly].
	Settle func(ctx context.Context, call Call, err error) int64
}

// A Call is what a check looks at.
type Call struct {
	Method string
	// Request is nil for a stream.
	Request proto.Message
}

// CountOnly is a Settle under which a call costs 1 if it ends with one of the codes, or
// is cancelled, and otherwise nothing.
func CountOnly(counted ...codes.Code) func(context.Context, Call, error) int64 {
	counted = slices.Clone(counted)
	return func(ctx context.Context, _ Call, err error) int64 {
		if slices.Contains(counted, status.Code(err)) || err != nil && ctx.Err() != nil {
			return 1
		}
		return 0
	}
}

// A Refusal says why a call is not served.
type Refusal struct {
	// Status is what the client gets by default.
	Status *status.Status
	// Requests are what the checks asked for. A denial has a Decision for each, and anything else has Err.
	Requests  []ringfence.Request
	Decisions ringfence.Decisions
	Err       error
}

// Config describes an interceptor.
type Config struct {
	// Checks are charged all or none.
	Checks []Check
	// Skip picks calls that pass unchecked and uncounted.
	Skip func(context.Context, Call) bool
	// Refused gives the error for every call that is not served. If it or its result is nil, that is the Refusal's Status.
	Refused func(context.Context, Call, Refusal) error
	// MaxWait queues a call for up to this long before it is denied.
	MaxWait time.Duration
	// FailOpen serves calls when the limiter is closed or, for a remote client,
	// out of reach. Otherwise they get UNAVAILABLE. A wrong rule or token is always INTERNAL.
	FailOpen bool
	// Logger is told of errors, sparingly. Nil means slog.Default().
	Logger *slog.Logger
}

type gate struct {
	Config
	limiter    ringfence.Limiter
	alarms     *alarm.Board
	complaints rate.Sometimes
}

func newGate(l ringfence.Limiter, cfg Config) *gate {
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	return &gate{cfg, l, alarm.NewBoard(cfg.Logger), rate.Sometimes{Interval: 10 * time.Second}}
}

// Unary answers RESOURCE_EXHAUSTED, with a RetryInfo, to calls over a limit, and
// with an ErrorInfo of reason DEGRADED if the quota is not known to be spent. It holds a
// slot while the handler runs.
func Unary(l ringfence.Limiter, cfg Config) grpc.UnaryServerInterceptor {
	g := newGate(l, cfg)
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (res any, err error) {
		message, _ := req.(proto.Message)
		err = g.serve(ctx, Call{info.FullMethod, message}, func() error {
			res, err = handler(ctx, req)
			return err
		})
		return res, err
	}
}

// Stream is Unary for streams. Opening one is a call; its messages are not.
func Stream(l ringfence.Limiter, cfg Config) grpc.StreamServerInterceptor {
	g := newGate(l, cfg)
	return func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		return g.serve(stream.Context(), Call{Method: info.FullMethod}, func() error { return handler(server, stream) })
	}
}

func (g *gate) serve(ctx context.Context, call Call, handle func() error) error {
	if strings.HasPrefix(call.Method, "/grpc.health.v1.Health/") || g.Skip != nil && g.Skip(ctx, call) {
		return handle()
	}
	charges := g.charges(alarm.With(ctx, g.alarms), call)
	reqs := guard.Requests(charges)
	ds, err := g.ask(ctx, reqs)
	switch {
	case err == nil && ds.Allowed():
		defer guard.KeepSlots(ctx, g.limiter, reqs, ds)()
		err = handle()
		g.complain("cannot settle a call", guard.Settle(ctx, g.limiter, charges, reqs, ds, err))
		return err
	case err == nil:
		return g.refuse(ctx, call, Refusal{Status: denial(ds), Requests: reqs, Decisions: ds})
	case ctx.Err() != nil:
		return g.refuse(ctx, call, Refusal{Status: status.FromContextError(ctx.Err()), Requests: reqs, Err: err})
	}
	if g.complain("cannot limit a call", err); g.FailOpen && guard.Unreachable(err) {
		return handle()
	}
	return g.refuse(ctx, call, Refusal{Status: statusOf(err), Requests: reqs, Err: err})
}

func (g *gate) complain(what string, err error) {
	if err != nil {
		g.complaints.Do(func() { g.Logger.Error(what, "error", err) })
	}
}

func (g *gate) refuse(ctx context.Context, call Call, why Refusal) error {
	if g.Refused == nil {
		return why.Status.Err()
	}
	return cmp.Or(g.Refused(ctx, call, why), why.Status.Err())
}

func statusOf(err error) *status.Status {
	switch {
	case errors.Is(err, ringfence.ErrCostTooHigh):
		return status.New(codes.InvalidArgument, "the call costs more than its rate limit could ever admit")
	case guard.Unreachable(err):
		return status.New(codes.Unavailable, "the rate limiter is unavailable")
	}
	return status.New(codes.Internal, "rate limit: "+err.Error())
}

func denial(ds ringfence.Decisions) *status.Status {
	details := []protoadapt.MessageV1{&errdetails.RetryInfo{RetryDelay: durationpb.New(request.RetryHint(ds.Tightest()))}}
	if cause := guard.DoubtfulDenial(ds); cause != "" {
		details = append(details, &errdetails.ErrorInfo{Reason: "DEGRADED", Domain: "ringfence", Metadata: map[string]string{"cause": string(cause)}})
	}
	s := status.New(codes.ResourceExhausted, "rate limit exceeded")
	detailed, _ := s.WithDetails(details...) // which are known to encode
	return cmp.Or(detailed, s)
}

func (g *gate) charges(ctx context.Context, call Call) []guard.Charge[error] {
	charges := make([]guard.Charge[error], len(g.Checks))
	for i, c := range g.Checks {
		charge := &charges[i]
		if charge.Rule, charge.Key = c.Rule, "all"; c.Key != nil {
			charge.Key = request.FitKey(c.Key(ctx, call.Method))
		}
		if c.Cost != nil {
			charge.Cost = c.Cost(ctx, call)
		}
		if c.Limits != nil {
			charge.Limits = c.Limits(ctx, call)
		}
		if c.Settle != nil {
			charge.TrueCost = func(err error) int64 { return c.Settle(ctx, call, err) }
		}
	}
	return charges
}

// ask gives a near deadline an exact answer or none. A degraded one would let clients
// choose to be admitted over the limit.
func (g *gate) ask(ctx context.Context, reqs []ringfence.Request) (ringfence.Decisions, error) {
	deadline, limited := ctx.Deadline()
	if !limited || time.Until(deadline) >= request.LeastPatience {
		return request.AllowWithin(ctx, g.limiter, g.MaxWait, reqs...)
	}
	unhurried, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	return request.AllowWithin(unhurried, g.limiter, min(g.MaxWait, time.Until(deadline)), reqs...)
}
