package grpclimit

import (
	"context"
	"net/netip"
	"slices"

	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/ringfence-go/ringfence/internal/guard/alarm"
	"github.com/ringfence-go/ringfence/internal/guard/clientaddr"
)

// A KeyFunc says whose quota a call spends. Calls for which it gives "" share one
// count, under the key "(none)", so that none escapes the limit.
type KeyFunc func(ctx context.Context, method string) string

// A Client says how to find the address that a call is from.
type Client struct {
	// TrustedProxies are the peers whose Header is believed.
	TrustedProxies []netip.Prefix
	// Header is the metadata field where they write the client's address. Empty means x-forwarded-for.
	Header string
	// IPv6Prefix is how many leading bits tell IPv6 clients apart, from 1 to 128.
	// Anything else means 64.
	IPv6Prefix int
}

// Addr keys by the rightmost address that is not a trusted proxy's.
func (c Client) Addr() KeyFunc {
	c.TrustedProxies = slices.Clone(c.TrustedProxies)
	finder := clientaddr.Finder(c)
	return func(ctx context.Context, _ string) string {
		p, ok := peer.FromContext(ctx)
		if !ok {
			return ""
		}
		return finder.Find(p.Addr.String(), metadata.ValueFromIncomingContext(ctx, finder.HeaderName()), alarm.From(ctx))
	}
}

// ClientAddr is [Client.Addr] for proxies that write x-forwarded-for.
func ClientAddr(trustedProxies ...netip.Prefix) KeyFunc {
	return Client{TrustedProxies: trustedProxies}.Addr()
}

// Metadata keys by the first value of a metadata field, and by the /64 if that is an IPv6 address.
func Metadata(name string) KeyFunc {
	return func(ctx context.Context, _ string) string {
		if values := metadata.ValueFromIncomingContext(ctx, name); len(values) > 0 {
			return clientaddr.Finder{}.KeyOfText(values[0])
		}
		return ""
	}
}

// Method keys by the full name of the method.
func Method() KeyFunc { return func(_ context.Context, method string) string { return method } }
