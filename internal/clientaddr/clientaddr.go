// Package clientaddr finds who a request is from, behind proxies.
package clientaddr

import (
	"net/netip"
	"slices"
	"strings"
)

// Proxies are the peers whose X-Forwarded-For is believed.
type Proxies []netip.Prefix

// Parse reads an address with or without a port. It is invalid if text is neither.
func Parse(text string) netip.Addr {
	text = strings.TrimSpace(text)
	ip, err := netip.ParseAddr(strings.Trim(text, "[]"))
	if err != nil {
		withPort, _ := netip.ParseAddrPort(text)
		ip = withPort.Addr()
	}
	return ip.Unmap().WithZone("")
}

// Trust reports whether an address is a proxy's.
func (p Proxies) Trust(ip netip.Addr) bool {
	return slices.ContainsFunc(p, func(prefix netip.Prefix) bool { return prefix.Contains(ip) })
}

// Key is the rightmost address that is not a proxy's: a client can write whatever
// it likes to the left of that. A hop that is no address counts as the proxy that
// wrote it. An IPv6 client has a whole /64 to pick from, so that is its key.
func (p Proxies) Key(peer string, forwardedFor []string) string {
	client := Parse(peer)
	for hops := strings.Join(forwardedFor, ","); hops != "" && p.Trust(client); {
		comma := strings.LastIndexByte(hops, ',')
		hop := Parse(hops[comma+1:])
		if !hop.IsValid() {
			break
		}
		client, hops = hop, hops[:max(comma, 0)]
	}
	switch {
	case !client.IsValid():
		return ""
	case client.Is6():
		return netip.PrefixFrom(client, 64).Masked().String()
	}
	return client.String()
}
