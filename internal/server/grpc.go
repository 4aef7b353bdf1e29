package server

import (
	"context"
	"errors"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/api/limiterv1"
	"github.com/ringfence-go/ringfence/internal/apiconv"
)

const healthEvery = 50 * time.Millisecond

func (s *Server) newGRPC() *grpc.Server {
	options := []grpc.ServerOption{
		grpc.InTapHandle(newGate(s.cfg.Access, s.cfg.GRPC.Addr()).tap),
		grpc.MaxRecvMsgSize(maxBodyBytes), grpc.MaxHeaderListSize(maxHeaderBytes), grpc.MaxConcurrentStreams(maxStreams),
		grpc.ConnectionTimeout(headerTimeout), grpc.WaitForHandlers(true),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: idleTimeout, Time: 30 * time.Second, Timeout: readTimeout}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
	}
	if s.cfg.TLS != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(s.cfg.TLS)))
	}
	server := grpc.NewServer(options...)
	limiterv1.RegisterLimiterServer(server, limiterService{limiter: s.cfg.Limiter})
	checks := health.NewServer()
	s.reportHealth(checks)
	s.running.Go(func() {
		ticker := time.NewTicker(healthEvery)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				s.reportHealth(checks)
			case <-s.stopping.Done():
				checks.Shutdown()
				return
			}
		}
	})
	grpc_health_v1.RegisterHealthServer(server, checks)
	reflection.Register(server)
	return server
}

func (s *Server) reportHealth(checks *health.Server) {
	state := grpc_health_v1.HealthCheckResponse_NOT_SERVING
	if s.cfg.Cluster.Status().Ready {
		state = grpc_health_v1.HealthCheckResponse_SERVING
	}
	checks.SetServingStatus("", state)
	checks.SetServingStatus(limiterv1.Limiter_ServiceDesc.ServiceName, state)
}

// methodLevel takes a method that it does not know for an administrator's.
func methodLevel(method string) level {
	switch {
	case strings.HasPrefix(method, "/grpc.health."):
		return anyone
	case strings.HasPrefix(method, "/grpc.reflection."), method == limiterv1.Limiter_Allow_FullMethodName:
		return deciding
	}
	return admin
}

// tap refuses a call before its body is read, and bounds how long a client may
// take over one.
func (g gate) tap(ctx context.Context, info *tap.Info) (context.Context, error) {
	switch err := g.admit(methodLevel(info.FullMethodName), strings.Join(info.Header.Get("authorization"), "")); {
	case errors.Is(err, errNotAdmin):
		return nil, status.Error(codes.PermissionDenied, err.Error())
	case err != nil:
		return nil, status.Error(codes.Unauthenticated, err.Error())
	case info.FullMethodName == grpc_health_v1.Health_Watch_FullMethodName:
		return ctx, nil
	}
	bounded, cancel := context.WithTimeout(ctx, callTimeout)
	_ = cancel // the end of the call cancels ctx, and bounded with it
	return bounded, nil
}

type limiterService struct {
	limiterv1.UnimplementedLimiterServer
	limiter ringfence.Limiter
}

func (s limiterService) Allow(ctx context.Context, in *limiterv1.Request) (*limiterv1.Decision, error) {
	d, err := s.limiter.Allow(ctx, apiconv.Request(in))
	if err != nil {
		return nil, apiconv.Status(err)
	}
	return apiconv.DecisionProto(d), nil
}
