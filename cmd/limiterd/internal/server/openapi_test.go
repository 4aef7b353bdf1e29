package server_test

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers/legacy"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/server"
	"github.com/ringfence-go/ringfence/internal/httpapi"
)

// forbidOthers makes a field that the description lacks an error.
func forbidOthers(s *openapi3.Schema) {
	if len(s.Properties) > 0 {
		s.AdditionalProperties.Has = new(false)
	}
	for _, property := range s.Properties {
		forbidOthers(property.Value)
	}
	if s.Items != nil {
		forbidOthers(s.Items.Value)
	}
}

func TestOpenAPIDescribesRealCalls(t *testing.T) {
	a := start(t, server.Config{Metrics: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "up 1") })}, false)
	doc, err := openapi3.NewLoader().LoadFromData([]byte(a.send("/openapi.json", "").body))
	require.NoError(t, err)
	for _, s := range doc.Components.Schemas {
		forbidOthers(s.Value)
	}
	router, err := legacy.NewRouter(doc) // which validates it
	require.NoError(t, err)
	called := map[string]bool{}
	check := func(path, body string, status int, headers ...string) (fields struct{ Receipt, Lease string }) {
		req := httptest.NewRequest(map[bool]string{true: http.MethodGet, false: http.MethodPost}[body == ""], path, strings.NewReader(body))
		for pair := range slices.Chunk(append(headers, "Content-Type", "application/json"), 2) {
			req.Header.Set(pair[0], pair[1])
		}
		route, _, err := router.FindRoute(req)
		require.NoError(t, err, path)
		input := &openapi3filter.RequestValidationInput{Request: req, Route: route, Options: &openapi3filter.Options{AuthenticationFunc: openapi3filter.NoopAuthenticationFunc}}
		invalid, got := openapi3filter.ValidateRequest(t.Context(), input), a.send(path, body, headers...)
		assert.Equal(t, status, got.status, "%s: %s", path, got.body)
		assert.Equal(t, status == 400, invalid != nil, "%s %s: %v", path, body, invalid)
		assert.NoError(t, openapi3filter.ValidateResponse(t.Context(), &openapi3filter.ResponseValidationInput{
			RequestValidationInput: input, Status: got.status, Header: got.header, Body: io.NopCloser(strings.NewReader(got.body)),
		}), path)
		called[path], _ = true, json.Unmarshal([]byte(got.body), &fields)
		return fields
	}
	with := func(fields string) string { return `{"rule": "r", "key": "k", ` + fields + `}` }
	const slot = `"limits": [{"name": "jobs", "in_flight": 1, "lease": "5s"}, {"count": 9, "per": "month", "from_day": 17}]`
	check("/v1/settle", with(`"cost": 3, "receipt": "`+check("/v1/allow", with(`"reserve": true, "wait_ms": 5`), 200).Receipt+`"`), 200)
	check("/v1/allow", call, 429)
	lease := check("/v1/renew", with(slot+`, "lease": "`+check("/v1/allow", with(slot), 200).Lease+`"`), 200).Lease
	check("/v1/release", with(slot+`, "lease": "`+lease+`"`), 200)
	check("/v1/allow-all", `{"requests": [`+call+`]}`, 429)
	check("/v1/allow-each", `{"requests": [`+with(`"shadow": true`)+`, {"rule": "none", "key": "k"}]}`, 200)
	for _, name := range []string{"pause", "block", "override"} {
		check("/v1/"+name, with(`"for_ms": 1000, "limits": ["5/s"]`), 200)
		check("/v1/"+name, with(`"for_ms": -1`), 400)
	}
	check("/v1/exceptions", `{"key_prefix": "k"}`, 200)
	check("/v1/key", `{"key": "k"}`, 200)
	for _, name := range []string{"peek", "record", "usage", "refund", "lookup", "reset"} {
		check("/v1/"+name, call, 200)
	}
	check("/v1/allow", with(`"limits": [{"count": 9, "per": "month", "from_day": 0}]`), 400)
	check("/v1/allow", `{"rule": "none", "key": "k"}`, 404)
	check("/v1/forget", `{"lost": true}`, 200)
	for _, path := range []string{"/v1/cluster", "/v1/stats", "/metrics", "/healthz", "/readyz", "/healthcheck", "/openapi.json"} {
		check(path, "", 200)
	}
	check("/v1/drop", `{"rule": "r"}`, 200)
	for _, path := range []string{"/v1/forward-auth", "/v1/auth-request"} {
		check(path, "", 200, "X-Forwarded-Method", "GET", "X-Forwarded-Uri", "/")
		check(path, "", 400)
	}
	check("/json", `[]`, 400)

	assert.ElementsMatch(t, doc.Paths.Keys(), slices.Collect(maps.Keys(called)))
	for path := range new(httpapi.API).Routes() {
		assert.True(t, called[path] || path == "/" || strings.HasSuffix(path, ".js") || strings.HasSuffix(path, ".css"), "%s is not described", path)
	}
}
