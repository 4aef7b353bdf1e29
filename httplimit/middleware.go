// Package httplimit limits the requests that a net/http server takes, and paces
// those that a client makes.
package httplimit

import (
	"cmp"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"golang.org/x/time/rate"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/calls"
	"github.com/ringfence-go/ringfence/internal/headers"
)

// A Check is one rule that requests must pass.
type Check struct {
	Rule string
	// Key says whose quota it is. Nil means one count for all requests.
	Key KeyFunc
	// Cost weighs a request. Nil means 1.
	Cost func(*http.Request) int64
}

// Config describes a middleware.
type Config struct {
	// Checks are charged all or none.
	Checks []Check
	// MaxWait queues a request for up to this long before it is denied.
	MaxWait time.Duration
	// Denied writes the answer to a denied request, whose headers are set already.
	// Nil means a 429 in plain text.
	Denied http.Handler
	// FailOpen serves requests when the limiter is closed or, for a remote client,
	// out of reach. Otherwise they get 503. A wrong rule or token always gives 500.
	FailOpen bool
	// Logger is told of errors, sparingly. Nil means slog.Default().
	Logger *slog.Logger
}

func requests(checks []Check, r *http.Request) []ringfence.Request {
	reqs := make([]ringfence.Request, len(checks))
	for i, c := range checks {
		reqs[i] = ringfence.Request{Rule: c.Rule, Key: "all"}
		if c.Key != nil {
			reqs[i].Key = calls.FitKey(c.Key(r))
		}
		if c.Cost != nil {
			reqs[i].Cost = c.Cost(r)
		}
	}
	return calls.Distinct(reqs)
}

// Middleware answers 429 with Retry-After to requests over a limit, and sets the
// RateLimit and X-RateLimit headers. It holds a slot while the handler runs.
func Middleware(l ringfence.Limiter, cfg Config) func(http.Handler) http.Handler {
	logger, complaints := cmp.Or(cfg.Logger, slog.Default()), &rate.Sometimes{Interval: 10 * time.Second}
	if cfg.Denied == nil {
		cfg.Denied = statusHandler(http.StatusTooManyRequests)
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			reqs := requests(cfg.Checks, r)
			ds, err := calls.AllowWithin(r.Context(), l, cfg.MaxWait, reqs...)
			if err != nil {
				if r.Context().Err() == nil {
					complaints.Do(func() { logger.Error("cannot limit a request", "error", err) })
				}
				onError(err, cfg.FailOpen && r.Context().Err() == nil, next).ServeHTTP(w, r)
				return
			}
			if headers.Set(w.Header(), reqs, ds); !ds.Allowed() {
				cfg.Denied.ServeHTTP(w, r)
				return
			}
			defer calls.KeepSlots(r.Context(), l, reqs, ds)()
			next.ServeHTTP(w, r)
		})
	}
}

func onError(err error, failOpen bool, next http.Handler) http.Handler {
	switch {
	case errors.Is(err, ringfence.ErrCostTooHigh):
		return statusHandler(http.StatusRequestEntityTooLarge)
	case !calls.Unreachable(err):
		return statusHandler(http.StatusInternalServerError)
	case failOpen:
		return next
	}
	return statusHandler(http.StatusServiceUnavailable)
}

func statusHandler(status int) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, http.StatusText(status), status) })
}
