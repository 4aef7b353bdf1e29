package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence/internal/testkit/fleet"
	"github.com/ringfence-go/ringfence/internal/testkit/invariant"
)

// TestMain lets the test binary stand in for the service.
func TestMain(m *testing.M) {
	if os.Getenv("CLUSTER_SECRET") != "" && len(os.Args) > 1 && os.Args[1] == "-listen" {
		main()
		return
	}
	m.Run()
}

type instance struct {
	addr   string
	cmd    *exec.Cmd
	killed atomic.Bool
}

func startInstances(t *testing.T, provider string) (instances []*instance) {
	addresses, err := fleet.New("", "")
	require.NoError(t, err)
	defer addresses.Close()
	binds := []string{addresses.FreeAddr(), addresses.FreeAddr(), addresses.FreeAddr()}
	for _, bind := range binds {
		i := &instance{addr: addresses.FreeAddr()}
		i.cmd = exec.CommandContext(t.Context(), os.Args[0], "-listen", i.addr, "-bind", bind, "-join", strings.Join(binds, ","), "-provider", provider)
		i.cmd.Env, i.cmd.Stderr = append(os.Environ(), "CLUSTER_SECRET="+addresses.Secret), t.Output()
		require.NoError(t, i.cmd.Start())
		t.Cleanup(func() { _ = i.cmd.Wait() })
		instances = append(instances, i)
	}
	for _, i := range instances {
		require.Eventually(t, func() bool {
			_, body := i.get("/members", "")
			return body == "3 settled: true\n"
		}, time.Minute, 20*time.Millisecond)
	}
	return instances
}

// get gives status 0 if there is no answer.
func (i *instance) get(path, vendor string) (status int, body string) {
	req, _ := http.NewRequest(http.MethodGet, "http://"+i.addr+path, nil)
	req.Header.Set("X-Vendor", vendor)
	res, err := http.DefaultClient.Do(req)
	if err != nil {
		return 0, ""
	}
	defer res.Body.Close()
	text, _ := io.ReadAll(res.Body)
	return res.StatusCode, string(text)
}

type traffic struct {
	began                time.Time
	mu                   sync.Mutex
	byVendor, byInstance map[string][]invariant.Call
}

func (tr *traffic) call(i *instance, path, vendor string) {
	c := invariant.Call{Cost: 1, Start: time.Since(tr.began)}
	status, _ := i.get(path, vendor)
	c.End, c.Allowed, c.Failed = time.Since(tr.began), status == http.StatusOK, status != http.StatusOK && status != http.StatusTooManyRequests
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if !c.Failed || !i.killed.Load() {
		tr.byVendor[vendor], tr.byInstance[i.addr] = append(tr.byVendor[vendor], c), append(tr.byInstance[i.addr], c)
	}
}

func (tr *traffic) check(vendor string, count int64, window time.Duration) invariant.Report {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return invariant.Check(invariant.Limit{Count: count, Window: window}, tr.byVendor[vendor])
}

func TestEveryLimitHoldsWhileAnInstanceIsKilled(t *testing.T) {
	var atProvider, mostAtProvider atomic.Int64
	provider := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		if n := atProvider.Add(1); n > mostAtProvider.Load() {
			mostAtProvider.Store(n)
		}
		time.Sleep(10 * time.Millisecond)
		atProvider.Add(-1)
	}))
	defer provider.Close()
	instances := startInstances(t, provider.URL)
	tr := &traffic{began: time.Now(), byVendor: map[string][]invariant.Call{}, byInstance: map[string][]invariant.Call{}}
	var (
		callers sync.WaitGroup
		done    atomic.Bool
	)
	drive := func(i *instance, path, vendor string, pause time.Duration) {
		callers.Go(func() {
			for ; !done.Load() && !i.killed.Load() && t.Context().Err() == nil; time.Sleep(pause) {
				tr.call(i, path, vendor)
			}
		})
	}
	quiet := []string{"quiet-1", "quiet-2", "quiet-3", "quotes"}
	for n, i := range instances {
		drive(i, "/items", "noisy", 2*time.Millisecond)
		drive(i, "/items", "noisy", 2*time.Millisecond)
		drive(i, "/items", "trial-1", 300*time.Millisecond)
		for _, vendor := range quiet[:3] {
			drive(i, "/items", vendor, 100*time.Millisecond)
		}
		// The slots of the instance that is killed would be held for their lease.
		for range 3 * min(n, 1) {
			drive(i, "/quote", "quotes", 150*time.Millisecond)
		}
	}
	awaitNoisy := func(admitted int) {
		require.Eventually(t, func() bool { return tr.check("noisy", 50, time.Second).Admitted >= admitted }, time.Minute, 50*time.Millisecond)
	}
	awaitNoisy(75)
	instances[0].killed.Store(true)
	require.NoError(t, instances[0].cmd.Process.Kill())
	awaitNoisy(225)
	done.Store(true)
	callers.Wait()

	for vendor, r := range map[string]invariant.Report{
		"noisy": tr.check("noisy", 50, time.Second), "trial": tr.check("trial-1", 20, time.Hour), "provider": tr.check("quotes", 10, time.Second),
	} {
		assert.Zero(t, r.Over+int64(r.Failed), vendor)
		assert.Positive(t, r.Admitted, vendor)
	}
	assert.LessOrEqual(t, mostAtProvider.Load(), int64(4))
	for _, vendor := range quiet {
		r := tr.check(vendor, 50, time.Second)
		assert.True(t, r.Admitted > 0 && r.Admitted == r.Calls, "%s: %+v", vendor, r)
	}

	// Vendors that are each within their limit can still be too much for one instance.
	for caller := range 8 {
		callers.Go(func() {
			for n := range 100 {
				tr.call(instances[1], "/items", fmt.Sprint("crowd-", caller, "-", n))
			}
		})
	}
	callers.Wait()
	for _, history := range tr.byInstance {
		assert.Zero(t, invariant.Check(invariant.Limit{Count: 150, Window: time.Second}, history).Over)
	}
}
