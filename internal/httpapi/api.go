// Package httpapi has the calls of the HTTP API and the status page, for limiterd and for
// embedded nodes alike. It says what access each needs, and leaves the check to its server.
package httpapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/ringfence-go/ringfence/api"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/node"
	"github.com/ringfence-go/ringfence/window"
)

// How long a client may take over a request, and may ask to wait. docs/api.md states the same.
const (
	ReadTimeout = 10 * time.Second
	MaxWait     = time.Minute
)

// A Cluster is what an operator can see and do.
type Cluster interface {
	Status() node.Status
	Reports(context.Context) []node.Report
	Rules() ringfence.RuleSet
	Holders(rule, key string) (owner, backup string)
	Forget(name string) error
	AcceptLosses() error
	DropCounts(ctx context.Context, rule string) error
}

// An API is what the calls work on.
type API struct {
	Limiter ringfence.Limiter
	Cluster Cluster
	Metrics http.Handler
	// Stopping ends the calls that wait.
	Stopping context.Context
	// ShowsKeys reports whether a caller is an administrator.
	ShowsKeys func(*http.Request) bool
}

// A Handler writes its answer, or returns the error that is to be the answer.
type Handler func(http.ResponseWriter, *http.Request) error

// A Route is one path.
type Route struct {
	Method string
	Needs  request.Level
	Handle Handler
}

// Routes are by path.
func (a *API) Routes() map[string]Route {
	routes := map[string]Route{
		"/v1/allow":      {http.MethodPost, request.Deciding, a.allow},
		"/v1/allow-all":  {http.MethodPost, request.Deciding, a.allowAll},
		"/v1/allow-each": {http.MethodPost, request.Deciding, a.allowEach},
		"/v1/usage":      {http.MethodPost, request.LevelOf(window.Usage), a.usage},
		"/v1/exceptions": {http.MethodPost, request.LevelOf(window.List), a.exceptions},
		"/v1/lookup":     {http.MethodPost, request.Admin, a.lookUp},
		"/v1/key":        {http.MethodPost, request.Admin, a.acrossRules},
		"/v1/cluster":    {http.MethodGet, request.Trusted, a.cluster},
		"/v1/forget":     {http.MethodPost, request.Admin, a.forget},
		"/v1/drop":       {http.MethodPost, request.Admin, a.drop},
		"/v1/stats":      {http.MethodGet, request.Trusted, a.stats},
		"/metrics":       {http.MethodGet, request.Trusted, a.metrics},
		"/openapi.json":  {http.MethodGet, request.Anyone, describe},
		"/healthz":       {http.MethodGet, request.Anyone, a.healthz},
		"/readyz":        {http.MethodGet, request.Anyone, a.readyz},
		"/":              pageFile("status.html"),
	}
	for _, op := range []window.Op{window.Peek, window.Settle, window.Pause, window.Record, window.Refund, window.Reset, window.Release, window.Renew, window.Block, window.Override} {
		routes["/v1/"+op.String()] = a.operation(op)
	}
	for _, name := range []string{"status.css", "status.js", "elements.js", "keys.js"} {
		routes["/"+name] = pageFile(name)
	}
	return routes
}

func describe(w http.ResponseWriter, _ *http.Request) error {
	return WriteJSON(w, http.StatusOK, json.RawMessage(api.OpenAPI))
}

// AnyMethod is the Method of a Route that takes all.
const AnyMethod = "*"

// Find returns the route of a request, or why it has none.
func Find(routes map[string]Route, w http.ResponseWriter, r *http.Request) (Route, error) {
	rt, found := routes[r.URL.Path]
	if !found {
		return rt, Refuse(http.StatusNotFound, errors.New("there is no such path"))
	} else if r.Method != rt.Method && rt.Method != AnyMethod && (r.Method != http.MethodHead || rt.Method != http.MethodGet) {
		w.Header().Set("Allow", rt.Method)
		return rt, Refuse(http.StatusMethodNotAllowed, fmt.Errorf("%s takes %s", r.URL.Path, rt.Method))
	}
	return rt, nil
}
