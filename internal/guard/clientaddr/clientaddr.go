// Package clientaddr finds who a request is from, behind proxies.
package clientaddr

import (
	"cmp"
	"log/slog"
	"net/netip"
	"slices"
	"strings"

	"github.com/ringfence-go/ringfence/internal/guard/alarm"
)

// DefaultIPv6Prefix is what one subscriber has to pick addresses from, at least.
const DefaultIPv6Prefix = 64

// A Finder is documented as httplimit.Client, which has the same fields.
type Finder struct {
	TrustedProxies []netip.Prefix
	Header         string
	IPv6Prefix     int
}

// HeaderName is the header that proxies write the client's address in.
func (f Finder) HeaderName() string { return cmp.Or(f.Header, "X-Forwarded-For") }

// Trusts reports whether an address is a proxy's.
func (f Finder) Trusts(ip netip.Addr) bool {
	return slices.ContainsFunc(f.TrustedProxies, func(prefix netip.Prefix) bool { return prefix.Contains(ip) })
}

// Find returns the key of the rightmost address that is not a proxy's: a client can
// write whatever it likes to the left of that. A hop that is no address counts as the
// proxy that wrote it.
func (f Finder) Find(peer string, header []string, alarms *alarm.Board) string {
	client, hops := Parse(peer), strings.Join(header, ",")
	for hops != "" && f.Trusts(client) {
		comma := strings.LastIndexByte(hops, ',')
		hop := f.parseHop(hops[comma+1:])
		if !hop.IsValid() {
			break
		}
		client, hops = hop, hops[:max(comma, 0)]
	}
	if f.Trusts(client) {
		alarms.Raise(alarm.NoClientAddress, "a trusted proxy named no client, so the request counts as the proxy's own; "+
			"if it uses another header, such as Forwarded or X-Real-IP, name that one", slog.String("header", f.HeaderName()))
	} else if hops != "" && (client.IsPrivate() || client.IsLoopback() || alarms != nil && alarms.AtGateway && client == Parse(peer)) {
		alarms.Raise(alarm.UntrustedProxy, "a proxy is not trusted, so its clients share one count; list it among the trusted ones, in limiterd with --trusted-proxies")
	}
	return f.Key(client)
}

// parseHop reads one element of the header. Those of RFC 7239 are like for="[::1]:80";proto=https.
func (f Finder) parseHop(hop string) netip.Addr {
	if !strings.EqualFold(f.Header, "Forwarded") {
		return Parse(hop)
	}
	for pair := range strings.SplitSeq(hop, ";") {
		if name, value, _ := strings.Cut(pair, "="); strings.EqualFold(strings.TrimSpace(name), "for") {
			return Parse(strings.Trim(value, `" `))
		}
	}
	return netip.Addr{}
}

// Key spells an address as the key of its count. It is empty for an invalid one.
func (f Finder) Key(ip netip.Addr) string {
	if !ip.IsValid() {
		return ""
	}
	// Behind NAT64 (RFC 6052 and 8215) all IPv4 clients are in one /64, and differ in the last four bytes.
	if b := ip.As16(); [4]byte(b[:]) == [4]byte{0, 0x64, 0xff, 0x9b} {
		if [8]byte(b[4:]) != [8]byte{} {
			return ip.String()
		}
		ip = netip.AddrFrom4([4]byte(b[12:]))
	}
	bits := f.IPv6Prefix
	if bits < 1 || bits > 128 {
		bits = DefaultIPv6Prefix
	}
	if ip.Is4() || bits == 128 {
		return ip.String()
	}
	return netip.PrefixFrom(ip, bits).Masked().String()
}

// KeyOfText is Key for a header's value that is an IPv6 address, and leaves any other alone.
func (f Finder) KeyOfText(text string) string {
	if strings.Count(text, ":") < 2 {
		return text
	}
	return cmp.Or(f.Key(Parse(text)), text)
}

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

// ParseRange reads a range like 192.0.2.0/24, or an address as a range of one.
func ParseRange(text string) (_ netip.Prefix, ok bool) {
	prefix, err := netip.Prefix{}, error(nil)
	if strings.Contains(text, "/") {
		prefix, err = netip.ParsePrefix(text)
	} else {
		var ip netip.Addr
		ip, err = netip.ParseAddr(text)
		prefix = netip.PrefixFrom(ip, ip.BitLen())
	}
	if prefix.Addr().Is4In6() && prefix.Bits() >= 96 {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
	}
	return prefix.Masked(), err == nil
}
