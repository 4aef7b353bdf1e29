package rules

import (
	"errors"
	"path"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/yamlfile"
)

// A Route says which requests at a gateway a rule is for, and whose quota they
// spend. An empty list matches everything.
type Route struct {
	Rule string
	// Hosts are in lower case, and may start with "*.".
	Hosts []string
	// Methods are in upper case.
	Methods []string
	// Paths are clean and in lower case. Each stands for what is below it too.
	Paths []string
	// Header holds the key, if set. Otherwise the key is the client's address or,
	// if Shared, the same for all.
	Header string
	Shared bool
}

type routeFields struct {
	Route
	given bool
}

func (f *routeFields) of(r ringfence.Rule) Route {
	f.Rule = r.Name
	return f.Route
}

func (f *routeFields) check(r ringfence.Rule) error {
	if f.given && r.HasSlots() {
		return errors.New("a gateway does not say when a request ends, so a rule with match or key cannot limit calls in flight")
	}
	return nil
}

func (f *routeFields) readMatch(v yamlfile.Value) error {
	f.given = true
	return v.Read("match", yamlfile.Fields{
		"host": readList(&f.Hosts, "host", "like api.example.com or *.example.com, without a port", func(host string) (string, bool) {
			host = strings.TrimSuffix(strings.ToLower(host), ".")
			return host, !strings.ContainsAny(strings.TrimPrefix(host, "*."), "*/:, ")
		}),
		"method": readList(&f.Methods, "method", "like POST, or a list like [GET, POST]", func(method string) (string, bool) {
			return strings.ToUpper(method), httpguts.ValidHeaderFieldName(method) && !strings.ContainsAny(method, "*|")
		}),
		"path": readList(&f.Paths, "path", "like /api, which matches what is below it too, with no wildcard, parameter, escape or query", func(p string) (string, bool) {
			clean := path.Clean(strings.ToLower(strings.TrimSuffix(p+"/", "/*/") + "/"))
			return clean, strings.HasPrefix(p, "/") && !strings.ContainsAny(clean, `*?#%;\{`) && !strings.Contains(clean, "/:")
		}),
	})
}

func readList(into *[]string, field, form string, normalize func(string) (string, bool)) func(yamlfile.Value) error {
	return func(v yamlfile.Value) error {
		for _, item := range v.Items() {
			text, err := item.Text(field)
			if err != nil {
				return err
			}
			normal, ok := normalize(strings.TrimSpace(text))
			if !ok || normal == "" {
				return item.Errorf("%s %.80q should be %s", field, text, form)
			}
			*into = append(*into, normal)
		}
		if len(*into) == 0 {
			return v.Errorf("%s is an empty list; leave it out to match any", field)
		}
		return nil
	}
}

func (f *routeFields) readKey(v yamlfile.Value) (err error) {
	f.given = true
	if !v.IsMap() {
		text, _ := v.Text("key")
		if f.Shared = strings.EqualFold(text, "all"); f.Shared || strings.EqualFold(text, "client_address") {
			return nil
		}
	} else if err := v.Read("key", yamlfile.Fields{"header": func(v yamlfile.Value) (err error) { f.Header, err = v.Text("header"); return }}); err != nil {
		return err
	}
	if !httpguts.ValidHeaderFieldName(f.Header) {
		return v.Errorf("key must be client_address, all, or like {header: X-Api-Key}")
	}
	return nil
}
