// Package accesslog reads web servers' access logs, for who called and when: the
// Common and Combined formats, and the JSON of Caddy, Traefik, Envoy and nginx.
package accesslog

import (
	"errors"
	"strings"
	"time"

	"github.com/ringfence-go/ringfence/internal/guard/clientaddr"
)

const maxClientBytes = 255

var (
	errReturn = errors.New("it holds a bare carriage return; lines must end in LF or CRLF")
	errClient = errors.New("no address or host name stands where the client should; --client-field says where it is")
	errField  = errors.New("the field that --client-field names holds no address or host name")
)

// A Line is what was read of one request.
type Line struct {
	// Client has one spelling per address.
	Client string
	At     time.Time
	// Field is where the client was found. Rival, if set, is another field that names
	// another address, and may be the true client.
	Field, Rival string
}

// ParseLine reads a line. The client is in the given field or, without one, where
// the format has it.
func ParseLine(text, clientField string) (l Line, err error) {
	// Servers escape control characters, so this would be many lines taken for one.
	if strings.Contains(text, "\r") {
		return l, errReturn
	}
	if strings.HasPrefix(text, "{") {
		return parseJSON(text, clientField)
	}
	if l, err = parseText(text, clientField); err != nil {
		// Syslog and container runtimes put a prefix before JSON too.
		if open := strings.Index(text, `{"`); open > 0 && strings.HasSuffix(text, "}") {
			return parseJSON(text[open:], clientField)
		}
	}
	return l, err
}

func isPlausible(at time.Time) bool { return at.Year() >= 1971 && at.Year() <= 2200 }

// addressIn reads an address, or the first of a forwarded list. It is empty if there is none.
func addressIn(field string) string {
	first, _, _ := strings.Cut(strings.Trim(field, `"`), ",")
	if !strings.ContainsAny(first, ".:") {
		return ""
	}
	if ip := clientaddr.Parse(first); ip.Is4() && !strings.ContainsAny(first, ":[ ") {
		return first // the only spelling that parses
	} else if ip.IsValid() {
		return ip.String()
	}
	return ""
}

// clientIn also takes a host name.
func clientIn(field string) string {
	if address := addressIn(field); address != "" {
		return address
	}
	name := strings.ToLower(strings.Trim(field, `"`))
	if name == "unix:" { // nginx, on a socket
		return name
	}
	if len(name) > maxClientBytes || strings.HasPrefix(name, "-") || strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789.-_") != "" {
		return ""
	}
	return name
}
