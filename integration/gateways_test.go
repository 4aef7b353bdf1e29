//go:build services

package integration

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// shown returns a file of deploy/gateways, which the docs must show word for word.
func shown(t *testing.T, name string) string {
	file, err := os.ReadFile(filepath.Join("../deploy/gateways", name))
	require.NoError(t, err)
	docs, err := os.ReadFile("../docs/gateways.md")
	require.NoError(t, err)
	require.Contains(t, string(docs), string(file))
	return string(file)
}

func TestNginx(t *testing.T) {
	testGateway(t, "nginx.conf", func(config string) *exec.Cmd {
		main := writeFile(t, "main.conf", fmt.Sprintf("daemon off; master_process off; pid pid; error_log stderr; events {} http { access_log off; include %s; }", config))
		return exec.Command("nginx", "-e", "stderr", "-p", t.TempDir(), "-c", main)
	})
}

func TestCaddy(t *testing.T) {
	testGateway(t, "Caddyfile", func(config string) *exec.Cmd {
		cmd := exec.Command("caddy", "run", "--adapter", "caddyfile", "--config", writeFile(t, "main", "{\nadmin off\n}\nimport "+config))
		cmd.Env = append(os.Environ(), "XDG_CONFIG_HOME="+t.TempDir(), "XDG_DATA_HOME="+t.TempDir())
		return cmd
	})
}

// testGateway runs a documented file with only its addresses and token filled in.
func testGateway(t *testing.T, name string, command func(config string) *exec.Cmd) {
	var reached atomic.Int64
	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if reached.Add(1); r.URL.Path == "/forbidden" {
			w.WriteHeader(http.StatusForbidden)
		}
	}))
	defer app.Close()
	f := newFleet(t, shown(t, "rules.yaml"))
	f.Flags = []string{"--trusted-proxies", "127.0.0.1"}
	nodes, front := startCluster(t, f, 3), f.FreeAddr()
	ip, port, _ := net.SplitHostPort(front)
	gateway := command(writeFile(t, name, strings.NewReplacer(
		"127.0.0.1:8080", nodes[0].HTTP, "127.0.0.1:8082", nodes[1].HTTP, "127.0.0.1:8084", nodes[2].HTTP, "YOUR-TOKEN", f.Token,
		"127.0.0.1:9000", app.Listener.Addr().String(), "127.0.0.1:8000", front, ":8000", ":"+port, "bind 127.0.0.1", "bind "+ip,
	).Replace(shown(t, name))))
	gateway.Stderr = t.Output()
	require.NoError(t, gateway.Start())
	defer func() { _, _ = gateway.Process.Signal(syscall.SIGTERM), gateway.Wait() }()

	// send calls from a loopback address of its own, which is not a trusted proxy.
	send := func(from byte, method, path string, headers ...string) (status int, header http.Header) {
		dialer := &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 1, from)}}
		req, err := http.NewRequest(method, "http://"+front+path, strings.NewReader("body"))
		require.NoError(t, err)
		req.Host, req.Close = "api.example.com", true
		for i := 0; i < len(headers); i += 2 {
			req.Header.Set(headers[i], headers[i+1])
		}
		res, err := (&http.Transport{DialContext: dialer.DialContext}).RoundTrip(req)
		if err != nil {
			return 0, nil
		}
		defer res.Body.Close()
		return res.StatusCode, res.Header
	}
	require.Eventually(t, func() bool { status, _ := send(1, "GET", "/forbidden"); return status == 403 }, time.Minute, 20*time.Millisecond)

	reached.Store(0)
	for i := range 150 {
		if i == 40 {
			nodes[1].Kill()
		}
		status, header := send(1, "GET", "/v1/items", "X-Api-Key", "k", "Authorization", "Bearer the-clients-own")
		if i < 100 {
			require.Equal(t, 200, status, i)
		} else {
			require.Equal(t, 429, status, i)
			assert.Regexp(t, `^[1-6]?\d$`, header.Get("Retry-After"))
			assert.Contains(t, header.Get("RateLimit"), `"api";a=0`)
		}
	}
	assert.EqualValues(t, 100, reached.Load())

	for i, path := range []string{"/login", "//login", "/x/../login", "/%6cogin", "/login?a=b", "/login"} {
		status, _ := send(2, "POST", path, "X-Forwarded-For", fmt.Sprint("192.0.2.", i), "X-Forwarded-Uri", "/", "X-Forwarded-Method", "GET")
		assert.Equal(t, i == 5, status == 429, path)
	}
	status, _ := send(3, "POST", "/login")
	assert.Equal(t, 200, status, "another client")
}
