package server

import (
	"context"
	"time"

	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/api/limiterv1"
	"github.com/ringfence-go/ringfence/internal/apiconv"
)

const healthEvery = 50 * time.Millisecond

// A healthService follows the node's readiness until the server stops.
type healthService struct {
	*health.Server
	stopping context.Context
}

func (s *Server) startHealth() healthService {
	h := healthService{health.NewServer(), s.stopping}
	h.report(s.cfg.Cluster.Status().Answering)
	s.running.Go(func() {
		ticker := time.NewTicker(healthEvery)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				h.report(s.cfg.Cluster.Status().Answering)
			case <-s.stopping.Done():
				h.Shutdown()
				return
			}
		}
	})
	return h
}

func (h healthService) report(ready bool) {
	state := grpc_health_v1.HealthCheckResponse_NOT_SERVING
	if ready {
		state = grpc_health_v1.HealthCheckResponse_SERVING
	}
	// "ratelimit" is what probes of Envoy's own service ask for.
	for _, service := range []string{"", limiterv1.Limiter_ServiceDesc.ServiceName, ratelimitv3.RateLimitService_ServiceDesc.ServiceName, "ratelimit"} {
		h.SetServingStatus(service, state)
	}
}

type watchStream struct {
	grpc_health_v1.Health_WatchServer
	ctx context.Context
}

func (w watchStream) Context() context.Context { return w.ctx }

// Watch ends when the server stops, or it would hold up the handover.
func (h healthService) Watch(req *grpc_health_v1.HealthCheckRequest, stream grpc_health_v1.Health_WatchServer) error {
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	defer context.AfterFunc(h.stopping, cancel)()
	if err := h.Server.Watch(req, watchStream{stream, ctx}); h.stopping.Err() == nil {
		return err
	}
	_ = stream.Send(&grpc_health_v1.HealthCheckResponse{Status: grpc_health_v1.HealthCheckResponse_NOT_SERVING})
	return apiconv.Status(ringfence.ErrClosed)
}
