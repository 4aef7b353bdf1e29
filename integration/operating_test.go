package integration

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/client"
	"github.com/ringfence-go/ringfence/internal/testkit/fleet"
	"github.com/ringfence-go/ringfence/internal/testkit/nodetest"
)

func TestCommandsOnARunningCluster(t *testing.T) {
	t.Parallel()
	f, admin := newFleet(t, "rules: [{name: r, limits: [3/h]}]"), writeFile(t, "admin", "the token of the administrator")
	f.Flags = []string{"--admin-token-file", admin}
	nodes := startCluster(t, f, 2)
	const key = "sk-\x1b[2J"
	for i, c := range []struct {
		args []string
		code int
		want string
	}{
		{[]string{"status"}, 0, "2 live: settled"},
		{[]string{"status", "--json"}, 0, `"settled":true`},
		{[]string{"status", "--ready"}, 0, ""},
		{[]string{"allow", "r", key, "--cost", "3"}, 0, "allowed: 0 left of 3/h"},
		{[]string{"allow", "r", key}, 3, "denied: 0 left of 3/h, retry in"},
		{[]string{"peek", "r", key, "--json"}, 0, `"allowed":false`},
		{[]string{"top", "--admin-token-file", admin}, 0, `"sk-\x1b[2J"`},
		{[]string{"top"}, 0, "only with the admin token"},
		{[]string{"top", "--json"}, 0, `"most_denied":null`},
		{[]string{"reset", "r", key}, 1, "needs the admin token"},
		{[]string{"reset", "r", key, "--admin-token-file", admin}, 0, "reset: 3 left of 3/h"},
		{[]string{"allow", "own", "k", "--limit", "1,000/day"}, 0, "999 left of 1000/day"},
		{[]string{"drop", "own"}, 1, "needs the admin token"},
		{[]string{"drop", "own", "--admin-token-file", admin}, 0, `any counts of "own" are dropped`},
		{[]string{"allow", "own", "k", "--limit", "1,000/day"}, 0, "999 left of 1000/day"},
		{[]string{"peek", "nope", "k"}, 1, `unknown rule "nope"`},
		{[]string{"forget", "nobody", "--admin-token-file", admin}, 1, "knows no node"},
	} {
		code, output := run(t, append([]string{"LIMITERD_HTTP=" + nodes[i%2].HTTP, "LIMITERD_TOKEN_FILE=" + filepath.Join(f.Dir, "token")}, c.args...)...)
		assert.Equal(t, c.code, code, c.args)
		assert.Contains(t, output, c.want)
		assert.NotContains(t, output, "\x1b")
	}
	_, metrics, err := nodes[0].Request(t.Context(), "/metrics", nil)
	require.NoError(t, err)
	assert.Contains(t, string(metrics), `ringfence_decisions_total{outcome="denied",rule="r"} 1`)
	assert.NotContains(t, string(metrics)+f.Logs(), "sk-")

	alerts, err := os.ReadFile("../deploy/alerts.yaml")
	require.NoError(t, err)
	for _, word := range strings.FieldsFunc(string(alerts), func(r rune) bool { return r != '_' && (r < 'a' || r > 'z') }) {
		if strings.HasPrefix(word, "ringfence_") {
			assert.Contains(t, string(metrics), "# TYPE "+word+" ")
		}
	}
}

func TestFloodOfKeysAndSlowClientsUnderAMemoryCap(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "rules: [{name: r, limits: [3/h]}]")
	f.Flags = []string{"--max-memory", "6MiB"}
	nodes := startCluster(t, f, 2)
	_, err := nodes[0].Allow(t.Context(), "r", "early", 1)
	require.NoError(t, err)
	for _, addr := range []string{nodes[0].HTTP, nodes[0].GRPC, nodes[0].Bind} {
		for range 100 {
			slow, err := net.Dial("tcp", addr)
			require.NoError(t, err)
			defer slow.Close()
			_, _ = io.WriteString(slow, "P")
		}
	}
	c, err := client.New(client.Config{Addrs: []string{nodes[0].GRPC}, Token: f.Token, Timeout: nodetest.Patience})
	require.NoError(t, err)
	defer c.Close()
	var outcomes []ringfence.Outcome
	for batch := range 150 {
		reqs := make([]ringfence.Request, ringfence.MaxBatch)
		for i := range reqs {
			reqs[i] = ringfence.Request{Rule: "r", Key: fmt.Sprintf("%01000d", batch*len(reqs)+i)}
		}
		outcomes, err = c.AllowEach(t.Context(), reqs...)
		require.NoError(t, err)
	}
	assert.True(t, outcomes[0].Cause == ringfence.CauseMemory && !outcomes[0].Allowed)
	code, output := run(t, "status", "--http", nodes[0].HTTP, "--token-file", filepath.Join(f.Dir, "token"))
	assert.Equal(t, 3, code)
	assert.Contains(t, output, `the rule "r" takes no new keys`)
	for i, p := range nodes {
		status, err := p.Status(t.Context())
		require.NoError(t, err)
		assert.Less(t, status.MemoryBytes, int64(6<<20))
		a, err := p.Allow(t.Context(), "r", "early", 1)
		require.NoError(t, err)
		assert.Equal(t, fleet.Answer{Allowed: true, Remaining: int64(1 - i)}, a)
	}
}

func TestLossIsPlainToCallersAndOperators(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "rules: [{name: r, limits: [3/h], on_degraded: deny, key: client_address}]")
	p := startCluster(t, f, 1)[0]
	p.Kill()
	require.NoError(t, os.Remove(filepath.Join(f.Dir, "limiterd-data", p.Name, "tail")))
	p, err := f.Start(p.Host)
	require.NoError(t, errors.Join(err, f.WaitSettled(t.Context(), 1, p)))
	command := func(args ...string) (int, string) {
		return run(t, append(args, "--http", p.HTTP, "--token-file", filepath.Join(f.Dir, "token"))...)
	}
	code, output := command("status")
	assert.Equal(t, 3, code)
	assert.Contains(t, output, "limiterd forget --lost")
	_, output = command("allow", "r", "k", "--json")
	assert.Contains(t, output, `"cause":"lost"`)

	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+p.HTTP+"/v1/forward-auth", nil)
	require.NoError(t, err)
	req.Header, req.Close = http.Header{"X-Ringfence-Token": {f.Token}, "X-Forwarded-Method": {"GET"}, "X-Forwarded-Uri": {"/"}}, true
	res, err := http.DefaultClient.Do(req)
	require.NoError(t, err)
	require.NoError(t, res.Body.Close())
	assert.Equal(t, "429 lost", fmt.Sprint(res.StatusCode, " ", res.Header.Get("X-Ringfence-Degraded")))

	command("reset", "r", "k")
	_, output = command("allow", "r", "k", "--json")
	assert.Contains(t, output, `"degraded":false`)
	command("forget", "--lost")
	require.Eventually(t, func() bool { code, _ := command("status"); return code == 0 }, time.Minute, 100*time.Millisecond)
}

// No Kubernetes is at hand, but limiterd can at least read what it would be given.
func TestKubernetesManifestsFitLimiterd(t *testing.T) {
	manifests, err := os.Open("../deploy/kubernetes/limiterd.yaml")
	require.NoError(t, err)
	defer manifests.Close()
	checked := 0
	for decoder := yaml.NewDecoder(manifests); ; {
		var object struct {
			Data map[string]string
			Spec struct {
				Template struct {
					Spec struct{ Containers []struct{ Args []string } }
				}
			}
		}
		if err := decoder.Decode(&object); err != nil {
			require.ErrorIs(t, err, io.EOF)
			break
		}
		for name, content := range object.Data {
			code, output := run(t, "check", writeFile(t, name, content))
			assert.Zero(t, code, output)
			checked++
		}
		for _, c := range object.Spec.Template.Spec.Containers {
			_, output := run(t, c.Args...)
			assert.Contains(t, output, "open /rules", "the flags parse, and only the mounts are missing")
			checked++
		}
	}
	assert.Equal(t, 2, checked)
}
