package server

import (
	"errors"
	"net/http"

	"github.com/ringfence-go/ringfence/internal/request"
)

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

func (s *Server) drop(w http.ResponseWriter, r *http.Request) error {
	var body struct {
		Rule string `json:"rule"`
	}
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	if err := s.cfg.Cluster.DropCounts(r.Context(), body.Rule); err != nil {
		return err
	}
	s.cfg.Logger.Info("dropped a rule's counts", "rule", body.Rule)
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
	if !s.cfg.Cluster.Status().Answering {
		return httpError{http.StatusServiceUnavailable, errors.New("not ready; /v1/cluster and the log say why")}
	}
	return writeJSON(w, http.StatusOK, map[string]bool{"ready": true})
}
