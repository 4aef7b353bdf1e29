package admin_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/admin"
	"github.com/ringfence-go/ringfence/internal/testkit/limitertest"
	"github.com/ringfence-go/ringfence/internal/testkit/nodetest"
	"github.com/ringfence-go/ringfence/node"
)

func ExampleHandler() {
	n, _ := node.Start(context.Background(), node.Config{Rules: []ringfence.Rule{{Name: "vendor", Limits: []ringfence.Limit{{Count: 50, Window: time.Second}}}}})
	defer n.Close()
	mux := http.NewServeMux()
	mux.Handle("/limiter/", http.StripPrefix("/limiter", admin.Handler(n))) // behind your own authentication

	w := httptest.NewRecorder()
	mux.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/limiter/v1/block", strings.NewReader(`{"rule": "vendor", "key": "acme", "for_ms": 60000}`)))
	d, _ := n.Allow(context.Background(), ringfence.Request{Rule: "vendor", Key: "acme"})
	fmt.Println(w.Code, d.Allowed, d.Blocked)
	// Output: 200 false true
}

func TestHandler(t *testing.T) {
	rules := []ringfence.Rule{{Name: "r", Limits: limitertest.Limits("5/min")}}
	nodes := nodetest.Cluster(t, 2, node.Config{Rules: rules})
	send := func(prefix, method, path, body, site string) *httptest.ResponseRecorder {
		w, r := httptest.NewRecorder(), httptest.NewRequest(method, path, strings.NewReader(body))
		r.Header.Set("Sec-Fetch-Site", site)
		http.StripPrefix(prefix, admin.Handler(nodes[0])).ServeHTTP(w, r)
		return w
	}
	get := func(path string) string { return send("/a", http.MethodGet, "/a"+path, "", "none").Body.String() }
	assert.Contains(t, get("/"), "<title>Ringfence")
	assert.Contains(t, send("/a/", http.MethodGet, "/a/", "", "none").Body.String(), "<title>Ringfence")
	assert.Equal(t, "./a/", send("/a", http.MethodGet, "/a", "", "none").Header().Get("Location"))
	assert.Contains(t, get("/metrics"), "ringfence_members 2")

	const block = `{"rule": "r", "key": "k", "for_ms": 60000}`
	assert.Equal(t, 403, send("", http.MethodPost, "/v1/block", block, "cross-site").Code)
	assert.JSONEq(t, `{"exceptions": [], "more": false}`, send("", http.MethodPost, "/v1/exceptions", "{}", "same-origin").Body.String())

	assert.Contains(t, get("/v1/stats"), `"warnings":null`)
	nodes[1].MarkRulesStale()
	assert.Contains(t, get("/v1/stats"), "The rules are stale on "+nodes[1].Addr())
	rules[0].BlockFor = time.Hour
	require.NoError(t, nodes[1].SetRules(rules))
	assert.Regexp(t, `"warnings":\["The rules on [0-9.:]+ differ`, get("/v1/stats"))
}
