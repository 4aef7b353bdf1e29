package server_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/server"
	"github.com/ringfence-go/ringfence/httplimit"
	"github.com/ringfence-go/ringfence/internal/guard/alarm"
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
	cfg.Client.TrustedProxies = append(cfg.Client.TrustedProxies, netip.MustParsePrefix("127.0.0.0/8"))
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
	assert.EqualValues(t, 1, a.alarms.Count(alarm.BadToken))
}

func TestWhoseRequestItIs(t *testing.T) {
	cfg := server.Config{Client: httplimit.Client{TrustedProxies: []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}}, Rules: loadText(t, `
rules:
  - name: site
    limits: 10/h
    match: {path: /site}
    except: [{method: OPTIONS}, {path: "/site/health/{$}"}]
    ipv6_prefix: 56
    overrides: {198.51.100.0/24: 20/h, 198.51.100.0/25: 30/h, 198.51.100.9: 40/h, "198.*": 50/h, "2001:DB8:5::/48": 60/h}
  - {name: user, limits: 10/h, match: {path: ["/users/{id}/posts", "/u/{id...}"]}, key: {param: id}, overrides: {Ann: 70/h}}
  - {name: anyone, limits: 10/h, match: {path: /anyone}, key: {header: K}, without_key: client_address, overrides: {192.0.2.0/24: 80/h}}
  - {name: members, limits: 10/h, match: {path: /members}, key: {header: K}, without_key: skip}
  - {name: edge, limits: 10/h, match: {path: /edge}, key: {header: CF-Connecting-IP}}`)}
	a := start(t, cfg, false)
	for line := range strings.Lines(strings.TrimSpace(`
		GET /site 198.51.100.200 => 19
		GET /site 198.51.100.1 => 29
		GET /site 64:ff9b::198.51.100.1 => 28
		GET /site 198.51.100.9 => 39
		GET /site 198.51.7.7 => 49
		GET /site 2001:db8:5:100::1 => 59
		GET /site 2001:db8:5:1ff::2 => 58
		GET /site 2001:db8:6::1 => 9
		OPTIONS /site 192.0.2.1 =>
		GET /site/health 192.0.2.1 =>
		GET /site/health/x 192.0.2.1 => 9
		GET /site/x/../health 192.0.2.1 => 8
		GET /site/health%2f..%2fx 192.0.2.1 => 7
		GET /users/Ann/posts/1 192.0.2.1 => 69
		GET //USERS/%41nn;v=1/posts 192.0.2.2 => 68
		GET /u/Ann 192.0.2.2 => 67
		GET /users/a%2Fb/posts 192.0.2.1 => 9
		GET /users/Ann 192.0.2.1 =>
		GET /anyone 192.0.2.1 => 79
		GET /anyone 203.0.113.1 K 192.0.2.1 => 9
		GET /members 192.0.2.1 =>
		GET /members 192.0.2.1 K k => 9
		GET /edge 192.0.2.1 CF-Connecting-IP 2001:db8::1 => 9
		GET /edge 192.0.2.1 CF-Connecting-IP 2001:db8::2 => 8
		OPTIONS /edge 192.0.2.1 Access-Control-Request-Method PUT =>
		OPTIONS /edge 192.0.2.1 => 9`)) {
		request, want, _ := strings.Cut(line, "=>")
		words := strings.Fields(request)
		got := a.forward(words[0]+" h "+words[1], append([]string{"X-Forwarded-For"}, words[2:]...)...)
		assert.Equal(t, strings.TrimSpace(want), got.header.Get("X-RateLimit-Remaining"), request)
	}
	assert.Equal(t, []int64{1, 0}, []int64{a.alarms.Count(alarm.NoKey), a.alarms.Count(alarm.NoClientAddress)})
	a.forward("GET h /site", "X-Forwarded-For", "127.0.0.9", "X-Real-IP", "198.51.100.1")
	assert.EqualValues(t, 1, a.alarms.Count(alarm.NoClientAddress))

	for header, value := range map[string]string{"X-Real-IP": "2001:db8:5::1", "forwarded": `for=192.0.2.1, proto=https;For="[2001:db8:5::1]:80", for=127.0.0.9`} {
		cfg.Client.Header = header
		assert.Equal(t, "59", start(t, cfg, false).forward("GET h /site", header, value, "X-Forwarded-For", "192.0.2.1").header.Get("X-RateLimit-Remaining"))
	}
}
