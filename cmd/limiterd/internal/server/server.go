// Package server serves a Limiter over HTTP, gRPC and the Redis protocol.
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/config"
	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/envoy"
	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/resp"
	"github.com/ringfence-go/ringfence/httplimit"
	"github.com/ringfence-go/ringfence/internal/apiconv"
	"github.com/ringfence-go/ringfence/internal/guard/alarm"
	"github.com/ringfence-go/ringfence/internal/httpapi"
	"github.com/ringfence-go/ringfence/internal/request"
)

// What a client may send and how slowly. docs/api.md states the same.
const (
	maxBodyBytes   = apiconv.MaxRequestBytes
	maxHeaderBytes = 64 << 10
	maxConnections = 10_000 // per listener
	maxStreams     = 1024   // per gRPC connection
	headerTimeout  = 5 * time.Second
	callTimeout    = httpapi.MaxWait + 15*time.Second
	idleTimeout    = 2 * time.Minute
)

// A Cluster is what an operator can see and do.
type Cluster = httpapi.Cluster

// Config is what to serve, and to whom.
type Config struct {
	Limiter    ringfence.Limiter
	Cluster    Cluster
	HTTP, GRPC net.Listener
	// RESP may be nil.
	RESP    net.Listener
	Access  Access
	Metrics http.Handler
	// Rules gives the rules that are in force now.
	Rules func() *config.Config
	Envoy envoy.Options
	// Client says how to find a client's address behind the gateways.
	Client httplimit.Client
	Alarms *alarm.Board
	// TLS, if set, is for all listeners.
	TLS    *tls.Config
	Logger *slog.Logger
}

// A Server owns its listeners.
type Server struct {
	cfg                Config
	api                *httpapi.API
	http               *http.Server
	grpc               *grpc.Server
	failed             chan error
	httpGate, grpcGate gate
	checks             atomic.Pointer[gatewayChecks]
	running            sync.WaitGroup
	// stopping ends the streams that would otherwise outlast a shutdown.
	stopping context.Context
	stop     context.CancelFunc
	// forced ends when calls in flight have had their time.
	forced context.Context
	force  context.CancelFunc
}

// Start serves in the background until Shutdown.
func Start(cfg Config) *Server {
	s := &Server{cfg: cfg, failed: make(chan error, 3)}
	s.forced, s.force = context.WithCancel(context.Background())
	s.stopping, s.stop = context.WithCancel(context.Background())
	s.httpGate, s.grpcGate = newGate(cfg.Access, cfg.HTTP.Addr()), newGate(cfg.Access, cfg.GRPC.Addr())
	s.api = &httpapi.API{
		Limiter: cfg.Limiter, Cluster: cfg.Cluster, Metrics: cfg.Metrics, Stopping: s.stopping,
		ShowsKeys: func(r *http.Request) bool {
			return s.httpGate.admit(request.Admin, r.Header.Get("Authorization")) == nil
		},
	}
	s.http, s.grpc = s.newHTTP(), s.newGRPC()
	s.running.Go(func() {
		if err := s.http.Serve(newListener(cfg.HTTP, maxConnections, cfg.TLS)); !errors.Is(err, http.ErrServerClosed) {
			s.failed <- err
		}
	})
	s.running.Go(func() {
		if err := s.grpc.Serve(newListener(cfg.GRPC, maxConnections, nil)); err != nil {
			s.failed <- err
		}
	})
	if cfg.RESP != nil {
		s.running.Go(s.serveRESP)
	}
	return s
}

func (s *Server) serveRESP() {
	g, l := newGate(s.cfg.Access, s.cfg.RESP.Addr()), net.Listener(newListener(s.cfg.RESP, maxConnections, nil))
	if s.cfg.TLS != nil {
		l = tls.NewListener(l, s.cfg.TLS)
	}
	server := resp.Server{
		Limiter: s.cfg.Limiter, OnRefusal: s.raiseBadToken,
		Admit: func(needs request.Level, token string) error { return g.admit(needs, "Bearer "+token) },
	}
	if err := server.Serve(s.stopping, s.forced, l); err != nil {
		s.failed <- err
	}
}

func (s *Server) raiseBadToken(call string, err error) {
	s.cfg.Alarms.Raise(alarm.BadToken, "a call was refused for its token; a gateway that fails open now limits nothing",
		slog.String("call", fmt.Sprintf("%.100s", call)), slog.String("error", err.Error()))
}

func (s *Server) raiseBadRequest(err error) {
	s.cfg.Alarms.Raise(alarm.BadRequest, "a gateway's call was refused; one that fails open now limits nothing", slog.String("error", err.Error()))
}

// Failed gives an error if a listener stops by itself.
func (s *Server) Failed() <-chan error { return s.failed }

// Shutdown takes no more calls, and gives those in flight until ctx ends.
func (s *Server) Shutdown(ctx context.Context) {
	s.stop()
	defer s.force()
	defer context.AfterFunc(ctx, s.force)()
	defer context.AfterFunc(ctx, s.grpc.Stop)()
	s.running.Go(s.grpc.GracefulStop)
	if s.http.Shutdown(ctx) != nil {
		_ = s.http.Close()
	}
	s.running.Wait()
}
