package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"

	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/envoy"
	"github.com/ringfence-go/ringfence/internal/apiconv"
	"github.com/ringfence-go/ringfence/internal/guard/alarm"
	"github.com/ringfence-go/ringfence/internal/httpapi"
	"github.com/ringfence-go/ringfence/internal/request"
)

type envoyService struct{ *Server }

func (s envoyService) ShouldRateLimit(ctx context.Context, req *ratelimitv3.RateLimitRequest) (res *ratelimitv3.RateLimitResponse, err error) {
	if envoy.Refunds(req) {
		if err = s.refusal(ctx, request.Trusted); err != nil {
			s.raiseBadToken("negative hits", err)
		}
	}
	if err == nil {
		res, err = s.decideForEnvoy(ctx, req)
	}
	if err != nil {
		return nil, apiconv.Status(err)
	}
	return res, nil
}

func (s *Server) envoyJSON(w http.ResponseWriter, r *http.Request) error {
	body, err := httpapi.ReadBody(w, r)
	if err != nil {
		return err
	}
	req := &ratelimitv3.RateLimitRequest{}
	if err := protojson.Unmarshal(body, req); err != nil {
		return request.Invalid(err.Error())
	}
	if err := s.httpGate.admit(request.Trusted, r.Header.Get("Authorization")); err != nil && envoy.Refunds(req) {
		s.raiseBadToken("negative hits", err)
		return httpapi.Refuse(http.StatusUnauthorized, err)
	}
	res, err := s.decideForEnvoy(r.Context(), req)
	if err != nil {
		return httpapi.Refuse(http.StatusBadRequest, err) // whoever's fault it is, as in the service that this replaces
	}
	if body, err = protojson.Marshal(res); err != nil {
		return err
	}
	status := http.StatusOK
	if res.GetOverallCode() == ratelimitv3.RateLimitResponse_OVER_LIMIT {
		status = http.StatusTooManyRequests
	}
	return httpapi.WriteJSON(w, status, json.RawMessage(body))
}

// decideForEnvoy raises an alarm for whatever Envoy would silently let pass.
func (s *Server) decideForEnvoy(ctx context.Context, req *ratelimitv3.RateLimitRequest) (*ratelimitv3.RateLimitResponse, error) {
	loaded := s.cfg.Rules().Envoy
	if !loaded.Has(req.GetDomain()) {
		s.cfg.Alarms.Raise(alarm.UnknownDomain, "Envoy asked about an unknown domain, so nothing is limited there; is its file among --rules?",
			slog.String("domain", fmt.Sprintf("%.100s", req.GetDomain())))
	}
	res, err := s.cfg.Envoy.Decide(ctx, s.cfg.Limiter, loaded, req)
	if errors.Is(err, ringfence.ErrInvalidRequest) {
		s.raiseBadRequest(err)
	}
	return res, err
}
