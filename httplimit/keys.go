package httplimit

import (
	"net/http"
	"net/netip"
	"slices"

	"github.com/ringfence-go/ringfence/internal/clientaddr"
)

// A KeyFunc says whose quota a request spends. Requests for which it gives ""
// share one count, under the key "(none)", so that none escapes the limit.
type KeyFunc func(*http.Request) string

// ClientAddr keys by the client's address, and an IPv6 client by its /64.
// X-Forwarded-For is believed only as far back as the given proxies wrote it.
func ClientAddr(trustedProxies ...netip.Prefix) KeyFunc {
	proxies := clientaddr.Proxies(slices.Clone(trustedProxies))
	return func(r *http.Request) string { return proxies.Key(r.RemoteAddr, r.Header.Values("X-Forwarded-For")) }
}

// Header keys by a header's first value. A client can make those up, so check
// the header before the limit, or add a limit by address.
func Header(name string) KeyFunc {
	if http.CanonicalHeaderKey(name) == "Host" { // which net/http keeps apart
		return func(r *http.Request) string { return r.Host }
	}
	return func(r *http.Request) string { return r.Header.Get(name) }
}

// Route keys by the pattern that mux has for the request, like "GET /items/{id}".
func Route(mux *http.ServeMux) KeyFunc {
	return func(r *http.Request) string {
		_, pattern := mux.Handler(r)
		return pattern
	}
}
