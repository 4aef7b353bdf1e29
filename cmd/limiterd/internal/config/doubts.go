package config

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/guard/clientaddr"
	"github.com/ringfence-go/ringfence/rules"
)

// doubts lists what is valid in a rule, but is unlikely to work at a gateway.
func doubts(r ringfence.Rule, route rules.Route) (doubts []string) {
	if strings.Contains(route.Header, "_") {
		doubts = append(doubts, fmt.Sprintf("takes its key from %s, but nginx drops headers with an underscore unless underscores_in_headers is on", route.Header))
	}
	if route.Header != "" || route.Param != "" || route.Shared {
		return doubts
	}
	bits := cmp.Or(route.IPv6Prefix, clientaddr.DefaultIPv6Prefix)
	for i, o := range r.Overrides {
		addresses, ok := clientaddr.ParseRange(o.Key)
		if !ok && !strings.HasSuffix(o.Key, "*") || addresses.Addr().Is6() && addresses.Bits() > bits {
			return append(doubts, fmt.Sprintf("counts by address, so no client at a gateway can match its override %d; "+
				"write an address or a range like 198.51.100.0/24, and an IPv6 client as its /%d", i+1, bits))
		}
	}
	return doubts
}
