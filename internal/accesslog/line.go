// Package accesslog reads web servers' access logs in the Common and Combined
// formats, for who called and when.
package accesslog

import (
	"errors"
	"net/netip"
	"strings"
	"time"
)

const (
	timeLayout     = "2/Jan/2006:15:04:05 -0700"
	maxClientBytes = 255
)

var (
	errShape  = errors.New(`it is not of the form: client - user [time] "request"`)
	errTime   = errors.New("its time is not like [17/May/2015:10:05:03 +0000], between 1971 and 2200")
	errReturn = errors.New("it holds a bare carriage return; lines must end in LF or CRLF")
	errClient = errors.New("it does not start with an address or a host name")
)

// ParseLine returns the client, in one spelling per address, and the time.
func ParseLine(line string) (client string, at time.Time, err error) {
	// Servers escape control characters, so this would be many lines taken for one.
	if strings.Contains(line, "\r") {
		return "", at, errReturn
	}
	// The user name is the client's to choose, and may hold brackets. Servers
	// escape its quotes, so the time is what stands before the first bare one.
	head, _, found := strings.Cut(line, `] "`)
	open := strings.LastIndex(head, " [")
	if !found || open < 0 {
		return "", at, errShape
	}
	if at, err = time.Parse(timeLayout, head[open+2:]); err != nil || at.Year() < 1971 || at.Year() > 2200 {
		return "", at, errTime
	}
	fields := strings.Fields(head[:open])
	if len(fields) < 3 {
		return "", at, errShape
	}
	for i, field := range fields[:len(fields)-2] {
		if isClient(fields, i) {
			client, err = normalize(field)
			return client, at, err
		}
	}
	return "", at, errClient
}

// isClient passes over a virtual host, and over what syslog or a container runtime
// puts before a line. Behind those any word would pass for a host name, so it takes
// only an address.
func isClient(fields []string, i int) bool {
	beforeIdent := fields[i+1] == "-"
	switch {
	case i == 0:
		return beforeIdent || len(fields) == 3 || isAddress(fields[0])
	case i == 1 && (beforeIdent || len(fields) == 4):
		return true
	}
	return (beforeIdent || strings.HasSuffix(fields[i], ",")) && isAddress(fields[i])
}

func address(field string) (netip.Addr, bool) {
	field = strings.TrimSuffix(field, ",") // the first of a forwarded list
	if ip, err := netip.ParseAddr(field); err == nil {
		return ip, true
	}
	if withPort, err := netip.ParseAddrPort(field); err == nil {
		return withPort.Addr(), true
	}
	ip, err := netip.ParseAddr(strings.Trim(field, "[]"))
	return ip, err == nil
}

func isAddress(field string) bool {
	_, ok := address(field)
	return ok
}

func normalize(field string) (string, error) {
	if ip, ok := address(field); ok {
		return ip.Unmap().WithZone("").String(), nil
	}
	name := strings.ToLower(field)
	if name == "unix:" { // nginx, on a socket
		return name, nil
	}
	if len(name) > maxClientBytes || name[0] == '-' || strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789.-_") != "" {
		return "", errClient
	}
	return name, nil
}
