//go:build services

package integration

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/admin"
	"github.com/ringfence-go/ringfence/node"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence/internal/testkit/fleet"
	"github.com/ringfence-go/ringfence/internal/testkit/limitertest"
	"github.com/ringfence-go/ringfence/internal/testkit/nodetest"
)

var screenshot = flag.String("screenshot", "", "let TestStatusPage fill its charts, and save the page to this PNG file")

func TestStatusPage(t *testing.T) {
	const adminToken = "the-administrators-token"
	markup := `<img src=x onerror=alert(1)>`
	if *screenshot != "" {
		markup = "mallory"
	}
	f := newFleet(t, "rules: [{name: vendor, limits: [50/s]}, {name: login, limits: [5/min]}, {name: trial, limits: [20/s], shadow: true}]")
	f.Flags = []string{"--admin-token-file", writeFile(t, "admin", adminToken)}
	nodes, load := startCluster(t, f, 3), fleet.NewLoad(t.Context())
	defer load.Stop()
	// No call is made on the node that serves the page.
	load.Drive(nodes[1], 3, 10*time.Millisecond, func() (string, string) {
		return "vendor", []string{"acme", "acme", "acme", "globex", "globex", fmt.Sprint("vendor-", rand.IntN(500))}[rand.IntN(6)]
	})
	load.Drive(nodes[2], 1, 50*time.Millisecond, func() (string, string) {
		return "login", []string{markup, "198.51.100.7", fmt.Sprint("192.0.2.", rand.IntN(250))}[rand.IntN(3)]
	})
	load.Drive(nodes[2], 1, 30*time.Millisecond, func() (string, string) { return "trial", "initech" })

	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	ctx, closeBrowser := chromedp.NewContext(ctx)
	defer closeBrowser()
	evaluate := func(script string) string {
		text, err := chromedp.Run(ctx, chromedp.Evaluate[string]("String("+script+")"))
		require.NoError(t, err)
		return text
	}
	text := func() string { return evaluate("document.body.innerText") }
	signIn := func(token string) {
		require.NoError(t, chromedp.Do(ctx, chromedp.SendKeys("#token", token), chromedp.Click("#sign-in button")))
	}
	require.NoError(t, chromedp.Do(ctx, chromedp.EmulateViewport(1100, 600), chromedp.Navigate("http://"+nodes[0].HTTP+"/")))
	awaitText(t, text, "needs an API token")
	assert.NotContains(t, text(), nodes[1].Bind)

	signIn(f.Token)
	awaitText(t, text, "only with the admin token")
	assert.Contains(t, text(), nodes[1].Bind)
	awaitText(t, func() string {
		return evaluate(`["allowed", "denied"].every((c) => [...document.querySelectorAll("rect." + c)].some((r) => r.height.baseVal.value > 0))`)
	}, "true")
	assert.NotContains(t, evaluate("document.body.innerHTML"), "acme")

	signIn(adminToken)
	awaitText(t, text, markup)
	assert.Equal(t, "0", evaluate("document.images.length"))
	evaluate(fmt.Sprintf(`[...document.querySelectorAll(".key")].find((k) => k.textContent === %q).click()`, markup))
	awaitText(t, text, "5 of 5")
	assert.Regexp(t, `login\s+5/min\s+5 of 5.*\s+n\d, n\d`, text())
	press := func(id, outcome string) {
		require.NoError(t, chromedp.Do(ctx, chromedp.Click("#"+id)))
		awaitText(t, text, outcome)
	}
	press("override", "an override needs limits")
	require.NoError(t, chromedp.Do(ctx, chromedp.SendKeys("#limits", "50/min; 1,000/day")))
	press("override", "of 1,000")
	press("block", "blocked for ")
	awaitText(t, func() string { return evaluate(`document.querySelector("#exceptions").innerText`) }, markup+"\tblocked")
	press("unblock", "No longer blocked.")
	press("reset", "Reset.")
	assert.Equal(t, "0", evaluate(`document.images.length + performance.getEntriesByType("resource").filter((r) => !r.name.startsWith(location.origin)).length`))

	if *screenshot != "" {
		time.Sleep(time.Minute)
		png, err := chromedp.Run(ctx, chromedp.FullScreenshot(100))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(*screenshot, png, 0o644))
	}
	nodes[2].Kill()
	awaitText(t, func() string { return evaluate(`document.querySelectorAll("#members tr").length`) }, "2")
	nodes[0].Kill()
	awaitText(t, text, "no answer")
}

// A page of another site must not drive a node that is open on loopback.
func TestStatusPageAgainstOtherSites(t *testing.T) {
	n := nodetest.Start(t, node.Config{Rules: []ringfence.Rule{{Name: "r", Limits: limitertest.Limits("1/h")}}})
	var arrived atomic.Int64
	target := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		admin.Handler(n).ServeHTTP(w, r)
		arrived.Add(1)
	}))
	defer target.Close()
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<html><script>fetch(%q, {method: "POST", mode: "no-cors", body: '{"rule": "r", "key": "k", "for_ms": 60000}'})</script>`, target.URL+"/v1/block")
	}))
	defer other.Close()
	ctx, closeBrowser := chromedp.NewContext(nodetest.Within(t, nodetest.Patience))
	defer closeBrowser()
	require.NoError(t, chromedp.Do(ctx, chromedp.Navigate(other.URL)))
	require.Eventually(t, func() bool { return arrived.Load() > 0 }, nodetest.Patience, 10*time.Millisecond)
	d, err := n.Allow(ctx, ringfence.Request{Rule: "r", Key: "k"})
	require.NoError(t, err)
	assert.True(t, d.Allowed)
}
