package httplimit_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/httplimit"
	"github.com/ringfence-go/ringfence/internal/testkit/limitertest"
	"github.com/ringfence-go/ringfence/internal/testkit/nodetest"
	"github.com/ringfence-go/ringfence/node"
)

func ExampleMiddleware() {
	n, _ := node.Start(context.Background(), node.Config{
		Rules: []ringfence.Rule{{Name: "vendor", Limits: []ringfence.Limit{{Count: 1, Window: time.Minute}}}},
	})
	defer n.Close()
	limit := httplimit.Middleware(n, httplimit.Config{Checks: []httplimit.Check{{Rule: "vendor", Key: httplimit.Header("X-Vendor")}}})
	handler := limit(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))

	for range 2 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Println(w.Code, w.Header().Get("RateLimit"))
	}
	// Output:
	// 200 "vendor";a=0;w=60
	// 429 "vendor";a=0;w=60
}

func limitedTo(t *testing.T, limits ...string) *node.Node {
	return nodetest.Start(t, node.Config{Rules: []ringfence.Rule{{Name: "r", Limits: limitertest.Limits(limits...)}}})
}

func guard(l ringfence.Limiter, cfg httplimit.Config, checks ...httplimit.Check) http.Handler {
	cfg.Checks, cfg.Logger = checks, slog.New(slog.DiscardHandler)
	return httplimit.Middleware(l, cfg)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/slow" {
			time.Sleep(time.Minute)
		}
	}))
}

func get(h http.Handler, path string, headers ...string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, path, nil)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Add(headers[i], headers[i+1])
	}
	h.ServeHTTP(w, r)
	return w
}

func TestHeaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := nodetest.Start(t, node.Config{Rules: []ringfence.Rule{
			{Name: "r", Limits: limitertest.Limits("10/min")}, {Name: `é"`, Limits: limitertest.Limits("99 in flight")},
			{Name: "trial", Limits: limitertest.Limits("1/h"), Shadow: true},
		}})
		h := guard(n, httplimit.Config{}, httplimit.Check{Rule: "trial"}, httplimit.Check{Rule: "r", Key: httplimit.Header("Key")}, httplimit.Check{Rule: `é"`})
		for range 10 {
			require.Equal(t, 200, get(h, "/", "Key", "sk-live").Code)
			time.Sleep(2 * time.Second)
		}
		w := get(h, "/", "Key", "sk-live")
		assert.Equal(t, 429, w.Code)
		for name, want := range map[string]string{
			"Retry-After": "40", "X-RateLimit-Limit": "10", "X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "40",
			"RateLimit-Policy": `"r";q=10;w=60, "%c3%a9%22";q=99;qu="concurrent-requests"`, "RateLimit": `"r";a=0;w=40, "%c3%a9%22";a=99`,
		} {
			assert.Equal(t, want, w.Header().Get(name), name)
		}
	})
}

func TestClientAddr(t *testing.T) {
	key := httplimit.ClientAddr(netip.MustParsePrefix("10.0.0.0/8"))
	for _, c := range []struct{ peer, forwardedFor, want string }{
		{"192.0.2.1:5", "198.51.100.1", "192.0.2.1"},
		{"[::ffff:192.0.2.1]:5", "", "192.0.2.1"},
		{"[2001:db8:0:1::1]:5", "", "2001:db8:0:1::/64"},
		{"[2001:db8:0:1:ffff::2%eth0]:5", "", "2001:db8:0:1::/64"},
		{"10.0.0.1:5", "1.1.1.1, 192.0.2.7 ,10.0.0.2", "192.0.2.7"},
		{"10.0.0.1:5", "1.1.1.1\n192.0.2.7:443", "192.0.2.7"},
		{"[::ffff:10.0.0.1]:5", "[2001:db8::1]", "2001:db8::/64"},
		{"10.0.0.1:5", "1.1.1.1, unknown", "10.0.0.1"},
		{"10.0.0.1:5", "10.0.0.3", "10.0.0.3"},
		{"@", "1.1.1.1", ""},
	} {
		assert.Equal(t, c.want, key(&http.Request{RemoteAddr: c.peer, Header: http.Header{"X-Forwarded-For": strings.Split(c.forwardedFor, "\n")}}), c)
	}
}

func TestNoRequestEscapes(t *testing.T) {
	mux := http.NewServeMux()
	mux.Handle("GET /items/{id}", http.NotFoundHandler())
	long := strings.Repeat("k", 5000)
	for name, c := range map[string]struct {
		key    httplimit.KeyFunc
		values func(int) string
		passes int
	}{
		"forged address": {httplimit.ClientAddr(), func(i int) string { return fmt.Sprint("192.0.2.", i) }, 5},
		"no key":         {httplimit.Header("X-Forwarded-For"), func(int) string { return "" }, 5},
		"two long keys":  {httplimit.Header("X-Forwarded-For"), func(i int) string { return fmt.Sprint(long, i%2) }, 10},
		"one route":      {httplimit.Route(mux), func(int) string { return "" }, 5},
	} {
		h, passed := guard(limitedTo(t, "5/min"), httplimit.Config{}, httplimit.Check{Rule: "r", Key: c.key}), 0
		for i := range 20 {
			if get(h, fmt.Sprint("/items/", i), "X-Forwarded-For", c.values(i)).Code == http.StatusOK {
				passed++
			}
		}
		assert.Equal(t, c.passes, passed, name)
	}
}

func TestQueueing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, began := limitedTo(t, "1/s"), time.Now()
		patient, hasty := guard(n, httplimit.Config{MaxWait: 2 * time.Second}, httplimit.Check{Rule: "r"}), guard(n, httplimit.Config{MaxWait: time.Millisecond}, httplimit.Check{Rule: "r"})
		assert.Equal(t, []int{200, 200, 429}, []int{get(patient, "/").Code, get(patient, "/").Code, get(hasty, "/").Code})
		assert.Equal(t, time.Second, time.Since(began))
	})
}

func TestSlotIsHeldWhileTheHandlerRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := guard(limitedTo(t, "1 in flight"), httplimit.Config{}, httplimit.Check{Rule: "r"})
		go get(h, "/slow")
		time.Sleep(59 * time.Second)
		assert.Equal(t, "1", get(h, "/").Header().Get("Retry-After"))
		time.Sleep(2 * time.Second)
		assert.Equal(t, 200, get(h, "/").Code)
	})
}

func TestErrors(t *testing.T) {
	n, open := limitedTo(t, "5/s"), httplimit.Config{FailOpen: true}
	assert.Equal(t, 500, get(guard(n, open, httplimit.Check{Rule: "typo"}), "/").Code)
	assert.Equal(t, 413, get(guard(n, open, httplimit.Check{Rule: "r", Cost: func(*http.Request) int64 { return 6 }}), "/").Code)
	require.NoError(t, n.Close())
	assert.Equal(t, 503, get(guard(n, httplimit.Config{}, httplimit.Check{Rule: "r"}), "/").Code)
	assert.Equal(t, 200, get(guard(n, open, httplimit.Check{Rule: "r"}), "/").Code)
}

type provider struct{ calls int }

func (p *provider) RoundTrip(*http.Request) (*http.Response, error) {
	p.calls++
	return httptest.NewRecorder().Result(), nil
}

func TestTransportPaces(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p provider
		client, began := &http.Client{Transport: httplimit.Transport(limitedTo(t, "2/s", "1 in flight"), &p, httplimit.Check{Rule: "r"})}, time.Now()
		for range 6 {
			res, err := client.Get("http://provider.test/")
			require.NoError(t, err)
			require.NoError(t, res.Body.Close())
		}
		assert.Equal(t, 2*time.Second, time.Since(began))
		client.Timeout = 500 * time.Millisecond
		_, err := client.Get("http://provider.test/") //nolint:bodyclose // there is none
		require.ErrorIs(t, err, ringfence.ErrWaitTooLong)
		assert.Equal(t, 6, p.calls)
	})
}

func TestChecksThatMeetOnOneKeyChargeItOnce(t *testing.T) {
	h := guard(limitedTo(t, "1/h"), httplimit.Config{}, httplimit.Check{Rule: "r", Key: httplimit.Header("From")}, httplimit.Check{Rule: "r", Key: httplimit.Header("To")})
	assert.Equal(t, []int{200, 429}, []int{get(h, "/").Code, get(h, "/").Code})
}

type bodiless struct{}

func (bodiless) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusNoContent}, nil
}

func TestResponseWithoutABodyHoldsNoSlot(t *testing.T) {
	n := limitedTo(t, "1 in flight")
	res, err := (&http.Client{Transport: httplimit.Transport(n, bodiless{}, httplimit.Check{Rule: "r"})}).Get("http://provider.test/")
	require.NoError(t, err)
	assert.Equal(t, 200, get(guard(n, httplimit.Config{}, httplimit.Check{Rule: "r"}), "/").Code)
	assert.NoError(t, res.Body.Close())
}

func ExampleNewMatcher() {
	posts, _ := httplimit.NewMatcher(httplimit.Match{Paths: []string{"/users/{id}/posts"}}, httplimit.Match{Methods: []string{"GET"}})
	checks := []httplimit.Check{{Rule: "writes", Match: posts, Key: httplimit.Param("id")}}
	for _, method := range []string{"POST", "GET"} {
		for _, req := range httplimit.Requests(checks, httptest.NewRequest(method, "/users/ann/posts", nil)) {
			fmt.Println(method, req.Rule, req.Key)
		}
	}
	// Output: POST writes ann
}

func TestPreflightsPassAndMissingKeysAreLoggedOnce(t *testing.T) {
	var log strings.Builder
	h := httplimit.Middleware(limitedTo(t, "1/min"), httplimit.Config{Logger: slog.New(slog.NewTextHandler(&log, nil)), Checks: []httplimit.Check{
		{Rule: "r", Key: httplimit.Header("X-Api-Key")},
	}})(http.NotFoundHandler())
	for range 5 {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodOptions, "/", nil)
		r.Header.Set("Access-Control-Request-Method", "PUT")
		h.ServeHTTP(w, r)
		assert.Equal(t, 404, w.Code)
	}
	assert.Empty(t, log.String())
	assert.Equal(t, []int{404, 429}, []int{get(h, "/").Code, get(h, "/").Code})
	assert.Equal(t, 1, strings.Count(log.String(), "lacks its key"))
}

// refusing answers the first request with a Retry-After.
type refusing struct {
	header  http.Header
	status  int
	refused bool
}

func (p *refusing) RoundTrip(*http.Request) (*http.Response, error) {
	if p.refused {
		return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
	}
	p.refused = true
	return &http.Response{StatusCode: p.status, Header: p.header, Body: http.NoBody}, nil
}

func TestTransportHeedsRetryAfter(t *testing.T) {
	for _, c := range []struct {
		status           int
		retryAfter, date string
		pause            time.Duration
	}{
		{429, "7", "", 7 * time.Second}, {503, "1.5", "", 1500 * time.Millisecond}, {429, "99999999999999999999", "", httplimit.MaxPause},
		{429, "Mon, 04 Jan 2027 10:00:30 GMT", "Mon, 04 Jan 2027 10:00:00 GMT", 30 * time.Second},
		{429, "", "", 0}, {429, "-3", "", 0}, {429, "NaN", "", 0}, {301, "7", "", 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			limits := limitertest.Limits("100/s")
			n := nodetest.Start(t, node.Config{Rules: []ringfence.Rule{{Name: "total", Limits: limits}, {Name: "vendor", Limits: limits}}})
			base := &refusing{status: c.status, header: http.Header{"Retry-After": {c.retryAfter}, "Date": {c.date}}}
			takes := func(vendor string) time.Duration {
				began, req := time.Now(), httptest.NewRequest(http.MethodGet, "/", nil)
				res, err := httplimit.Transport(n, base, httplimit.Check{Rule: "total"}, httplimit.Check{Rule: "vendor", Key: httplimit.Fixed(vendor)}).RoundTrip(req)
				require.NoError(t, err)
				require.NoError(t, res.Body.Close())
				return time.Since(began)
			}
			assert.Equal(t, []time.Duration{0, 0, c.pause}, []time.Duration{takes("a"), takes("b"), takes("a")}, c)
		})
	}
}
