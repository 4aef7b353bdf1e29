package server

import (
	"embed"
	"net/http"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/engine"
	"github.com/ringfence-go/ringfence/node"
)

//go:embed page
var page embed.FS

// pageFile holds no data, so it needs no token. The page asks for one if it must.
func pageFile(name string) route {
	return route{http.MethodGet, anyone, func(w http.ResponseWriter, r *http.Request) error {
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
}

func (s *Server) stats(w http.ResponseWriter, r *http.Request) error {
	o := Overview{Nodes: s.cfg.Cluster.Reports(r.Context())}
	o.Memory = sumMemory(o.Nodes)
	o.Problems = problemsOf(o.Nodes, o.Memory)
	var denied []ringfence.DeniedKey
	for i := range o.Nodes {
		denied, o.Nodes[i].Stats.MostDenied = append(denied, o.Nodes[i].Stats.MostDenied...), nil
	}
	if s.httpGate.admit(admin, r.Header.Get("Authorization")) == nil {
		o.MostDenied = engine.SumDenied(denied)
	}
	return writeJSON(w, http.StatusOK, o)
}

func (s *Server) lookUp(w http.ResponseWriter, r *http.Request) error {
	var body requestJSON
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	d, err := s.cfg.Limiter.Peek(r.Context(), body.request())
	if err != nil {
		return err
	}
	answer := struct {
		decisionJSON
		Owner  string `json:"owner"`
		Backup string `json:"backup"`
	}{decisionJSON: asJSON(d)}
	answer.Owner, answer.Backup = s.cfg.Cluster.Holders(body.Rule, body.Key)
	for _, rule := range s.cfg.Rules().Rules {
		if rule.Name == body.Rule && rule.Scope == ringfence.Local {
			answer.Owner, answer.Backup = s.cfg.Cluster.Status().Name, ""
		}
	}
	return writeJSON(w, http.StatusOK, answer)
}

func (s *Server) metrics(w http.ResponseWriter, r *http.Request) error {
	s.cfg.Metrics.ServeHTTP(w, r)
	return nil
}
