package httplimit

import (
	"cmp"
	"net/http"
	"net/netip"
	"slices"

	"github.com/ringfence-go/ringfence/internal/guard/alarm"
	"github.com/ringfence-go/ringfence/internal/guard/clientaddr"
)

// A KeyFunc says whose quota a request spends, or gives "" if the request does not
// say. [Check.WithoutKey] decides what happens then.
type KeyFunc func(*http.Request) string

// A Client says how to find the address that a request is from.
type Client struct {
	// TrustedProxies are the peers whose Header is believed.
	TrustedProxies []netip.Prefix
	// Header is where they write the client's address: Forwarded, or any header that
	// holds an address or a list of them. Empty means X-Forwarded-For.
	Header string
	// IPv6Prefix is how many leading bits tell IPv6 clients apart, from 1 to 128.
	// Anything else means 64.
	IPv6Prefix int
}

// Addr keys by the rightmost address that is not a trusted proxy's. A client behind
// NAT64 counts by its IPv4 address.
func (c Client) Addr() KeyFunc {
	c.TrustedProxies = slices.Clone(c.TrustedProxies)
	finder := clientaddr.Finder(c)
	return func(r *http.Request) string {
		return finder.Find(r.RemoteAddr, r.Header.Values(finder.HeaderName()), alarm.From(r.Context()))
	}
}

// ClientAddr is [Client.Addr] for proxies that write X-Forwarded-For.
func ClientAddr(trustedProxies ...netip.Prefix) KeyFunc {
	return Client{TrustedProxies: trustedProxies}.Addr()
}

// FromHeader is [Header] with this client's IPv6Prefix.
func (c Client) FromHeader(name string) KeyFunc {
	if name = http.CanonicalHeaderKey(name); name == "Host" { // which net/http keeps apart
		return func(r *http.Request) string { return hostOf(r.Host) }
	}
	return func(r *http.Request) string { return clientaddr.Finder(c).KeyOfText(r.Header.Get(name)) }
}

// Header keys by a header's first value, and by the /64 if that is an IPv6 address.
// A client can make those up, so check the header before the limit, or add a limit
// by address.
func Header(name string) KeyFunc { return Client{}.FromHeader(name) }

// Param keys by a parameter in the path of the check's Match, like {id}, or else in
// the pattern of the mux that the middleware is mounted under.
func Param(name string) KeyFunc {
	return func(r *http.Request) string {
		params, _ := r.Context().Value(paramsKey{}).(map[string]string)
		return cmp.Or(params[name], r.PathValue(name))
	}
}

// Route keys by the pattern that mux has for the request, like "GET /items/{id}".
func Route(mux *http.ServeMux) KeyFunc {
	return func(r *http.Request) string {
		_, pattern := mux.Handler(r)
		return pattern
	}
}

// Fixed gives every request the same key.
func Fixed(key string) KeyFunc { return func(*http.Request) string { return key } }
