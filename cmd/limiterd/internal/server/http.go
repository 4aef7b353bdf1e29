package server

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/http"

	"github.com/ringfence-go/ringfence/internal/request"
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

func (s *Server) newHTTP() *http.Server {
	routes, g, origins := s.routes(), s.httpGate, http.NewCrossOriginProtection()
	serve := func(w http.ResponseWriter, r *http.Request) error {
		rt, found := routes[r.URL.Path]
		authorization := r.Header.Get("Authorization")
		switch {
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
		ErrorLog: slog.NewLogLogger(s.cfg.Logger.Handler(), slog.LevelDebug),
	}
}

func (s *Server) cluster(w http.ResponseWriter, _ *http.Request) error {
	return writeJSON(w, http.StatusOK, s.cfg.Cluster.Status())
}

func (s *Server) forget(w http.ResponseWriter, r *http.Request) error {
	var body struct {
		Node string `json:"node,omitempty"`
		Lost bool   `json:"lost,omitempty"`
	}
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	forget := s.cfg.Cluster.AcceptLosses
	if body.Lost == (body.Node != "") {
		return request.Invalid(`give either "node" or "lost": true`)
	} else if !body.Lost {
		forget = func() error { return s.cfg.Cluster.Forget(body.Node) }
	}
	if err := forget(); err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, body)
}

func (s *Server) healthz(w http.ResponseWriter, _ *http.Request) error {
	if s.cfg.Cluster.Status().Stalled {
		return httpError{http.StatusServiceUnavailable, errors.New("this node can no longer decide calls; restart it")}
	}
	return writeJSON(w, http.StatusOK, map[string]bool{"alive": true})
}

// readyz needs no token, so it leaves the reason to /v1/cluster and the log.
func (s *Server) readyz(w http.ResponseWriter, _ *http.Request) error {
	if !s.cfg.Cluster.Status().Ready {
		return httpError{http.StatusServiceUnavailable, errors.New("not ready; /v1/cluster and the log say why")}
	}
	return writeJSON(w, http.StatusOK, map[string]bool{"ready": true})
}
