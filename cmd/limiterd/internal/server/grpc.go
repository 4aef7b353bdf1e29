package server

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/ringfence-go/ringfence/api/limiterv1"
	"github.com/ringfence-go/ringfence/internal/apiconv"
	"github.com/ringfence-go/ringfence/internal/httpapi"
	"github.com/ringfence-go/ringfence/internal/request"
)

// streamWorkers serve unary calls on stacks that have grown already. Further calls get a new goroutine.
const streamWorkers = 128

func (s *Server) newGRPC() *grpc.Server {
	options := []grpc.ServerOption{
		grpc.InTapHandle(s.tap), grpc.ForceServerCodecV2(apiconv.NewCodec()),
		grpc.NumStreamWorkers(streamWorkers),
		grpc.MaxRecvMsgSize(maxBodyBytes), grpc.MaxHeaderListSize(maxHeaderBytes), grpc.MaxConcurrentStreams(maxStreams),
		grpc.ConnectionTimeout(headerTimeout), grpc.WaitForHandlers(true),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: idleTimeout, Time: 30 * time.Second, Timeout: httpapi.ReadTimeout}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
	}
	if s.cfg.TLS != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(s.cfg.TLS)))
	}
	server := grpc.NewServer(options...)
	limiterv1.RegisterLimiterServer(server, limiterService{Server: s})
	ratelimitv3.RegisterRateLimitServiceServer(server, envoyService{s})
	grpc_health_v1.RegisterHealthServer(server, s.startHealth())
	reflection.Register(server)
	return server
}

// methodLevel takes a method of the limiter that it does not know for an administrator's.
func methodLevel(method string) request.Level {
	name, isOurs := strings.CutPrefix(method, "/"+limiterv1.Limiter_ServiceDesc.ServiceName+"/")
	for _, op := range apiconv.Ops() {
		if isOurs && strings.EqualFold(name, op.String()) {
			return request.LevelOf(op)
		}
	}
	switch {
	case strings.HasPrefix(method, "/grpc.health."):
		return request.Anyone
	case isOurs && !slices.Contains([]string{"AllowAll", "AllowEach", "Stream"}, name):
		return request.Admin
	}
	return request.Deciding // Envoy's, reflection, or a service that is not there
}

// tap refuses a call before its body is read, and bounds how long a client may
// take over one.
func (s *Server) tap(ctx context.Context, info *tap.Info) (context.Context, error) {
	needs := methodLevel(info.FullMethodName)
	err := s.grpcGate.admit(needs, strings.Join(info.Header.Get("authorization"), ""))
	if err != nil && needs == request.Deciding {
		s.raiseBadToken(info.FullMethodName, err)
	}
	switch {
	case errors.Is(err, errNotAdmin):
		return nil, status.Error(codes.PermissionDenied, err.Error())
	case err != nil:
		return nil, status.Error(codes.Unauthenticated, err.Error())
	case info.FullMethodName == grpc_health_v1.Health_Watch_FullMethodName, info.FullMethodName == limiterv1.Limiter_Stream_FullMethodName:
		return ctx, nil
	}
	bounded, cancel := context.WithTimeout(ctx, callTimeout)
	_ = cancel // the end of the call cancels ctx, and bounded with it
	return bounded, nil
}

// refusal is for a call whose needs show only in its body.
func (s *Server) refusal(ctx context.Context, needs request.Level) error {
	if err := s.grpcGate.admit(needs, strings.Join(metadata.ValueFromIncomingContext(ctx, "authorization"), "")); err != nil {
		return fmt.Errorf("%w: %w", request.ErrAccess, err)
	}
	return nil
}
