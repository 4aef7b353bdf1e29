//go:build unix

package integration

import (
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/big"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence/internal/testkit/fleet"
)

func awaitText(t *testing.T, read func() string, want string) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) { assert.Contains(c, read(), want) }, time.Minute, 20*time.Millisecond)
}

func answerOf(t *testing.T, p *fleet.Process, path, body string) func() string {
	return func() string {
		var sent []byte
		if body != "" {
			sent = []byte(body)
		}
		_, answer, _ := p.Request(t.Context(), path, sent)
		return string(answer)
	}
}

func limitOf(count int) string { return fmt.Sprintf("rules: [{name: r, limits: [%d/h]}]", count) }

// project lays a ConfigMap out as the kubelet does.
func project(t *testing.T, dir, version, content string) {
	require.NoError(t, os.Mkdir(filepath.Join(dir, version), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(dir, version, "more.yaml"), []byte(content), 0o600))
	old, _ := os.Readlink(filepath.Join(dir, "..data"))
	require.NoError(t, os.Symlink(version, filepath.Join(dir, "..data_tmp")))
	require.NoError(t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
	if old == "" {
		require.NoError(t, os.Symlink("..data/more.yaml", filepath.Join(dir, "more.yaml")))
	} else {
		require.NoError(t, os.RemoveAll(filepath.Join(dir, old)))
	}
}

func TestReloadKeepsCounts(t *testing.T) {
	t.Parallel()
	f, dir := newFleet(t, "rules: []"), t.TempDir()
	project(t, dir, "..1", limitOf(5))
	f.Flags = []string{"--rules", dir}
	p := startCluster(t, f, 1)[0]
	peek, metrics := answerOf(t, p, "/v1/peek", `{"rule": "r", "key": "k"}`), answerOf(t, p, "/metrics", "")
	_, err := p.Allow(t.Context(), "r", "k", 3)
	require.NoError(t, err)

	project(t, dir, "..2", limitOf(20))
	awaitText(t, peek, `"remaining":17`)
	project(t, dir, "..3", "rules:\n  - {name: r, limits: [oops]}")
	awaitText(t, f.Logs, `keeping the old rules" error="`+dir+"/more.yaml: line 2")
	awaitText(t, metrics, "ringfence_rules_stale 1")
	assert.Contains(t, peek(), `"remaining":17`)
	project(t, dir, "..4", limitOf(30))
	awaitText(t, peek, `"remaining":27`)
	awaitText(t, metrics, "ringfence_rules_stale 0")

	envoy := "domain: d\ndescriptors: [{key: k, rate_limit: {unit: day, requests_per_unit: 77}}]"
	require.NoError(t, os.WriteFile(filepath.Join(dir, "envoy.yml"), []byte(envoy), 0o600))
	awaitText(t, answerOf(t, p, "/json", `{"domain": "d", "descriptors": [{"entries": [{"key": "k"}]}]}`), "77")
	require.NoError(t, os.WriteFile(filepath.Join(f.Dir, "rules.yaml"), []byte("rules: [{name: s, limits: [9/h]}]"), 0o600))
	awaitText(t, answerOf(t, p, "/v1/peek", `{"rule": "s", "key": "k"}`), `"remaining":9`)

	awaitText(t, f.Logs, "rules=3")
	reloads := strings.Count(f.Logs(), "reloaded")
	require.NoError(t, p.Signal(syscall.SIGHUP))
	require.Eventually(t, func() bool { return strings.Count(f.Logs(), "reloaded") > reloads }, time.Minute, 20*time.Millisecond)
}

func TestCertificateIsReloaded(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "rules: []")
	_, key, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	keyBytes, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	write := func(name, kind string, der []byte) {
		require.NoError(t, os.WriteFile(filepath.Join(f.Dir, name), pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
	}
	issue := func(serial int64) {
		template := &x509.Certificate{SerialNumber: big.NewInt(serial)}
		der, err := x509.CreateCertificate(nil, template, template, key.Public(), key)
		require.NoError(t, err)
		write("cert", "CERTIFICATE", der)
	}
	write("key", "PRIVATE KEY", keyBytes)
	issue(1)
	f.Flags = []string{"--tls-cert", "cert", "--tls-key", "key"}
	p, err := f.Start(f.NewHost("a"))
	require.NoError(t, err)
	serves := func(serial int64) {
		for _, addr := range []string{p.HTTP, p.GRPC} {
			require.Eventually(t, func() bool {
				conn, err := tls.Dial("tcp", addr, &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"h2"}})
				if err != nil {
					return false
				}
				defer conn.Close()
				return conn.ConnectionState().PeerCertificates[0].SerialNumber.Int64() == serial
			}, time.Minute, 20*time.Millisecond)
		}
	}
	serves(1)
	require.Eventually(t, func() bool { code, _ := run(t, "status", "--ready", "--http", p.HTTP); return code == 0 }, time.Minute, 100*time.Millisecond, "probes need no TLS")
	status, _, err := p.Request(t.Context(), "/v1/cluster", nil)
	require.NoError(t, err)
	assert.Equal(t, http.StatusBadRequest, status, "all else does")
	issue(2)
	serves(2)
	write("cert", "CERTIFICATE", []byte("broken"))
	require.Eventually(t, func() bool { return strings.Contains(f.Logs(), "keeping the old certificate") }, time.Minute, 20*time.Millisecond)
	serves(2)
}
