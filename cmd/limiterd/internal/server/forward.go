package server

import (
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/config"
	"github.com/ringfence-go/ringfence/httplimit"
	"github.com/ringfence-go/ringfence/internal/guard"
	"github.com/ringfence-go/ringfence/internal/guard/alarm"
	"github.com/ringfence-go/ringfence/internal/httpapi"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/rules"
)

// serveGateway cannot go by Authorization or Origin, which are the client's. A web
// page is kept out by the X-Forwarded headers, which it cannot send across origins.
// No refusal here is a 403, which nginx would report to the client as a denial.
func (s *Server) serveGateway(rt httpapi.Route, w http.ResponseWriter, r *http.Request) error {
	authorization := "Bearer " + r.Header.Get("X-Ringfence-Token")
	if err := s.httpGate.admit(rt.Needs, authorization); err != nil {
		s.raiseBadToken(r.URL.Path, err)
		return httpapi.Refuse(http.StatusUnauthorized, errors.New("the gateway must send a valid token in X-Ringfence-Token"))
	}
	if err := s.httpGate.admitHost(r.Host, authorization); err != nil {
		s.raiseBadRequest(err)
		return httpapi.Refuse(http.StatusMisdirectedRequest, err)
	}
	return rt.Handle(w, r)
}

// gatewayChecks are the routes of one load of the rules, ready to apply.
type gatewayChecks struct {
	of        *config.Config
	checks    []httplimit.Check
	needsHost bool
}

func (s *Server) currentChecks() (_ *gatewayChecks, err error) {
	loaded := s.cfg.Rules()
	if g := s.checks.Load(); g != nil && g.of == loaded {
		return g, nil
	}
	g := &gatewayChecks{of: loaded, checks: make([]httplimit.Check, len(loaded.Routes))}
	g.needsHost = slices.ContainsFunc(loaded.Routes, func(r rules.Route) bool { return len(r.Hosts) > 0 })
	for i, route := range loaded.Routes {
		if g.checks[i], err = route.Check(s.cfg.Client); err != nil {
			return nil, err
		}
	}
	s.checks.Store(g)
	return g, nil
}

// described returns the client's request that a gateway asks about. Without the
// description, every rule could be dodged. A client of HTTP/1.0 may name no host.
func (s *Server) described(r *http.Request, needsHost bool) (*http.Request, error) {
	client := r.WithContext(alarm.With(r.Context(), s.cfg.Alarms))
	client.Method, client.URL = strings.ToUpper(r.Header.Get("X-Forwarded-Method")), &url.URL{}
	client.Host, client.RequestURI = r.Header.Get("X-Forwarded-Host"), r.Header.Get("X-Forwarded-Uri")
	if client.Method == "" || client.RequestURI == "" || needsHost && r.Header.Values("X-Forwarded-Host") == nil {
		return nil, request.Invalid("the gateway must send X-Forwarded-Method, X-Forwarded-Host and X-Forwarded-Uri")
	}
	return client, nil
}

func (s *Server) forwardAuth(deniedStatus int) httpapi.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		g, err := s.currentChecks()
		if err != nil {
			return err
		}
		client, err := s.described(r, g.needsHost)
		if err != nil {
			s.raiseBadRequest(err)
			return err
		}
		reqs := httplimit.Requests(g.checks, client)
		if len(reqs) == 0 {
			return nil
		}
		ds, err := request.AllowWithin(r.Context(), s.cfg.Limiter, 0, reqs...)
		if err != nil {
			return err
		}
		if guard.SetHeaders(w.Header(), reqs, ds); !ds.Allowed() {
			http.Error(w, http.StatusText(http.StatusTooManyRequests), deniedStatus)
		}
		return nil
	}
}
