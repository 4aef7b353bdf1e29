package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence/internal/testkit/fleet"
	"github.com/ringfence-go/ringfence/internal/testkit/invariant"
)

// TestMain lets the test binary stand in for the gateway.
func TestMain(m *testing.M) {
	if os.Getenv("CLUSTER_SECRET") != "" && len(os.Args) > 1 && os.Args[1] == "-listen" {
		main()
		return
	}
	m.Run()
}

// The shipped rules, with a minute shortened to this.
const tokenLimit, tokenWindow = 10_000, 3 * time.Second

// A model notes each call's true tokens, between when its client sent it and when it came.
type model struct {
	began time.Time
	mu    sync.Mutex
	calls []invariant.Call
}

func (m *model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var asked struct {
		Sent   time.Duration `json:"sent"`
		Tokens int64         `json:"tokens"`
	}
	if json.NewDecoder(r.Body).Decode(&asked) != nil {
		return
	}
	m.mu.Lock()
	m.calls = append(m.calls, invariant.Call{Cost: asked.Tokens, Allowed: true, Start: asked.Sent, End: time.Since(m.began)})
	m.mu.Unlock()
	fmt.Fprintln(w, `{"text": "Hello"}`)
	time.Sleep(40 * time.Millisecond)
	fmt.Fprintf(w, `{"usage": {"total_tokens": %d}}`+"\n", asked.Tokens)
}

// fullSince reports whether the last window began after a time, and used 95% of the limit.
func (m *model) fullSince(since time.Duration) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	from, used := time.Since(m.began)-tokenWindow, int64(0)
	for _, c := range m.calls {
		if c.End > from {
			used += c.Cost
		}
	}
	return from > since && used >= tokenLimit*95/100
}

func post(url, body string) (status int) {
	req, _ := http.NewRequest(http.MethodPost, url, strings.NewReader(body))
	req.Header.Set("X-Tenant", "acme")
	res, err := http.DefaultClient.Do(req)
	if err != nil {
		return 0
	}
	defer res.Body.Close()
	_, _ = io.Copy(io.Discard, res.Body)
	return res.StatusCode
}

func startGateways(t *testing.T, provider string) (urls []string, processes []*os.Process) {
	shipped, err := os.ReadFile("rules.yaml")
	require.NoError(t, err)
	rules := filepath.Join(t.TempDir(), "rules.yaml")
	require.NoError(t, os.WriteFile(rules, []byte(strings.Replace(string(shipped), "/min", "/"+tokenWindow.String(), 1)), 0o600))
	addresses, err := fleet.New("", "")
	require.NoError(t, err)
	defer addresses.Close()
	binds := []string{addresses.FreeAddr(), addresses.FreeAddr(), addresses.FreeAddr()}
	for _, bind := range binds {
		addr := addresses.FreeAddr()
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-listen", addr, "-bind", bind, "-join", strings.Join(binds, ","), "-rules", rules, "-provider", provider)
		cmd.Env, cmd.Stderr = append(os.Environ(), "CLUSTER_SECRET="+addresses.Secret), t.Output()
		require.NoError(t, cmd.Start())
		t.Cleanup(func() { _ = cmd.Wait() })
		urls, processes = append(urls, "http://"+addr), append(processes, cmd.Process)
	}
	for _, url := range urls {
		require.Eventually(t, func() bool {
			res, err := http.Get(url + "/ready")
			return err == nil && res.Body.Close() == nil && res.StatusCode == http.StatusOK
		}, time.Minute, 20*time.Millisecond)
	}
	return urls, processes
}

func TestTrueTokensFillTheLimitWhileAGatewayIsKilled(t *testing.T) {
	m := &model{began: time.Now()}
	provider := httptest.NewServer(m)
	defer provider.Close()
	urls, processes := startGateways(t, provider.URL)

	var clients sync.WaitGroup
	done := make(chan struct{})
	stop := sync.OnceFunc(func() { close(done); clients.Wait() })
	defer stop()
	for i := range 12 {
		clients.Go(func() {
			for random := rand.New(rand.NewPCG(uint64(i), 0)); ; {
				status := post(urls[i%3]+"/complete", fmt.Sprintf(`{"max_tokens": 300, "tokens": %d, "sent": %d}`, 10+random.IntN(200), time.Since(m.began)))
				assert.True(t, i%3 == 0 || status == http.StatusOK || status == http.StatusTooManyRequests, status)
				select {
				case <-done:
					return
				case <-time.After(15 * time.Millisecond):
				}
			}
		})
	}
	awaitFullWindow := func() {
		since := time.Since(m.began)
		require.Eventually(t, func() bool { return m.fullSince(since) }, time.Minute, 10*time.Millisecond)
	}
	awaitFullWindow()
	require.NoError(t, processes[0].Kill())
	awaitFullWindow()
	stop()
	m.mu.Lock()
	defer m.mu.Unlock()
	assert.NoError(t, invariant.Check(invariant.Limit{Count: tokenLimit, Window: tokenWindow}, m.calls).Safe())
}
