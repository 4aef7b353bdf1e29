package httplimit

import (
	"fmt"
	"go/token"
	"path"
	"slices"
	"strconv"
	"strings"
)

// A pattern is a path in the spelling of net/http's mux.
type pattern struct {
	segments []segment
	// exact leaves out what is below. rest names it.
	exact bool
	rest  string
}

// A segment is a literal text or, if it has a name, a parameter.
type segment struct{ text, name string }

func parsePattern(text string) (p pattern, err error) {
	wrong := fmt.Errorf("path %.80q should be like /api, which matches what is below it too, or like /users/{id}, "+
		"with no other wildcard, and no escape or query", text)
	if !strings.HasPrefix(text, "/") || strings.HasSuffix(text, "$") || strings.Contains(text, ", ") {
		return p, wrong
	}
	parts := split(path.Clean(strings.TrimSuffix(text, "/*") + "/"))
	for i, part := range parts {
		inner := strings.TrimSuffix(strings.TrimPrefix(part, "{"), "}")
		name, isRest := strings.CutSuffix(inner, "...")
		switch isLast := i == len(parts)-1; {
		case !strings.ContainsAny(part, `*?#%;\{}[]^|`) && part[0] != ':':
			p.segments = append(p.segments, segment{text: part})
		case part == "{$}" && isLast:
			p.exact = true
		case part != "{"+inner+"}", !token.IsIdentifier("_" + name), name == "", p.has(name), isRest && !isLast:
			return p, wrong
		case isRest:
			p.rest = name
		default:
			p.segments = append(p.segments, segment{name: name})
		}
	}
	return p, nil
}

func (p pattern) has(name string) bool {
	return p.rest == name || slices.Contains(p.segments, segment{name: name})
}

func (p pattern) fits(path []string) bool {
	if len(path) < len(p.segments) || p.exact && len(path) > len(p.segments) {
		return false
	}
	return slices.EqualFunc(p.segments, path[:len(p.segments)], func(s segment, text string) bool { return s.name != "" || strings.EqualFold(s.text, text) })
}

// covers reports whether every path that fits the other fits p.
func (p pattern) covers(other pattern) bool {
	var example []string // a parameter's text is empty, which only a parameter fits
	for _, s := range other.segments {
		example = append(example, s.text)
	}
	return p.fits(example) && (other.exact || !p.exact)
}

// params is nil if the pattern has none.
func (p pattern) params(path []string) (params map[string]string) {
	set := func(name, value string) {
		if params == nil {
			params = map[string]string{}
		}
		params[name] = value
	}
	for i, s := range p.segments {
		if s.name != "" {
			set(s.name, path[i])
		}
	}
	if p.rest != "" {
		set(p.rest, strings.Join(path[len(p.segments):], "/"))
	}
	return params
}

// readings are what a server may take a path for, in segments. Some decode it before
// they resolve "..", some after, and some resolve nothing.
type readings [3][]string

func (r *readings) resolved() [][]string { return r[:2] }

func readingsOf(uri string) readings {
	if end := strings.IndexAny(uri, "?#"); end >= 0 {
		uri = uri[:end]
	}
	if _, rest, absolute := strings.Cut(uri, "://"); absolute && uri[0] != '/' {
		_, uri, _ = strings.Cut(rest, "/")
	}
	return readings{split(clean(unescape(uri))), unescapeEach(split(path.Clean("/" + uri))), unescapeEach(split(uri))}
}

func split(path string) []string {
	return strings.FieldsFunc(path, func(r rune) bool { return r == '/' })
}

// clean also drops ";parameters" and takes "\" for "/", as some servers do.
func clean(p string) string {
	segments := split(strings.ReplaceAll(p, `\`, "/"))
	for i, s := range segments {
		segments[i], _, _ = strings.Cut(s, ";")
	}
	return path.Clean("/" + strings.Join(segments, "/"))
}

func unescapeEach(segments []string) []string {
	for i := range segments {
		segments[i] = unescape(segments[i])
	}
	return segments
}

// unescape leaves a bad escape as it is. url.PathUnescape would give up on the
// whole path, so one stray "%" would hide all the others.
func unescape(p string) string {
	if !strings.Contains(p, "%") {
		return p
	}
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
