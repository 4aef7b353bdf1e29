package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"

	"github.com/ringfence-go/ringfence/window"
)

// A handler writes its answer, or returns the error that is to be the answer.
type handler func(http.ResponseWriter, *http.Request) error

type route struct {
	method string
	needs  level
	handle handler
}

func (s *Server) routes() map[string]route {
	return map[string]route{
		"/v1/allow":        {http.MethodPost, deciding, s.allow},
		"/v1/allow-all":    {http.MethodPost, deciding, s.allowAll},
		"/v1/allow-each":   {http.MethodPost, deciding, s.allowEach},
		"/v1/peek":         s.operation(window.Peek),
		"/v1/settle":       s.operation(window.Settle),
		"/v1/pause":        s.operation(window.Pause),
		"/v1/record":       s.operation(window.Record),
		"/v1/refund":       s.operation(window.Refund),
		"/v1/reset":        s.operation(window.Reset),
		"/v1/release":      s.operation(window.Release),
		"/v1/renew":        s.operation(window.Renew),
		"/v1/forward-auth": {gatewayMethods, deciding, s.forwardAuth(http.StatusTooManyRequests)},
		"/v1/auth-request": {gatewayMethods, deciding, s.forwardAuth(http.StatusForbidden)},
		"/json":            {http.MethodPost, deciding, s.envoyJSON},
		"/v1/cluster":      {http.MethodGet, trusted, s.cluster},
		"/v1/forget":       {http.MethodPost, admin, s.forget},
		"/v1/drop":         {http.MethodPost, admin, s.drop},
		"/v1/stats":        {http.MethodGet, trusted, s.stats},
		"/v1/lookup":       {http.MethodPost, admin, s.lookUp},
		"/metrics":         {http.MethodGet, trusted, s.metrics},
		"/":                pageFile("status.html"),
		"/status.css":      pageFile("status.css"),
		"/status.js":       pageFile("status.js"),
		"/healthz":         {http.MethodGet, anyone, s.healthz},
		"/readyz":          {http.MethodGet, anyone, s.readyz},
		"/healthcheck":     {http.MethodGet, anyone, s.readyz}, // as Envoy's own service has it
	}
}

type connectionKey struct{}

func (s *Server) newHTTP() *http.Server {
	routes, g, origins := s.routes(), s.httpGate, http.NewCrossOriginProtection()
	serve := func(w http.ResponseWriter, r *http.Request) error {
		rt, found := routes[r.URL.Path]
		authorization := r.Header.Get("Authorization")
		switch {
		case s.cfg.TLS != nil && r.Context().Value(connectionKey{}).(*connection).inTheClear() && !slices.Contains([]string{"/healthz", "/readyz", "/healthcheck"}, r.URL.Path):
			return httpError{http.StatusBadRequest, errors.New("this port takes HTTPS; only health checks may do without")}
		case !found:
			return httpError{http.StatusNotFound, errors.New("there is no such path")}
		case rt.method == gatewayMethods:
			return s.serveGateway(rt, w, r)
		case r.Method != rt.method && (r.Method != http.MethodHead || rt.method != http.MethodGet):
			w.Header().Set("Allow", rt.method)
			return httpError{http.StatusMethodNotAllowed, fmt.Errorf("%s takes %s", r.URL.Path, rt.method)}
		}
		if err := g.admit(rt.needs, authorization); errors.Is(err, errNotAdmin) {
			return httpError{http.StatusForbidden, err}
		} else if err != nil {
			if rt.needs == deciding {
				s.raiseBadToken(r.URL.Path, err)
			}
			w.Header().Set("WWW-Authenticate", "Bearer")
			return httpError{http.StatusUnauthorized, err}
		}
		if err := cmp.Or(g.admitHost(r.Host, authorization), origins.Check(r)); err != nil && rt.needs != anyone {
			return httpError{http.StatusForbidden, err}
		}
		return rt.handle(w, r)
	}
	return &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if err := serve(w, r); err != nil {
				writeError(w, err)
			}
		}),
		MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: headerTimeout, ReadTimeout: readTimeout,
		WriteTimeout: callTimeout, IdleTimeout: idleTimeout,
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, connectionKey{}, c)
		},
		ConnState: func(c net.Conn, state http.ConnState) { c.(*connection).busy.Store(state == http.StateActive) },
		ErrorLog:  slog.NewLogLogger(s.cfg.Logger.Handler(), slog.LevelDebug),
	}
}
