package httplimit_test

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/httplimit"
	"github.com/ringfence-go/ringfence/internal/testkit/limitertest"
)

func answerTo(h http.Handler, path string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return w
}

func TestRefusedCoversEveryRefusal(t *testing.T) {
	var last httplimit.Refusal
	n := limitedTo(t, "1/h")
	h := guard(n, httplimit.Config{
		Skip: func(r *http.Request) bool { return r.URL.Path == "/skipped" },
		Refused: func(w http.ResponseWriter, _ *http.Request, why httplimit.Refusal) {
			last = why
			w.WriteHeader(http.StatusTeapot)
		},
	}, httplimit.Check{Rule: "r", Cost: func(r *http.Request) int64 {
		return map[string]int64{"/free": ringfence.Free, "/dear": 2, "/wrong": -1}[r.URL.Path]
	}})
	for _, path := range []string{"/free", "/skipped", "/", "/free", "/skipped"} {
		assert.Equal(t, 200, answerTo(h, path).Code, path)
	}
	for path, status := range map[string]int{"/": 429, "/dear": 413, "/wrong": 500} {
		assert.Equal(t, http.StatusTeapot, answerTo(h, path).Code)
		assert.Equal(t, status, last.Status)
		assert.Equal(t, status == 429, len(last.Decisions) == 1 && last.Err == nil)
	}
	require.NoError(t, n.Close())
	answerTo(h, "/")
	assert.Equal(t, 503, last.Status)
}

func TestNoTwoPoliciesShareAName(t *testing.T) {
	n := limitedTo(t, "5/min")
	outer := httplimit.Middleware(n, httplimit.Config{Checks: []httplimit.Check{{Rule: "r"}}})
	h := outer(guard(n, httplimit.Config{}, httplimit.Check{Rule: "r", Key: httplimit.Fixed("a")}, httplimit.Check{Rule: "r", Key: httplimit.Fixed("b")}))
	assert.Equal(t, []string{`"r";q=5;w=60`, `"r-2";q=5;w=60, "r-3";q=5;w=60`}, answerTo(h, "/").Header().Values("RateLimit-Policy"))
}

func TestAPanicStaysCharged(t *testing.T) {
	limit := httplimit.Middleware(limitedTo(t, "1/h"), httplimit.Config{Logger: slog.New(slog.DiscardHandler), Checks: []httplimit.Check{{Rule: "r", Settle: httplimit.CountOnly(401)}}})
	h := limit(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic("a fault") }))
	assert.Panics(t, func() { answerTo(h, "/") })
	assert.Equal(t, 429, answerTo(h, "/").Code)
}

func TestTwoChecksOnOneKeyKeepTheLimitsOfBoth(t *testing.T) {
	under := func(spellings ...string) httplimit.Check {
		return httplimit.Check{Rule: "r", Limits: func(*http.Request) []ringfence.Limit { return limitertest.Limits(spellings...) }}
	}
	h := guard(limitedTo(t, "9/h"), httplimit.Config{}, under("5/h"), under("2/h", "7/day"))
	for _, status := range []int{200, 200, 429} {
		assert.Equal(t, status, answerTo(h, "/").Code)
	}
}
