//go:build services

package integration

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence/internal/testkit/fleet"
)

func shipped(t *testing.T, name string) string {
	file, err := os.ReadFile(filepath.Join("../deploy/gateways", name))
	require.NoError(t, err)
	return string(file)
}

// Clients call from 127.0.1.n. The last is a balancer, which limiterd trusts.
const balancer = 250

// A site is a gateway's shipped file, with only its addresses and token filled in, in
// front of three nodes and an application.
type site struct {
	*testing.T
	fleet       *fleet.Fleet
	nodes       []*fleet.Process
	front       string
	app, static string
}

func newSite(t *testing.T) *site {
	t.Parallel()
	app := httptest.NewServer(http.HandlerFunc(serveApp))
	t.Cleanup(app.Close)
	f := newFleet(t, strings.Replace(shipped(t, "rules.yaml"), "100/min", "99/min", 1)+`
  - {name: six, limits: [6/h], match: {path: [/static, /spa, /accel, /echo]}}
  - {name: many, limits: [100000/h], match: {path: /many}}`)
	f.Flags = []string{"--trusted-proxies", fmt.Sprint("127.0.0.1,127.0.1.", balancer)}
	s := &site{T: t, fleet: f, nodes: startCluster(t, f, 3), app: app.Listener.Addr().String(), static: t.TempDir()}
	require.NoError(t, os.Mkdir(filepath.Join(s.static, "static"), 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(s.static, "static", "index.html"), []byte("hello"), 0o644))
	return s
}

func serveApp(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.URL.Path == "/auth" && r.Header.Get("Authorization") != "Bearer good":
		w.WriteHeader(http.StatusUnauthorized)
	case r.URL.Path == "/forbidden", r.Header.Get("X-Ringfence-Token") != "":
		w.WriteHeader(http.StatusForbidden)
	case r.URL.Path == "/accel":
		w.Header().Set("X-Accel-Redirect", "/static/index.html")
	case r.URL.Path == "/socket" && r.Header.Get("Upgrade") == "websocket":
		conn, rw, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
		line, _ := rw.ReadString('\n')
		fmt.Fprint(conn, line)
	default:
		n, _ := io.Copy(io.Discard, r.Body)
		fmt.Fprint(w, n)
	}
}

// fill gives the gateway a new address.
func (s *site) fill(file, upstream string) string {
	s.front = s.fleet.FreeAddr()
	ip, port, _ := net.SplitHostPort(s.front)
	return strings.NewReplacer(
		"127.0.0.1:8080", s.nodes[0].HTTP, "127.0.0.1:8082", s.nodes[1].HTTP, "127.0.0.1:8084", s.nodes[2].HTTP, "YOUR-TOKEN", s.fleet.Token,
		"127.0.0.1:9000", upstream, "127.0.0.1:8000", s.front, ":8000", ":"+port, "bind 127.0.0.1", "bind "+ip,
	).Replace(file)
}

func (s *site) start(gateway *exec.Cmd) {
	gateway.Stderr = s.Output()
	require.NoError(s, gateway.Start())
	s.Cleanup(func() { _, _ = gateway.Process.Signal(syscall.SIGTERM), gateway.Wait() })
	require.Eventually(s, func() bool { return s.send(1, "GET /", "").status != 0 }, time.Minute, 20*time.Millisecond)
}

type reply struct {
	status int
	header http.Header
	body   string
}

// talk sends raw text, and gives a zero reply if there is none. After an upgrade, the
// body is the echo of a line.
func (s *site) talk(from byte, text string) reply {
	conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 1, from)}}).Dial("tcp", s.front)
	if err != nil {
		return reply{}
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
	_, _ = io.WriteString(conn, text) // an answer may come before the end
	in := bufio.NewReader(conn)
	res, err := http.ReadResponse(in, nil)
	if err != nil {
		return reply{}
	}
	defer res.Body.Close()
	if res.StatusCode == http.StatusSwitchingProtocols {
		fmt.Fprintln(conn, "ping")
		line, _ := in.ReadString('\n')
		return reply{res.StatusCode, res.Header, line}
	}
	body, _ := io.ReadAll(res.Body)
	return reply{res.StatusCode, res.Header, string(body)}
}

func (s *site) send(from byte, request, body string, headers ...string) reply {
	headers = append(headers, "Host: api.example.com", fmt.Sprint("Content-Length: ", len(body)))
	return s.talk(from, request+" HTTP/1.1\r\n"+strings.Join(headers, "\r\n")+"\r\n\r\n"+body)
}

func (s *site) passes(from byte, request string, headers ...string) (n int) {
	for range 10 {
		if got := s.send(from, request, "", headers...); got.status == http.StatusOK {
			n++
		} else {
			assert.Equal(s, 429, got.status, request)
		}
	}
	return n
}

func (s *site) checkOrdinaryTraffic() {
	assert.Equal(s, 403, s.send(1, "GET /forbidden", "").status, "the site's own 403")
	assert.Equal(s, 401, s.send(1, "GET /private", "").status)
	assert.Equal(s, 200, s.send(1, "GET /private", "", "Authorization: Bearer good").status)
	assert.Equal(s, "2097152", s.send(1, "POST /upload", strings.Repeat("x", 2<<20)).body)
	assert.Equal(s, "3", s.talk(1, "POST /upload HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\n\r\n").body)
	assert.Equal(s, "ping\n", s.send(1, "GET /socket", "", "Connection: Upgrade", "Upgrade: websocket").body)
	assert.Equal(s, 200, s.talk(1, "GET / HTTP/1.0\r\n\r\n").status)
	assert.Equal(s, 6, s.passes(10, "GET /static/"))
	assert.Equal(s, 6, s.passes(11, "GET /spa/anything"))
	assert.Equal(s, 6, s.passes(12, "GET /accel"))
}

func (s *site) checkWhoIsCharged() {
	forged := []string{"X-Forwarded-Uri: /", "X-Forwarded-Method: GET", "X-Forwarded-Host: other"}
	for i, path := range []string{"/login", "//login", "/x/../login", "/%6cogin", "/login?a=b", "/login"} {
		assert.Equal(s, i == 5, s.send(2, "POST "+path, "body", append(forged, fmt.Sprint("X-Forwarded-For: 192.0.2.", i))...).status == 429, path)
	}
	assert.Equal(s, 200, s.send(3, "POST /login", "").status, "another client")
	for _, client := range []string{"198.51.100.1", "198.51.100.2"} {
		assert.Equal(s, 6, s.passes(balancer, "GET /echo", append(forged, "X-Forwarded-For: 192.0.2.1, "+client)...))
	}
	for i := range 120 {
		require.Equal(s, 200, s.send(byte(i+1), "OPTIONS /v1/items", "", "Origin: https://example.com", "Access-Control-Request-Method: PUT").status)
	}
}

// checkFaults leaves every node dead.
func (s *site) checkFaults() {
	const limit = 99 // which gets no credit; that of a lost node would stay charged
	spend := func(key string, fault func()) {
		for i := range 130 {
			if i == 40 {
				fault()
			}
			got := s.send(1, "POST /v1/items", "body", "X-Api-Key: "+key, "Authorization: Bearer the-clients-own", "X-Forwarded-Host: other")
			if require.Equal(s, i < limit, got.status == 200, "call %d: %v", i, got); i >= limit {
				require.Equal(s, 429, got.status)
				assert.Regexp(s, `^[1-6]?\d$`, got.header.Get("Retry-After"))
				assert.Contains(s, got.header.Get("RateLimit"), `"api";a=0`)
			}
		}
	}
	spend("frozen", func() {
		require.NoError(s, s.nodes[0].Freeze())
		var clients sync.WaitGroup
		for range 30 { // some go to the frozen node, and must be answered while it stays frozen
			clients.Go(func() { assert.Equal(s, 200, s.send(4, "POST /many", "body").status) })
		}
		clients.Wait()
	})
	require.NoError(s, s.nodes[0].Wake())
	require.NoError(s, s.fleet.WaitSettled(s.Context(), 3, s.nodes...))
	spend("killed", s.nodes[1].Kill)
	s.nodes[0].Kill()
	s.nodes[2].Kill()
	assert.Contains(s, []int{502, 503}, s.send(1, "POST /many", "body").status, "with every node down")
}

func (s *site) checkFailsOpen() {
	assert.Equal(s, "4", s.send(1, "POST /many", "body").body)
	assert.Equal(s, 401, s.send(1, "GET /private", "").status, "the site still authenticates")
}

func TestNginx(t *testing.T) {
	s := newSite(t)
	run := func(file string) {
		inner := s.fleet.FreeAddr()
		main := strings.NewReplacer("APP", s.app, "ROOT", s.static, "SITE", s.fill(shipped(t, "nginx-site.conf"), inner)).Replace(`
			daemon off; master_process off; pid pid; error_log stderr; events {}
			http {
				access_log off;
				satisfy any;
				add_header Strict-Transport-Security max-age=1 always;
				server {
					SITE
					root ROOT;
					proxy_http_version 1.1;
					proxy_set_header Upgrade $http_upgrade;
					proxy_set_header Connection $http_connection;
					location / { proxy_pass http://APP; }
					location /upload { client_max_body_size 5m; proxy_pass http://APP; }
					location /private { allow 127.0.0.1; allow 127.0.1.77; deny all; auth_request /auth; proxy_pass http://APP; }
					location /static { index index.html; }
					location /spa { try_files $uri /static/index.html; }
				}
				`) + s.fill(file, inner) + "}"
		s.start(exec.Command("nginx", "-e", "stderr", "-p", t.TempDir(), "-c", writeFile(t, "main.conf", main)))
	}
	run(shipped(t, "nginx.conf"))
	s.checkOrdinaryTraffic()
	got := s.send(13, "GET /static/", "")
	assert.Equal(t, []string{"hello", "max-age=1", `"six";a=5;w=3600`}, []string{got.body, got.header.Get("Strict-Transport-Security"), got.header.Get("RateLimit")})
	assert.Equal(t, "/static/", s.send(13, "GET /static", "").header.Get("Location"))
	assert.Equal(t, 200, s.send(77, "GET /private", "").status, "the site sees the client's address")
	assert.Equal(t, 401, s.send(1, "GET /private", "", "X-Forwarded-For: 127.0.1.77").status)
	s.checkWhoIsCharged()

	right, open := s.front, strings.Replace(shipped(t, "nginx.conf"), "return 500;", "return 204;", 1)
	run(strings.Replace(open, "YOUR-TOKEN", "wrong", 1))
	assert.Equal(t, 503, s.send(1, "GET /", "").status, "a wrong token opens nothing")
	s.front = right
	s.checkFaults()
	run(open)
	s.checkFailsOpen()
}

func TestCaddy(t *testing.T) {
	s := newSite(t)
	run := func(file string) {
		own := strings.NewReplacer("APP", s.app, "ROOT", s.static).Replace(`
			forward_auth /private APP {
				uri /auth
			}
			rewrite /spa/* /index
			handle /static/* {
				root * ROOT
				file_server
			}
			reverse_proxy`)
		main := "{\nadmin off\nlog {\nlevel error\n}\n}\n" + s.fill(strings.Replace(file, "reverse_proxy", own, 1), s.app)
		cmd := exec.Command("caddy", "run", "--adapter", "caddyfile", "--config", writeFile(t, "main", main))
		cmd.Env = append(os.Environ(), "XDG_CONFIG_HOME="+t.TempDir(), "XDG_DATA_HOME="+t.TempDir())
		s.start(cmd)
	}
	run(shipped(t, "Caddyfile"))
	s.checkOrdinaryTraffic()
	s.checkWhoIsCharged()
	s.checkFaults()

	// The steps of docs/gateways.md.
	last := s.fleet.FreeAddr()
	ip, _, _ := net.SplitHostPort(last)
	run(strings.Replace(shipped(t, "Caddyfile"), "127.0.0.1:8084 {", "127.0.0.1:8084 "+last+" {\nlb_policy first", 1) +
		fmt.Sprintf("http://%s {\nbind %s\nrespond 204\n}\n", strings.TrimPrefix(last, ip), ip))
	s.checkFailsOpen()
}
