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
	"github.com/ringfence-go/ringfence/internal/guard"
	"github.com/ringfence-go/ringfence/internal/guard/alarm"
	"github.com/ringfence-go/ringfence/internal/request"
)

// Config describes a middleware.
type Config struct {
	// Checks are charged all or none.
	Checks []Check
	// MaxWait queues a request for up to this long before it is denied.
	MaxWait time.Duration
	// Denied writes the answer to a denied request, whose headers are set already.
	// X-Ringfence-Degraded is among them if the quota is not known to be spent.
	// Nil means a 429 in plain text.
	Denied http.Handler
	// FailOpen serves requests when the limiter is closed or, for a remote client,
	// out of reach. Otherwise they get 503. A wrong rule or token always gives 500.
	FailOpen bool
	// Logger is told, sparingly, of errors and of requests that lack a key or an address.
	// Nil means slog.Default().
	Logger *slog.Logger
}

// Middleware answers 429 with Retry-After to requests over a limit, and sets the
// RateLimit and X-RateLimit headers. It holds a slot while the handler runs.
func Middleware(l ringfence.Limiter, cfg Config) func(http.Handler) http.Handler {
	logger, complaints := cmp.Or(cfg.Logger, slog.Default()), &rate.Sometimes{Interval: 10 * time.Second}
	alarms := alarm.NewBoard(logger)
	if cfg.Denied == nil {
		cfg.Denied = statusHandler(http.StatusTooManyRequests)
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			reqs := Requests(cfg.Checks, r.WithContext(alarm.With(r.Context(), alarms)))
			if len(reqs) == 0 && len(cfg.Checks) > 0 {
				next.ServeHTTP(w, r)
				return
			}
			ds, err := request.AllowWithin(r.Context(), l, cfg.MaxWait, reqs...)
			if err != nil {
				if r.Context().Err() == nil {
					complaints.Do(func() { logger.Error("cannot limit a request", "error", err) })
				}
				onError(err, cfg.FailOpen && r.Context().Err() == nil, next).ServeHTTP(w, r)
				return
			}
			if guard.SetHeaders(w.Header(), reqs, ds); !ds.Allowed() {
				cfg.Denied.ServeHTTP(w, r)
				return
			}
			defer guard.KeepSlots(r.Context(), l, reqs, ds)()
			next.ServeHTTP(w, r)
		})
	}
}

func onError(err error, failOpen bool, next http.Handler) http.Handler {
	switch {
	case errors.Is(err, ringfence.ErrCostTooHigh):
		return statusHandler(http.StatusRequestEntityTooLarge)
	case !guard.Unreachable(err):
		return statusHandler(http.StatusInternalServerError)
	case failOpen:
		return next
	}
	return statusHandler(http.StatusServiceUnavailable)
}

func statusHandler(status int) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, http.StatusText(status), status) })
}
