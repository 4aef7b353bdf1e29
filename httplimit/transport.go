package httplimit

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/guard"
	"github.com/ringfence-go/ringfence/internal/request"
)

// Transport paces outbound requests across the fleet: each waits for its turn, as
// ringfence.Limiter's Wait does, and fails unsent if its deadline cannot be met.
// A slot is held until the response's body is closed. A nil base means
// http.DefaultTransport.
//
// A 429 or 503 with Retry-After pauses the request's keys for the whole fleet, for up to
// MaxPause, and is returned as it came. If any check has a Key, those without one are
// taken for totals that other providers share, and go on.
func Transport(l ringfence.Limiter, base http.RoundTripper, checks ...Check) http.RoundTripper {
	if base == nil {
		base = http.DefaultTransport
	}
	return &transport{l, base, checks}
}

// MaxPause is the longest Retry-After that a Transport heeds.
const MaxPause = 5 * time.Minute

// pauseWithin bounds how long a response waits for the limiter to take a pause.
const pauseWithin = 3 * time.Second

type transport struct {
	limiter ringfence.Limiter
	base    http.RoundTripper
	checks  []Check
}

func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	reqs := Requests(t.checks, r)
	if len(reqs) == 0 && len(t.checks) > 0 {
		return t.base.RoundTrip(r)
	}
	ds, err := t.limiter.WaitAll(r.Context(), reqs...)
	if err != nil {
		if r.Body != nil {
			_ = r.Body.Close() // as every RoundTripper must
		}
		return nil, fmt.Errorf("rate limit: %w", err)
	}
	release := guard.KeepSlots(r.Context(), t.limiter, reqs, ds)
	res, err := t.base.RoundTrip(r)
	if err == nil {
		t.heed(r, res, reqs)
	}
	if err != nil || res.Body == nil {
		release()
		return res, err
	}
	body := releasingBody{res.Body, release}
	if upgraded, ok := res.Body.(io.Writer); ok {
		res.Body = struct {
			releasingBody
			io.Writer
		}{body, upgraded}
	} else {
		res.Body = body
	}
	return res, nil
}

func (t *transport) heed(r *http.Request, res *http.Response, reqs []ringfence.Request) {
	pause := min(retryAfter(res), MaxPause)
	if pause < ringfence.MinWindow {
		return
	}
	keyed := slices.DeleteFunc(slices.Clone(reqs), func(req ringfence.Request) bool {
		return !slices.ContainsFunc(t.checks, func(c Check) bool { return c.Rule == req.Rule && c.Key != nil })
	})
	if len(keyed) > 0 {
		reqs = keyed
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), pauseWithin)
	defer cancel()
	request.Together(len(reqs), func(i int) {
		// Failing that, the next refusal tries again.
		_, _ = t.limiter.Pause(ctx, ringfence.Request{Rule: reqs[i].Rule, Key: reqs[i].Key, For: pause})
	})
}

// retryAfter reads a date against the provider's own clock, where it gives that.
func retryAfter(res *http.Response) time.Duration {
	if res.StatusCode != http.StatusTooManyRequests && res.StatusCode != http.StatusServiceUnavailable {
		return 0
	}
	text := res.Header.Get("Retry-After")
	if seconds, err := strconv.ParseFloat(text, 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, MaxPause.Seconds()) * float64(time.Second))
	}
	until, err := http.ParseTime(text)
	if err != nil {
		return 0
	} else if now, err := http.ParseTime(res.Header.Get("Date")); err == nil {
		return until.Sub(now)
	}
	return time.Until(until)
}

// CloseIdleConnections lets http.Client reach the base.
func (t *transport) CloseIdleConnections() {
	(&http.Client{Transport: t.base}).CloseIdleConnections()
}

type releasingBody struct {
	io.ReadCloser
	release func()
}

func (b releasingBody) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}
