package server

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"slices"

	"github.com/ringfence-go/ringfence/internal/httpapi"
	"github.com/ringfence-go/ringfence/internal/request"
)

// routes adds what only limiterd has.
func (s *Server) routes() map[string]httpapi.Route {
	routes := s.api.Routes()
	routes["/v1/forward-auth"] = httpapi.Route{Method: httpapi.AnyMethod, Needs: request.Deciding, Handle: s.forwardAuth(http.StatusTooManyRequests)}
	routes["/v1/auth-request"] = httpapi.Route{Method: httpapi.AnyMethod, Needs: request.Deciding, Handle: s.forwardAuth(http.StatusForbidden)}
	// These two are as Envoy's own service has them.
	routes["/json"] = httpapi.Route{Method: http.MethodPost, Needs: request.Deciding, Handle: s.envoyJSON}
	routes["/healthcheck"] = routes["/readyz"]
	return routes
}

type connectionKey struct{}

func (s *Server) newHTTP() *http.Server {
	routes, g, origins := s.routes(), s.httpGate, http.NewCrossOriginProtection()
	serve := func(w http.ResponseWriter, r *http.Request) error {
		rt, notFound := httpapi.Find(routes, w, r)
		authorization := r.Header.Get("Authorization")
		switch {
		case s.cfg.TLS != nil && r.Context().Value(connectionKey{}).(*connection).inTheClear() && !slices.Contains([]string{"/healthz", "/readyz", "/healthcheck"}, r.URL.Path):
			return httpapi.Refuse(http.StatusBadRequest, errors.New("this port takes HTTPS; only health checks may do without"))
		case notFound != nil:
			return notFound
		case rt.Method == httpapi.AnyMethod:
			return s.serveGateway(rt, w, r)
		}
		if err := g.admit(rt.Needs, authorization); errors.Is(err, errNotAdmin) {
			return httpapi.Refuse(http.StatusForbidden, err)
		} else if err != nil {
			if rt.Needs == request.Deciding {
				s.raiseBadToken(r.URL.Path, err)
			}
			w.Header().Set("WWW-Authenticate", "Bearer")
			return httpapi.Refuse(http.StatusUnauthorized, err)
		}
		if err := cmp.Or(g.admitHost(r.Host, authorization), origins.Check(r)); err != nil && rt.Needs != request.Anyone {
			return httpapi.Refuse(http.StatusForbidden, err)
		}
		return rt.Handle(w, r)
	}
	return &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if err := serve(w, r); err != nil {
				httpapi.WriteError(w, err)
			}
		}),
		MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: headerTimeout, ReadTimeout: httpapi.ReadTimeout,
		WriteTimeout: callTimeout, IdleTimeout: idleTimeout,
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, connectionKey{}, c)
		},
		ConnState: func(c net.Conn, state http.ConnState) { c.(*connection).busy.Store(state == http.StateActive) },
		ErrorLog:  slog.NewLogLogger(s.cfg.Logger.Handler(), slog.LevelDebug),
	}
}
