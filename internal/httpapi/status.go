package httpapi

import (
	"embed"
	"net/http"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/engine"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/node"
)

//go:embed page
var page embed.FS

// pageFile holds no data, so it needs no token. The page asks for one if it must.
func pageFile(name string) Route {
	return Route{http.MethodGet, request.Anyone, func(w http.ResponseWriter, r *http.Request) error {
		w.Header().Set("Content-Security-Policy", "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; form-action 'none'; frame-ancestors 'none'")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		http.ServeFileFS(w, r, page, "page/"+name)
		return nil
	}}
}

// Overview is the answer of /v1/stats.
type Overview struct {
	// Nodes has the report of the node that was asked, then those of the others.
	Nodes []node.Report `json:"nodes"`
	// MostDenied is null unless the caller may administer the cluster.
	MostDenied []ringfence.DeniedKey `json:"most_denied"`
	// Memory sums up the nodes' MemoryByRule, the largest first.
	Memory []node.RuleMemory `json:"memory_by_rule"`
	// Problems say why answers are degraded, each with its remedy.
	Problems []string `json:"problems"`
	// Warnings are about rules that are stale, or differ between nodes.
	Warnings []string `json:"warnings"`
}

func (a *API) stats(w http.ResponseWriter, r *http.Request) error {
	o := Overview{Nodes: a.Cluster.Reports(r.Context())}
	o.Memory = sumMemory(o.Nodes)
	o.Problems, o.Warnings = problemsOf(o.Nodes, o.Memory), warningsOf(o.Nodes)
	var denied []ringfence.DeniedKey
	for i := range o.Nodes {
		denied, o.Nodes[i].Stats.MostDenied = append(denied, o.Nodes[i].Stats.MostDenied...), nil
	}
	if a.ShowsKeys(r) {
		o.MostDenied = engine.SumDenied(denied)
	}
	return WriteJSON(w, http.StatusOK, o)
}

func (a *API) metrics(w http.ResponseWriter, r *http.Request) error {
	a.Metrics.ServeHTTP(w, r)
	return nil
}
