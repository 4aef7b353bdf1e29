package httplimit

import (
	"fmt"
	"io"
	"net/http"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/guard"
)

// Transport paces outbound requests across the fleet: each waits for its turn, as
// ringfence.Limiter's Wait does, and fails unsent if its deadline cannot be met.
// A slot is held until the response's body is closed. A nil base means
// http.DefaultTransport.
func Transport(l ringfence.Limiter, base http.RoundTripper, checks ...Check) http.RoundTripper {
	if base == nil {
		base = http.DefaultTransport
	}
	return &transport{l, base, checks}
}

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
