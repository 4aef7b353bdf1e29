package httplimit

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
)

// A Match describes requests. Each list that is not empty must have an item that fits.
type Match struct {
	// Hosts are like "api.example.com" or "*.example.com", without a port.
	Hosts []string
	// Methods are like "POST". "GET" covers "HEAD".
	Methods []string
	// Paths are like "/api" or "/users/{id}/posts". Each stands for what is below it
	// too, unless it ends in "/{$}". Spellings of one path, like "//API", all fit.
	Paths []string
}

// A Matcher picks the requests that a check is for.
type Matcher struct {
	only   conditions
	except []conditions
}

// NewMatcher picks the requests that fit match and none of the exceptions. One that
// could pick no request is an error.
func NewMatcher(match Match, except ...Match) (_ *Matcher, err error) {
	m := &Matcher{except: make([]conditions, len(except))}
	if m.only, err = compile(match); err != nil {
		return nil, err
	}
	for i := range except {
		if m.except[i], err = compile(except[i]); err != nil {
			return nil, err
		}
		if m.except[i].cover(m.only) {
			return nil, errors.New("an exception covers every request that matches")
		}
	}
	return m, nil
}

// HasParam reports whether every request that is picked has a parameter of that name.
func (m *Matcher) HasParam(name string) bool {
	return len(m.only.paths) > 0 && !slices.ContainsFunc(m.only.paths, func(p pattern) bool { return !p.has(name) })
}

// match errs toward limiting: any reading of the path may match, but all must fit an exception.
func (m *Matcher) match(t *target) (params map[string]string, ok bool) {
	if !m.only.fitHostAndMethod(t) || slices.ContainsFunc(m.except, func(c conditions) bool { return c.fitEveryReading(t) }) {
		return nil, false
	}
	for _, path := range t.paths.resolved() {
		for _, p := range m.only.paths {
			if p.fits(path) {
				return p.params(path), true
			}
		}
	}
	return nil, len(m.only.paths) == 0
}

// conditions are a Match, checked and in one spelling.
type conditions struct {
	hosts, methods []string
	paths          []pattern
}

func compile(m Match) (c conditions, err error) {
	if c.hosts, err = parseEach(m.Hosts, parseHost); err != nil {
		return c, err
	}
	if c.methods, err = parseEach(m.Methods, parseMethod); err != nil {
		return c, err
	}
	c.paths, err = parseEach(m.Paths, parsePattern)
	return c, err
}

func parseEach[T any](texts []string, parse func(string) (T, error)) (parsed []T, err error) {
	for _, text := range texts {
		if text = strings.TrimSpace(text); strings.HasPrefix(text, "!") {
			return nil, fmt.Errorf("%.80q can never match, as ! does not negate; list what it excludes under except", text)
		}
		item, err := parse(text)
		if err != nil {
			return nil, err
		}
		parsed = append(parsed, item)
	}
	return parsed, nil
}

func parseHost(text string) (string, error) {
	host := strings.TrimSuffix(strings.ToLower(text), ".")
	for label := range strings.SplitSeq(strings.TrimPrefix(host, "*."), ".") {
		if label == "" || strings.Trim(label, "abcdefghijklmnopqrstuvwxyz0123456789-_") != "" {
			return "", fmt.Errorf("host %.80q should be like api.example.com or *.example.com, in ASCII and without a port; leave it out to match any", text)
		}
	}
	return host, nil
}

// knownMethods are those of HTTP and WebDAV, and those that caches take.
const knownMethods = `GET HEAD POST PUT PATCH DELETE OPTIONS CONNECT TRACE QUERY PURGE BAN LINK UNLINK ACL BASELINE-CONTROL BIND CHECKIN
	CHECKOUT COPY LABEL LOCK MERGE MKACTIVITY MKCALENDAR MKCOL MKREDIRECTREF MKWORKSPACE MOVE ORDERPATCH PROPFIND PROPPATCH REBIND
	REPORT SEARCH UNBIND UNCHECKOUT UNLOCK UPDATE UPDATEREDIRECTREF VERSION-CONTROL`

func parseMethod(text string) (string, error) {
	method := strings.ToUpper(text)
	if !slices.Contains(strings.Fields(knownMethods), method) {
		return "", fmt.Errorf("method %.80q should be like POST, or a list like [GET, POST]; leave it out to match any, and use except to exclude one", text)
	}
	return method, nil
}

func hostOf(text string) string {
	if host, _, err := net.SplitHostPort(text); err == nil {
		text = host
	}
	return strings.TrimSuffix(strings.ToLower(text), ".")
}

func hostFits(want, host string) bool {
	return want == host || want[0] == '*' && strings.HasSuffix(host, want[1:])
}

func methodFits(want, method string) bool {
	return strings.EqualFold(want, method) || want == http.MethodGet && strings.EqualFold(method, http.MethodHead)
}

func anyFits[W, T any](wanted []W, item T, fits func(W, T) bool) bool {
	return len(wanted) == 0 || slices.ContainsFunc(wanted, func(want W) bool { return fits(want, item) })
}

func allFit[T any](wanted, items []T, fits func(want, item T) bool) bool {
	return len(wanted) == 0 || len(items) > 0 && !slices.ContainsFunc(items, func(item T) bool { return !anyFits(wanted, item, fits) })
}

func (c conditions) fitHostAndMethod(t *target) bool {
	return anyFits(c.hosts, t.host, hostFits) && anyFits(c.methods, t.method, methodFits)
}

func (c conditions) fitEveryReading(t *target) bool {
	return c.fitHostAndMethod(t) && !slices.ContainsFunc(t.paths[:], func(path []string) bool { return !anyFits(c.paths, path, pattern.fits) })
}

// cover reports whether every request that fits the others fits these.
func (c conditions) cover(others conditions) bool {
	if len(others.paths) == 0 {
		others.paths = []pattern{{}}
	}
	return allFit(c.hosts, others.hosts, hostFits) && allFit(c.methods, others.methods, methodFits) && allFit(c.paths, others.paths, pattern.covers)
}
