// Package grpclimit limits the calls that a gRPC server takes. Health checks are
// never limited.
package grpclimit

import (
	"cmp"
	"context"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/guard"
	"github.com/ringfence-go/ringfence/internal/guard/alarm"
	"github.com/ringfence-go/ringfence/internal/guard/clientaddr"
	"github.com/ringfence-go/ringfence/internal/request"
)

// A KeyFunc says whose quota a call spends. Calls for which it gives "" share one
// count, under the key "(none)", so that none escapes the limit.
type KeyFunc func(ctx context.Context, method string) string

// A Client says how to find the address that a call is from.
type Client struct {
	// TrustedProxies are the peers whose Header is believed.
	TrustedProxies []netip.Prefix
	// Header is the metadata field where they write the client's address. Empty means x-forwarded-for.
	Header string
	// IPv6Prefix is how many leading bits tell IPv6 clients apart, from 1 to 128.
	// Anything else means 64.
	IPv6Prefix int
}

// Addr keys by the rightmost address that is not a trusted proxy's.
func (c Client) Addr() KeyFunc {
	c.TrustedProxies = slices.Clone(c.TrustedProxies)
	finder := clientaddr.Finder(c)
	return func(ctx context.Context, _ string) string {
		p, ok := peer.FromContext(ctx)
		if !ok {
			return ""
		}
		return finder.Find(p.Addr.String(), metadata.ValueFromIncomingContext(ctx, finder.HeaderName()), alarm.From(ctx))
	}
}

// ClientAddr is [Client.Addr] for proxies that write x-forwarded-for.
func ClientAddr(trustedProxies ...netip.Prefix) KeyFunc {
	return Client{TrustedProxies: trustedProxies}.Addr()
}

// Metadata keys by the first value of a metadata field, and by the /64 if that is an IPv6 address.
func Metadata(name string) KeyFunc {
	return func(ctx context.Context, _ string) string {
		if values := metadata.ValueFromIncomingContext(ctx, name); len(values) > 0 {
			return clientaddr.Finder{}.KeyOfText(values[0])
		}
		return ""
	}
}

// Method keys by the full name of the method.
func Method() KeyFunc { return func(_ context.Context, method string) string { return method } }

// A Check is one rule that calls must pass.
type Check struct {
	Rule string
	// Key says whose quota it is. Nil means one count for all calls.
	Key KeyFunc
}

// Config describes an interceptor.
type Config struct {
	// Checks are charged all or none.
	Checks []Check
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
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		release, err := g.admit(ctx, info.FullMethod)
		if err != nil {
			return nil, err
		}
		defer release()
		return handler(ctx, req)
	}
}

// Stream is Unary for streams. Opening one is a call; its messages are not.
func Stream(l ringfence.Limiter, cfg Config) grpc.StreamServerInterceptor {
	g := newGate(l, cfg)
	return func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		release, err := g.admit(stream.Context(), info.FullMethod)
		if err != nil {
			return err
		}
		defer release()
		return handler(server, stream)
	}
}

func (g *gate) admit(ctx context.Context, method string) (release func(), err error) {
	if strings.HasPrefix(method, "/grpc.health.v1.Health/") {
		return func() {}, nil
	}
	reqs := g.requests(alarm.With(ctx, g.alarms), method)
	ds, err := g.ask(ctx, reqs)
	switch {
	case err == nil && ds.Allowed():
		return guard.KeepSlots(ctx, g.limiter, reqs, ds), nil
	case err == nil:
		return nil, denial(ds)
	case ctx.Err() != nil:
		return nil, status.FromContextError(ctx.Err()).Err()
	}
	g.complaints.Do(func() { g.Logger.Error("cannot limit a call", "error", err) })
	switch {
	case !guard.Unreachable(err):
		return nil, status.Error(codes.Internal, "rate limit: "+err.Error())
	case g.FailOpen:
		return func() {}, nil
	}
	return nil, status.Error(codes.Unavailable, "the rate limiter is unavailable")
}

func denial(ds ringfence.Decisions) error {
	s, err := status.New(codes.ResourceExhausted, "rate limit exceeded").
		WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(request.RetryHint(ds.Tightest()))})
	if cause := guard.DoubtfulDenial(ds); cause != "" && err == nil {
		s, err = s.WithDetails(&errdetails.ErrorInfo{Reason: "DEGRADED", Domain: "ringfence", Metadata: map[string]string{"cause": string(cause)}})
	}
	return cmp.Or(err, s.Err())
}

func (g *gate) requests(ctx context.Context, method string) []ringfence.Request {
	reqs := make([]ringfence.Request, len(g.Checks))
	for i, c := range g.Checks {
		if reqs[i] = (ringfence.Request{Rule: c.Rule, Key: "all"}); c.Key != nil {
			reqs[i].Key = request.FitKey(c.Key(ctx, method))
		}
	}
	return guard.Distinct(reqs)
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
