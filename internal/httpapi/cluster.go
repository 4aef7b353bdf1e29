package httpapi

import (
	"errors"
	"net/http"

	"github.com/ringfence-go/ringfence/internal/request"
)

func (a *API) cluster(w http.ResponseWriter, _ *http.Request) error {
	return WriteJSON(w, http.StatusOK, a.Cluster.Status())
}

func (a *API) forget(w http.ResponseWriter, r *http.Request) error {
	var body struct {
		Node string `json:"node,omitempty"`
		Lost bool   `json:"lost,omitempty"`
	}
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	forget := a.Cluster.AcceptLosses
	if body.Lost == (body.Node != "") {
		return request.Invalid(`give either "node" or "lost": true`)
	} else if !body.Lost {
		forget = func() error { return a.Cluster.Forget(body.Node) }
	}
	if err := forget(); err != nil {
		return err
	}
	return WriteJSON(w, http.StatusOK, body)
}

func (a *API) drop(w http.ResponseWriter, r *http.Request) error {
	var body struct {
		Rule string `json:"rule"`
	}
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	if err := a.Cluster.DropCounts(r.Context(), body.Rule); err != nil {
		return err
	}
	return WriteJSON(w, http.StatusOK, body)
}

func (a *API) healthz(w http.ResponseWriter, _ *http.Request) error {
	if a.Cluster.Status().Stalled {
		return Refuse(http.StatusServiceUnavailable, errors.New("this node can no longer decide calls; restart it"))
	}
	return WriteJSON(w, http.StatusOK, map[string]bool{"alive": true})
}

// readyz needs no token, so it leaves the reason to /v1/cluster and the log.
func (a *API) readyz(w http.ResponseWriter, _ *http.Request) error {
	if !a.Cluster.Status().Answering {
		return Refuse(http.StatusServiceUnavailable, errors.New("not ready; /v1/cluster and the log say why"))
	}
	return WriteJSON(w, http.StatusOK, map[string]bool{"ready": true})
}
