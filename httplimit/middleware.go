// Package httplimit limits the requests that a net/http server takes, and paces
// those that a client makes.
package httplimit

import (
	"cmp"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/felixge/httpsnoop"
	"golang.org/x/time/rate"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/guard"
	"github.com/ringfence-go/ringfence/internal/guard/alarm"
	"github.com/ringfence-go/ringfence/internal/request"
)

// Config describes a middleware.
type Config struct {
	// Checks are charged all or none.
	Checks []Check
	// Skip picks requests that pass unchecked and uncounted.
	Skip func(*http.Request) bool
	// MaxWait queues a request for up to this long before it is denied.
	MaxWait time.Duration
	// Refused writes the answer to every request that is not served. The headers of a denial are
	// set already, and X-Ringfence-Degraded is among them if the quota is not known to be spent.
	// Nil means Denied for a denial, and otherwise the Refusal's status in plain text.
	Refused func(http.ResponseWriter, *http.Request, Refusal)
	// Denied is for an answer that is the same for every denial. Nil means a 429 in plain text.
	Denied http.Handler
	// FailOpen serves requests when the limiter is closed or, for a remote client,
	// out of reach. Otherwise they get 503. A wrong rule or token always gives 500.
	FailOpen bool
	// Logger is told, sparingly, of errors and of requests that lack a key or an address.
	// Nil means slog.Default().
	Logger *slog.Logger
}

// A Refusal says why a request is not served.
type Refusal struct {
	// Status is 429 for a denial, 413 for a cost above the limit, 503 if the limiter is out of reach, and otherwise 500.
	Status int
	// Requests are what the checks asked for. A denial has a Decision for each, and anything else has Err.
	Requests  []ringfence.Request
	Decisions ringfence.Decisions
	Err       error
}

type middleware struct {
	Config
	limiter    ringfence.Limiter
	alarms     *alarm.Board
	complaints rate.Sometimes
}

// Middleware answers 429 with Retry-After to requests over a limit, and sets the
// RateLimit and X-RateLimit headers. It holds a slot while the handler runs.
func Middleware(l ringfence.Limiter, cfg Config) func(http.Handler) http.Handler {
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	m := &middleware{cfg, l, alarm.NewBoard(cfg.Logger), rate.Sometimes{Interval: 10 * time.Second}}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { m.serve(w, r, next) })
	}
}

func (m *middleware) serve(w http.ResponseWriter, r *http.Request, next http.Handler) {
	var charges []guard.Charge[int]
	skips := m.Skip != nil && m.Skip(r)
	if !skips {
		charges = chargesOf(m.Checks, r.WithContext(alarm.With(r.Context(), m.alarms)))
	}
	if skips || len(charges) == 0 && len(m.Checks) > 0 {
		next.ServeHTTP(w, r)
		return
	}
	reqs := guard.Requests(charges)
	ds, err := request.AllowWithin(r.Context(), m.limiter, m.MaxWait, reqs...)
	if err != nil {
		m.fail(w, r, next, Refusal{Status: statusOf(err), Requests: reqs, Err: err})
		return
	}
	if guard.SetHeaders(w.Header(), reqs, ds); !ds.Allowed() {
		m.refuse(w, r, Refusal{Status: http.StatusTooManyRequests, Requests: reqs, Decisions: ds})
		return
	}
	defer guard.KeepSlots(r.Context(), m.limiter, reqs, ds)()
	if !slices.ContainsFunc(reqs, func(req ringfence.Request) bool { return req.Reserve }) {
		next.ServeHTTP(w, r)
		return
	}
	// A handler that gives up on a client which has gone writes nothing, and that is no success.
	if response := httpsnoop.CaptureMetrics(next, w, r); r.Context().Err() == nil || response.Written > 0 || response.Code != http.StatusOK {
		m.complain("cannot settle a request", guard.Settle(r.Context(), m.limiter, charges, reqs, ds, response.Code))
	}
}

func (m *middleware) complain(what string, err error) {
	if err != nil {
		m.complaints.Do(func() { m.Logger.Error(what, "error", err) })
	}
}

func (m *middleware) fail(w http.ResponseWriter, r *http.Request, next http.Handler, why Refusal) {
	waiting := r.Context().Err() == nil
	if waiting {
		m.complain("cannot limit a request", why.Err)
	}
	if waiting && m.FailOpen && why.Status == http.StatusServiceUnavailable {
		next.ServeHTTP(w, r)
	} else {
		m.refuse(w, r, why)
	}
}

func (m *middleware) refuse(w http.ResponseWriter, r *http.Request, why Refusal) {
	switch {
	case m.Refused != nil:
		m.Refused(w, r, why)
	case m.Denied != nil && why.Err == nil:
		m.Denied.ServeHTTP(w, r)
	default:
		http.Error(w, http.StatusText(why.Status), why.Status)
	}
}

func statusOf(err error) int {
	switch {
	case errors.Is(err, ringfence.ErrCostTooHigh):
		return http.StatusRequestEntityTooLarge
	case guard.Unreachable(err):
		return http.StatusServiceUnavailable
	}
	return http.StatusInternalServerError
}
