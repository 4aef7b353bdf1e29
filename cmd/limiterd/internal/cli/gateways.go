package cli

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/config"
	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/envoy"
	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/server"
	"github.com/ringfence-go/ringfence/internal/guard/clientaddr"
)

type gatewayFlags struct {
	TrustedProxies      []network `placeholder:"CIDR" help:"The gateways, and proxies before them, whose word on a client's address is believed."`
	ClientAddressHeader string    `default:"X-Forwarded-For" placeholder:"NAME" help:"The header that they write it in, such as Forwarded, X-Real-IP or CF-Connecting-IP. Default: ${default}."`

	EnvoyOnDegraded      string   `default:"share" enum:"share,deny,allow" help:"The policy for Envoy's rules: share, deny or allow."`
	EnvoyHeaders         bool     `help:"Have Envoy add response headers for the limit, what remains, and the reset."`
	EnvoyHeaderNames     []string `default:"RateLimit-Limit,RateLimit-Remaining,RateLimit-Reset" placeholder:"A,B,C" help:"Their names. Default: ${default}."`
	EnvoyShadow          bool     `help:"Answer OK overall, whatever the descriptors' statuses."`
	EnvoyQuotaMode       bool     `help:"Treat every descriptor as if it had quota_mode."`
	EnvoyDynamicMetadata bool     `help:"Return the request, and the metadata of passing descriptors, as dynamic metadata."`
	EnvoyMergeDomains    bool     `help:"Let several of Envoy's files add to one domain."`
}

type network netip.Prefix

func (n *network) UnmarshalText(data []byte) error {
	text := strings.TrimSpace(string(data))
	prefix, ok := clientaddr.ParseRange(text)
	if !ok {
		return fmt.Errorf("%q is not an address or a network, like 192.0.2.0/24", text)
	}
	*n = network(prefix)
	return nil
}

func (f *gatewayFlags) Validate() error {
	if !httpguts.ValidHeaderFieldName(f.ClientAddressHeader) {
		return fmt.Errorf("--client-address-header: %q is not the name of a header", f.ClientAddressHeader)
	}
	if len(f.EnvoyHeaderNames) != 3 {
		return errors.New("--envoy-header-names needs three: for the limit, what remains, and the reset")
	}
	return nil
}

func (f *gatewayFlags) configOptions() config.Options {
	policies := map[string]ringfence.Policy{"share": ringfence.Share, "deny": ringfence.Deny, "allow": ringfence.Allow}
	return config.Options{MergeDomains: f.EnvoyMergeDomains, OnDegraded: policies[f.EnvoyOnDegraded]}
}

func (f *gatewayFlags) configure(api *server.Config) {
	api.Envoy = envoy.Options{Shadow: f.EnvoyShadow, Quota: f.EnvoyQuotaMode, DynamicMetadata: f.EnvoyDynamicMetadata}
	if f.EnvoyHeaders {
		api.Envoy.Headers = f.EnvoyHeaderNames
	}
	api.Client.Header, api.Alarms.AtGateway = f.ClientAddressHeader, true
	for _, n := range f.TrustedProxies {
		api.Client.TrustedProxies = append(api.Client.TrustedProxies, netip.Prefix(n))
	}
}
