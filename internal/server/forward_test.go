package server_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ringfence-go/ringfence/internal/server"
)

const gatewayRules = `
rules:
  - {name: login, limits: 1000/min, match: {host: [Example.com, "*.example.org"], method: post, path: /a}}
  - {name: read, limits: 1000/min, match: {method: GET, path: /api/*}, key: {header: Authorization}}
  - {name: address, limits: 5/min, match: {path: /limited}}
  - {name: not-for-gateways, limits: 1/min}
`

func (a api) forward(request string, headers ...string) answer {
	words := strings.Fields(request)
	return a.send("/v1/forward-auth", "", append(headers, "X-Forwarded-Method", words[0], "X-Forwarded-Host", words[1], "X-Forwarded-Uri", words[2])...)
}

func TestForwardAuthMatching(t *testing.T) {
	a := start(t, server.Config{Rules: loadText(t, gatewayRules)}, false)
	rule := func(request string) string {
		got := a.forward(request, "Origin", "https://elsewhere.example", "Sec-Fetch-Site", "cross-site")
		assert.Equal(t, 200, got.status, request)
		name, _, _ := strings.Cut(got.header.Get("RateLimit"), ";")
		return strings.Trim(name, `"`)
	}
	for _, uri := range []string{
		"/a", "/a/", "/a/b", "//a", "/b/../a", "/./a?x=/../b", "/%61", "/b/%2e%2e/a", "/A", "/a;v=1", `/b\..\a`, "/%61/%zz", "/../a", "/b/..;/a",
		"/a/x%2f..%2f..%2fb", "http://example.com/a", "/a#x",
	} {
		assert.Equal(t, "login", rule("POST example.com "+uri), uri)
	}
	for request, want := range map[string]string{
		"post EXAMPLE.com.:443 /a": "login", "POST x.example.org /a": "login", "HEAD any /api": "read",
		"GET example.com /a": "", "POST example.org /a": "", "POST example.com /ab": "", "POST example.com /b?/a": "",
	} {
		assert.Equal(t, want, rule(request), request)
	}
	assert.Equal(t, 400, a.send("/v1/forward-auth", "").status)
	assert.Equal(t, 400, a.send("/v1/forward-auth", "", "X-Forwarded-Method", "POST", "X-Forwarded-Uri", "/a").status, "a rule has a host")
}

func TestForwardAuthKeys(t *testing.T) {
	passes := func(a api, forwardedFor string) (n int) {
		for i := range 20 {
			got := a.forward("GET h /limited", "X-Forwarded-For", fmt.Sprintf(forwardedFor, i))
			if got.status == 200 {
				n++
			} else {
				assert.Equal(t, []string{"429", "60"}, []string{fmt.Sprint(got.status), got.header.Get("Retry-After")})
			}
		}
		return n
	}
	cfg := server.Config{Rules: loadText(t, gatewayRules)}
	assert.Equal(t, 5, passes(start(t, cfg, false), "192.0.2.%d"))
	cfg.Proxies = append(cfg.Proxies, netip.MustParsePrefix("127.0.0.0/8"))
	a := start(t, cfg, false)
	assert.Equal(t, 20, passes(a, "192.0.2.%d"))
	assert.Equal(t, 5, passes(a, "192.0.2.%d, 198.51.100.1, 127.0.0.9"))

	for _, c := range [][2]string{{"Bearer a", "999"}, {"Bearer a", "998"}, {"Bearer b", "999"}, {"", "999"}, {"", "998"}} {
		assert.Equal(t, c[1], a.forward("GET h /api", "Authorization", c[0]).header.Get("X-RateLimit-Remaining"))
	}

	cfg.Access.Tokens = []string{"token"}
	a = start(t, cfg, true)
	assert.Equal(t, 401, a.forward("GET h /api", "Authorization", "Bearer token").status)
	assert.Equal(t, 200, a.forward("GET h /api", "X-Ringfence-Token", "token").status)
}
