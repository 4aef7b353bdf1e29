package server

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/ringfence-go/ringfence/internal/apiconv"
	"github.com/ringfence-go/ringfence/internal/calls"
	"github.com/ringfence-go/ringfence/internal/clientaddr"
	"github.com/ringfence-go/ringfence/internal/envoy"
	"github.com/ringfence-go/ringfence/internal/gateway"
	"github.com/ringfence-go/ringfence/internal/headers"
)

// gatewayMethods marks the routes that take any method, with a client's headers.
const gatewayMethods = "*"

// serveGateway cannot go by Authorization or Origin, which are the client's. A web
// page is kept out by the X-Forwarded headers, which it cannot send across origins.
// No refusal here is a 403, which nginx would report to the client as a denial.
func (s *Server) serveGateway(rt route, w http.ResponseWriter, r *http.Request) error {
	authorization := "Bearer " + r.Header.Get("X-Ringfence-Token")
	if err := s.httpGate.admit(rt.needs, authorization); err != nil {
		return httpError{http.StatusUnauthorized, errors.New("the gateway must send a valid token in X-Ringfence-Token")}
	}
	if err := s.httpGate.admitHost(r.Host, authorization); err != nil {
		return httpError{http.StatusMisdirectedRequest, err}
	}
	return rt.handle(w, r)
}

func (s *Server) forwardAuth(deniedStatus int) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		reqs, err := gateway.Requests(s.cfg.Rules().Routes, s.cfg.Proxies, r)
		if err != nil {
			return calls.Invalid(err.Error())
		} else if len(reqs) == 0 {
			return nil
		}
		if r.Header.Get("X-Forwarded-For") != "" && !s.cfg.Proxies.Trust(clientaddr.Parse(r.RemoteAddr)) {
			s.complaints.Do(func() {
				s.cfg.Logger.Warn("a gateway is not in --trusted-proxies, so all its clients count as one address")
			})
		}
		ds, err := calls.AllowWithin(r.Context(), s.cfg.Limiter, 0, reqs...)
		if err != nil {
			return err
		}
		if headers.Set(w.Header(), reqs, ds); !ds.Allowed() {
			http.Error(w, http.StatusText(http.StatusTooManyRequests), deniedStatus)
		}
		return nil
	}
}

type envoyService struct{ *Server }

func (s envoyService) ShouldRateLimit(ctx context.Context, req *ratelimitv3.RateLimitRequest) (res *ratelimitv3.RateLimitResponse, err error) {
	if envoy.Refunds(req) {
		err = s.refusal(ctx, trusted)
	}
	if err == nil {
		res, err = s.cfg.Envoy.Decide(ctx, s.cfg.Limiter, s.cfg.Rules().Envoy, req)
	}
	if err != nil {
		return nil, apiconv.Status(err)
	}
	return res, nil
}

func (s *Server) envoyJSON(w http.ResponseWriter, r *http.Request) error {
	body, err := readBody(w, r)
	if err != nil {
		return err
	}
	req := &ratelimitv3.RateLimitRequest{}
	if err := protojson.Unmarshal(body, req); err != nil {
		return calls.Invalid(err.Error())
	}
	if err := s.httpGate.admit(trusted, r.Header.Get("Authorization")); err != nil && envoy.Refunds(req) {
		return httpError{http.StatusUnauthorized, err}
	}
	res, err := s.cfg.Envoy.Decide(r.Context(), s.cfg.Limiter, s.cfg.Rules().Envoy, req)
	if err != nil {
		return httpError{http.StatusBadRequest, err} // whoever's fault it is, as in the service that this replaces
	}
	if body, err = protojson.Marshal(res); err != nil {
		return err
	}
	status := http.StatusOK
	if res.GetOverallCode() == ratelimitv3.RateLimitResponse_OVER_LIMIT {
		status = http.StatusTooManyRequests
	}
	return writeJSON(w, status, json.RawMessage(body))
}
