package rules

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/httplimit"
	"github.com/ringfence-go/ringfence/internal/yamlfile"
)

// A Route says which HTTP requests a rule is for, and whose quota they spend.
type Route struct {
	Rule string
	httplimit.Match
	Except []httplimit.Match
	// Header or Param holds the key, if set. Otherwise the key is the client's
	// address or, if Shared, the same for all.
	Header, Param string
	Shared        bool
	WithoutKey    WithoutKey
	// IPv6Prefix is how many leading bits tell IPv6 clients apart. Zero means 64.
	IPv6Prefix int
}

// WithoutKey says what a request that lacks its key counts as.
type WithoutKey uint8

// The choices. With none made, such requests share a count, and the log says so.
const (
	Share WithoutKey = iota + 1
	ByAddress
	Skip
)

// Check is the route as the middleware and limiterd's gateway endpoints apply it.
func (r Route) Check(client httplimit.Client) (httplimit.Check, error) {
	matcher, err := httplimit.NewMatcher(r.Match, r.Except...)
	if err != nil {
		return httplimit.Check{}, err
	}
	if r.IPv6Prefix != 0 {
		client.IPv6Prefix = r.IPv6Prefix
	}
	c := httplimit.Check{Rule: r.Rule, Match: matcher, WithoutKey: map[WithoutKey]httplimit.KeyFunc{
		Share: httplimit.Fixed("(none)"), ByAddress: client.Addr(), Skip: httplimit.Fixed(""),
	}[r.WithoutKey]}
	switch {
	case r.Header != "":
		c.Key = client.FromHeader(r.Header)
	case r.Param != "" && !matcher.HasParam(r.Param):
		return c, fmt.Errorf("the key is the parameter %.40q, so every path in match must have it, like /users/{%.40[1]s}", r.Param)
	case r.Param != "":
		c.Key = httplimit.Param(r.Param)
	case r.WithoutKey != 0:
		return c, errors.New("without_key is for a key from a header or a parameter")
	case !r.Shared:
		c.Key = client.Addr()
	}
	return c, nil
}

// routeReader gathers the fields of a rule that make its Route.
type routeReader struct {
	Route
	given bool
}

func (f *routeReader) addTo(fields yamlfile.Fields) yamlfile.Fields {
	for name, read := range (yamlfile.Fields{
		"match": func(v yamlfile.Value) error { return readMatch(v, "match", &f.Match) }, "except": f.readExcept,
		"key": f.readKey, "without_key": f.readWithoutKey, "ipv6_prefix": f.readIPv6Prefix,
	}) {
		fields[name] = func(v yamlfile.Value) error {
			f.given = true
			return read(v)
		}
	}
	return fields
}

func (f *routeReader) validate(r ringfence.Rule) error {
	if r.HasSlots() {
		return errors.New("a gateway does not say when a request ends, so a rule with match or key cannot limit calls in flight")
	}
	_, err := f.Check(httplimit.Client{})
	return err
}

func readMatch(v yamlfile.Value, what string, into *httplimit.Match) error {
	list := func(name string, field func(*httplimit.Match) *[]string) func(yamlfile.Value) error {
		return func(v yamlfile.Value) error {
			for _, item := range v.Items() {
				text, err := item.Text(name)
				if err != nil {
					return err
				}
				var alone httplimit.Match // checked by itself, for its line
				*field(&alone), *field(into) = []string{text}, append(*field(into), text)
				if _, err := httplimit.NewMatcher(alone); err != nil {
					return item.Wrap(err)
				}
			}
			if len(*field(into)) == 0 {
				return v.Errorf("%s is an empty list; leave it out to match any", name)
			}
			return nil
		}
	}
	return v.Read(what, yamlfile.Fields{
		"host":   list("host", func(m *httplimit.Match) *[]string { return &m.Hosts }),
		"method": list("method", func(m *httplimit.Match) *[]string { return &m.Methods }),
		"path":   list("path", func(m *httplimit.Match) *[]string { return &m.Paths }),
	})
}

func (f *routeReader) readExcept(v yamlfile.Value) error {
	for _, item := range v.Items() {
		f.Except = append(f.Except, httplimit.Match{})
		if err := readMatch(item, "except", &f.Except[len(f.Except)-1]); err != nil {
			return err
		}
	}
	return nil
}

func (f *routeReader) readKey(v yamlfile.Value) (err error) {
	if !v.IsMap() {
		text, _ := v.Text("key")
		if f.Shared = strings.EqualFold(text, "all"); f.Shared || strings.EqualFold(text, "client_address") {
			return nil
		}
	} else if err := v.Read("key", yamlfile.Fields{
		"header": func(v yamlfile.Value) (err error) { f.Header, err = v.Text("header"); return },
		"param":  func(v yamlfile.Value) (err error) { f.Param, err = v.Text("param"); return },
	}); err != nil {
		return err
	}
	if f.Param != "" && f.Header == "" || f.Param == "" && httpguts.ValidHeaderFieldName(f.Header) {
		return nil
	}
	return v.Errorf("key must be client_address, all, or like {header: X-Api-Key} or {param: id}")
}

func (f *routeReader) readWithoutKey(v yamlfile.Value) error {
	position, err := choose[WithoutKey](v, "without_key", "share", "client_address", "skip")
	f.WithoutKey = Share + position
	return err
}

func (f *routeReader) readIPv6Prefix(v yamlfile.Value) (err error) {
	text, _ := v.Text("")
	if f.IPv6Prefix, err = strconv.Atoi(strings.TrimPrefix(text, "/")); err != nil || f.IPv6Prefix < 1 || f.IPv6Prefix > 128 {
		return v.Errorf("ipv6_prefix must be a number of bits from 1 to 128, like 56")
	}
	return nil
}
