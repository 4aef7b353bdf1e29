package grpclimit_test

import (
	"context"
	"log/slog"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/api/limiterv1"
	"github.com/ringfence-go/ringfence/client"
	"github.com/ringfence-go/ringfence/grpclimit"
	"github.com/ringfence-go/ringfence/internal/testkit/limitertest"
	"github.com/ringfence-go/ringfence/internal/testkit/nodetest"
	"github.com/ringfence-go/ringfence/node"
)

func Example() {
	n, _ := node.Start(context.Background(), node.Config{
		Rules: []ringfence.Rule{{Name: "vendor", Limits: []ringfence.Limit{{Count: 50, Window: time.Second}}}},
	})
	defer n.Close()
	cfg := grpclimit.Config{Checks: []grpclimit.Check{{Rule: "vendor", Key: grpclimit.Metadata("x-vendor")}}}
	server := grpc.NewServer(grpc.ChainUnaryInterceptor(grpclimit.Unary(n, cfg)), grpc.ChainStreamInterceptor(grpclimit.Stream(n, cfg)))
	defer server.Stop()
	// Output:
}

// The service implements nothing, so UNIMPLEMENTED shows that a call got through.
func TestInterceptors(t *testing.T) {
	n := nodetest.Start(t, node.Config{Clock: limitertest.NewClock(limitertest.Start()), Rules: []ringfence.Rule{
		{Name: "instance", Limits: limitertest.Limits("4/min"), Scope: ringfence.Local}, {Name: "vendor", Limits: limitertest.Limits("2/10s")},
		{Name: "address", Limits: limitertest.Limits("1 in flight")}, {Name: "method", Limits: limitertest.Limits("9/s")},
	}})
	cfg := grpclimit.Config{Checks: []grpclimit.Check{
		{Rule: "instance"}, {Rule: "vendor", Key: grpclimit.Metadata("X-Vendor")}, {Rule: "address", Key: grpclimit.ClientAddr()}, {Rule: "method", Key: grpclimit.Method()},
	}}
	server := grpc.NewServer(grpc.UnaryInterceptor(grpclimit.Unary(n, cfg)), grpc.StreamInterceptor(grpclimit.Stream(n, cfg)))
	limiterv1.RegisterLimiterServer(server, limiterv1.UnimplementedLimiterServer{})
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	defer conn.Close()

	for i, c := range []struct {
		vendor string
		retry  time.Duration
	}{{"a", 0}, {"a", 0}, {"a", 10 * time.Second}, {"a", 10 * time.Second}, {"b", 0}, {"", 0}, {"c", time.Minute}} {
		ctx := metadata.AppendToOutgoingContext(t.Context(), "x-vendor", c.vendor)
		if i%2 == 0 {
			_, err = limiterv1.NewLimiterClient(conn).Allow(ctx, &limiterv1.Request{})
		} else if stream, failure := limiterv1.NewLimiterClient(conn).Stream(ctx); assert.NoError(t, failure) {
			_, err = stream.Recv()
		}
		if s := status.Convert(err); c.retry == 0 {
			assert.Equal(t, codes.Unimplemented, s.Code(), i)
		} else if assert.Equal(t, codes.ResourceExhausted, s.Code(), i) {
			assert.Equal(t, c.retry, s.Details()[0].(*errdetails.RetryInfo).GetRetryDelay().AsDuration())
		}
	}
	_, err = grpc_health_v1.NewHealthClient(conn).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})
	assert.NoError(t, err, "the instance's limit is used up, and it is still healthy")
}

// slow denies after 20 ms, unless a deadline hurries it into a degraded admission.
type slow struct {
	ringfence.Limiter
	err error
}

func (s slow) Allow(ctx context.Context, _ ringfence.Request) (ringfence.Decision, error) {
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < 20*time.Millisecond {
		return ringfence.Decision{Allowed: true, Degraded: true}, nil
	}
	select {
	case <-time.After(20 * time.Millisecond):
		return ringfence.Decision{}, s.err
	case <-ctx.Done():
		return ringfence.Decision{}, ctx.Err()
	}
}

func codeFrom(ctx context.Context, l ringfence.Limiter, cfg grpclimit.Config) codes.Code {
	cfg.Checks = []grpclimit.Check{{Rule: "r"}}
	_, err := grpclimit.Unary(l, cfg)(ctx, nil, &grpc.UnaryServerInfo{}, func(context.Context, any) (any, error) { return nil, nil })
	return status.Code(err)
}

func TestShortDeadlineBuysNoDegradedAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for timeout, want := range map[time.Duration]codes.Code{5 * time.Millisecond: codes.DeadlineExceeded, 30 * time.Millisecond: codes.ResourceExhausted} {
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			assert.Equal(t, want, codeFrom(ctx, slow{}, grpclimit.Config{FailOpen: true}))
			cancel()
		}
	})
}

func TestFailOpenIsForAnOutageAndIsLogged(t *testing.T) {
	for err, want := range map[error]codes.Code{ringfence.ErrUnavailable: codes.OK, client.ErrAccess: codes.Internal} {
		var log strings.Builder
		assert.Equal(t, want, codeFrom(t.Context(), slow{err: err}, grpclimit.Config{FailOpen: true, Logger: slog.New(slog.NewTextHandler(&log, nil))}))
		assert.Contains(t, log.String(), err.Error())
	}
}
