// Package envoy is Envoy's rate limit service over any ringfence.Limiter. It reads
// the configuration of envoyproxy/ratelimit, and matches descriptors as that does.
package envoy

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/yamlfile"
)

type unit = ratelimitv3.RateLimitResponse_RateLimit_Unit

// A Config holds the descriptor tree of each domain. The zero Config is empty.
type Config struct {
	// overflowAt is when a request last found an overflow.
	overflowAt atomic.Pointer[time.Time]
	// MergeDomains lets several files add to one domain.
	MergeDomains bool
	domains      map[string]*node
}

type node struct {
	children  map[string]*node // by key, or key_value
	wildcards []*node          // in file order
	pattern   string           // its own key_value
	parts     []string         // the pattern, split at each "*"
	shared    bool
	limit     *limit
}

type limit struct {
	count                    int64
	unit                     unit
	multiplier               int64 // of the unit; at least 1
	name                     string
	replaces                 []string
	unlimited, shadow, quota bool
	metadata                 *structpb.Struct
}

// Domains lists the domains, sorted.
func (c *Config) Domains() []string { return slices.Sorted(maps.Keys(c.domains)) }

// Has reports whether a domain is loaded.
func (c *Config) Has(domain string) bool { return c.domains[domain] != nil }

// RuleName is the rule that a domain's descriptors are counted under.
func RuleName(domain string) string { return "envoy:" + domain }

// IsConfig reports whether a document is in Envoy's format rather than ours.
func IsConfig(doc yamlfile.Value) bool {
	pairs, _ := doc.Pairs("")
	return slices.ContainsFunc(pairs, func(p yamlfile.Pair) bool { return p.Name == "domain" || p.Name == "descriptors" })
}

// Add loads a document. Its warnings are for what loads, but is likely a mistake.
func (c *Config) Add(doc yamlfile.Value) (warnings []error, err error) {
	var (
		l           loader
		domain      string
		descriptors *yamlfile.Value
	)
	err = l.read(doc, "the file", yamlfile.Fields{
		"domain":      text(&domain),
		"name":        text(new(string)), // of the xDS resource that the file may have been made from
		"descriptors": func(v yamlfile.Value) error { descriptors = &v; return nil },
	})
	switch {
	case err != nil:
		return nil, err
	case domain == "":
		return nil, doc.Errorf("the domain is empty")
	case c.domains[domain] != nil && !c.MergeDomains:
		return nil, doc.Errorf("domain %q is already defined; --envoy-merge-domains allows that", domain)
	case c.domains == nil:
		c.domains = map[string]*node{}
	}
	if c.domains[domain] == nil {
		c.domains[domain] = &node{}
	}
	if err = doc.Wrap(ringfence.ValidateName(RuleName(domain))); err == nil && descriptors != nil {
		err = l.descriptors(c.domains[domain], *descriptors)
	}
	return l.warnings, err
}

type loader struct{ warnings []error }

// read lets any field of the format stand anywhere, and ignores it there. That is
// what the original does, and files that it loads must load.
func (l *loader) read(v yamlfile.Value, what string, fields yamlfile.Fields) error {
	pairs, _ := v.Pairs(what)
	for _, p := range pairs {
		if fields[p.Name] == nil && slices.Contains([]string{
			"domain", "descriptors", "key", "value", "rate_limit", "unit", "unit_multiplier", "requests_per_unit", "unlimited", "name", "replaces",
			"shadow_mode", "quota_mode", "detailed_metric", "value_to_metric", "share_threshold", "metadata",
		}, p.Name) {
			l.warnings = append(l.warnings, p.Key.Errorf("%s has no effect in %s; is it indented rightly?", p.Name, what))
			fields[p.Name] = func(yamlfile.Value) error { return nil }
		}
	}
	for name, read := range fields {
		fields[name] = func(v yamlfile.Value) error {
			switch {
			case v.IsNull():
				return nil
			case v.IsFloat():
				return v.Errorf("%s cannot be a number with a fraction; quote it if it is text", name)
			}
			return read(v)
		}
	}
	return v.Read(what, fields)
}

func text(into *string) func(yamlfile.Value) error {
	return func(v yamlfile.Value) (err error) { *into, err = v.Text("this field"); return }
}

func flag(into *bool) func(yamlfile.Value) error {
	return func(v yamlfile.Value) (err error) { *into, err = v.Bool("this field"); return }
}

func each(list yamlfile.Value, what string, read func(yamlfile.Value) error) error {
	if !list.IsList() {
		return list.Errorf("%s must be a list", what)
	}
	for _, item := range list.Items() {
		if err := read(item); err != nil {
			return err
		}
	}
	return nil
}

func (l *loader) descriptors(parent *node, list yamlfile.Value) error {
	return each(list, "descriptors", func(v yamlfile.Value) error {
		n, err := l.descriptor(v)
		switch {
		case err != nil:
			return err
		case parent.children[n.pattern] != nil:
			return v.Errorf("a descriptor beside this one has the same key and value")
		case n.shared && len(n.parts) == 1:
			return v.Errorf(`share_threshold needs a "*" in the value`)
		case parent.children == nil:
			parent.children = map[string]*node{}
		}
		if parent.children[n.pattern] = n; len(n.parts) > 1 {
			parent.wildcards = append(parent.wildcards, n)
		}
		return nil
	})
}

func (l *loader) descriptor(v yamlfile.Value) (*node, error) {
	var (
		n          = &node{}
		own        limit
		key, value string
	)
	err := l.read(v, "a descriptor", yamlfile.Fields{
		"key": text(&key), "value": text(&value), "share_threshold": flag(&n.shared),
		"shadow_mode": flag(&own.shadow), "quota_mode": flag(&own.quota),
		// These would put keys into the names of metrics.
		"detailed_metric": flag(new(bool)), "value_to_metric": flag(new(bool)),
		"descriptors": func(v yamlfile.Value) error { return l.descriptors(n, v) },
		"rate_limit":  func(v yamlfile.Value) error { n.limit = &own; return l.limit(&own, v) },
		"metadata": func(v yamlfile.Value) error {
			data, err := yamlfile.Decode[map[string]any](v)
			if err == nil {
				own.metadata, err = structpb.NewStruct(data)
				err = v.Wrap(err)
			}
			return err
		},
	})
	if err == nil && key == "" {
		err = v.Errorf("a descriptor's key is empty")
	}
	if n.pattern = key; value != "" {
		n.pattern += "_" + value
	}
	n.parts = strings.Split(n.pattern, "*")
	return n, err
}

func (l *loader) limit(into *limit, v yamlfile.Value) error {
	var unitName, count string
	multiplier := "1"
	err := l.read(v, "rate_limit", yamlfile.Fields{
		"unit": text(&unitName), "requests_per_unit": text(&count), "name": text(&into.name), "unlimited": flag(&into.unlimited),
		"unit_multiplier": text(&multiplier),
		"replaces": func(v yamlfile.Value) error {
			return each(v, "replaces", func(v yamlfile.Value) error {
				into.replaces = append(into.replaces, "")
				return l.read(v, "an item of replaces", yamlfile.Fields{"name": text(&into.replaces[len(into.replaces)-1])})
			})
		},
	})
	into.unit = unit(ratelimitv3.RateLimitResponse_RateLimit_Unit_value[strings.ToUpper(unitName)])
	into.multiplier, _ = ringfence.ParseCount(multiplier) // zero is refused below
	switch validUnit := lengthOf(into.unit) > 0; {
	case err != nil:
		return err
	case into.unlimited && validUnit:
		return v.Errorf("an unlimited rate_limit cannot have a unit")
	case !into.unlimited && !validUnit:
		return v.Errorf("unit %.40q is none of second, minute, hour, day, week, month, year", unitName)
	case !into.unlimited && !into.hasWindow():
		return v.Errorf("unit_multiplier %.40q must be a whole number from 1 up, for a window of 366 days at most", multiplier)
	case slices.Contains(into.replaces, ""):
		return v.Errorf("an item of replaces has an empty name")
	case slices.Contains(into.replaces, into.name):
		return v.Errorf("a rate_limit cannot replace itself")
	case count == "" && !into.unlimited:
		l.warnings = append(l.warnings, v.Errorf("without requests_per_unit, this rate_limit denies everything"))
	case count != "":
		if into.count, err = ringfence.ParseCount(count); err != nil || into.count >= ringfence.MaxCount {
			return v.Wrap(fmt.Errorf("requests_per_unit %.40q is not a whole number below %d", count, int64(ringfence.MaxCount)))
		}
	}
	return nil
}
