// Package gateway finds the rules for a request that a reverse proxy asks about.
package gateway

import (
	"errors"
	"net"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/calls"
	"github.com/ringfence-go/ringfence/internal/clientaddr"
	"github.com/ringfence-go/ringfence/rules"
)

// Requests returns one request per matching route, for the client's request that
// r describes. Without the description, every rule could be dodged.
func Requests(routes []rules.Route, proxies clientaddr.Proxies, r *http.Request) (reqs []ringfence.Request, err error) {
	method, host, uri := strings.ToUpper(r.Header.Get("X-Forwarded-Method")), hostOf(r.Header.Get("X-Forwarded-Host")), r.Header.Get("X-Forwarded-Uri")
	if method == "" || uri == "" || host == "" && slices.ContainsFunc(routes, func(r rules.Route) bool { return len(r.Hosts) > 0 }) {
		return nil, errors.New("the gateway must send X-Forwarded-Method, X-Forwarded-Host and X-Forwarded-Uri")
	}
	paths := readings(uri)
	for _, route := range routes {
		if !matches(route.Methods, func(m string) bool { return m == method || m == http.MethodGet && method == http.MethodHead }) ||
			!matches(route.Hosts, func(h string) bool { return h == host || h[0] == '*' && strings.HasSuffix(host, h[1:]) }) ||
			!matches(route.Paths, func(p string) bool { return isBelow(paths[0], p) || isBelow(paths[1], p) }) {
			continue
		}
		var key string
		switch {
		case route.Shared:
			key = "all"
		case strings.EqualFold(route.Header, "Host"):
			key = host
		case route.Header != "":
			key = r.Header.Get(route.Header)
		default:
			key = proxies.Key(r.RemoteAddr, r.Header.Values("X-Forwarded-For"))
		}
		reqs = append(reqs, ringfence.Request{Rule: route.Rule, Key: calls.FitKey(key)})
	}
	return reqs, nil
}

func matches(patterns []string, match func(string) bool) bool {
	return len(patterns) == 0 || slices.ContainsFunc(patterns, match)
}

func isBelow(p, root string) bool {
	rest, ok := strings.CutPrefix(p, root)
	return ok && (rest == "" || rest[0] == '/' || root == "/")
}

func hostOf(text string) string {
	if host, _, err := net.SplitHostPort(text); err == nil {
		text = host
	}
	return strings.TrimSuffix(strings.ToLower(text), ".")
}

// readings returns what the server behind the gateway may take the path for. Some
// decode it before they resolve "..", and some after; a rule applies to either.
func readings(uri string) [2]string {
	if end := strings.IndexAny(uri, "?#"); end >= 0 {
		uri = uri[:end]
	}
	if _, rest, absolute := strings.Cut(uri, "://"); absolute && uri[0] != '/' {
		_, uri, _ = strings.Cut(rest, "/")
	}
	return [2]string{strings.ToLower(clean(unescape(uri))), strings.ToLower(unescape(path.Clean("/" + uri)))}
}

// clean also drops ";parameters" and takes "\" for "/", as some servers do.
func clean(p string) string {
	segments := strings.Split(strings.ReplaceAll(p, `\`, "/"), "/")
	for i, s := range segments {
		segments[i], _, _ = strings.Cut(s, ";")
	}
	return path.Clean("/" + strings.Join(segments, "/"))
}

// unescape leaves a bad escape as it is. url.PathUnescape would give up on the
// whole path, so one stray "%" would hide all the others.
func unescape(p string) string {
	var b strings.Builder
	for i := 0; i < len(p); i++ {
		c := p[i]
		if c == '%' && i+2 < len(p) {
			if decoded, err := strconv.ParseUint(p[i+1:i+3], 16, 8); err == nil {
				c, i = byte(decoded), i+2
			}
		}
		b.WriteByte(c)
	}
	return b.String()
}
