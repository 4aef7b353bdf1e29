// Package admin gives an embedded node the status page, the metrics and the HTTP API of limiterd.
package admin

import (
	"context"
	"net/http"
	"path"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ringfence-go/ringfence/internal/httpapi"
	"github.com/ringfence-go/ringfence/node"
	"github.com/ringfence-go/ringfence/promlimit"
)

// Handler checks no token: whoever reaches it can see keys, reset them and change the
// cluster. Mount it behind your own authentication. It does refuse calls from other web
// sites, so authentication by cookie is safe.
//
//	mux.Handle("/limiter/", requireStaff(http.StripPrefix("/limiter", admin.Handler(n))))
func Handler(n *node.Node) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(promlimit.NewCollector(n))
	api := &httpapi.API{
		Limiter: n, Cluster: n, Metrics: promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
		Stopping: context.Background(), ShowsKeys: func(*http.Request) bool { return true },
	}
	routes, origins := api.Routes(), http.NewCrossOriginProtection()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "" && !strings.HasSuffix(r.RequestURI, "/") { // the page's links need the slash
			w.Header().Set("Location", "./"+path.Base(r.RequestURI)+"/")
			w.WriteHeader(http.StatusFound)
			return
		}
		r = r.Clone(r.Context())
		r.URL.Path = "/" + strings.TrimPrefix(r.URL.Path, "/")
		route, err := httpapi.Find(routes, w, r)
		if foreign := origins.Check(r); foreign != nil {
			err = httpapi.Refuse(http.StatusForbidden, foreign)
		} else if err == nil {
			err = route.Handle(w, r)
		}
		if err != nil {
			httpapi.WriteError(w, err)
		}
	})
}
