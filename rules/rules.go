// Package rules reads the rules file, which docs/rules.md describes. Errors give
// the line and the cause.
package rules

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/yamlfile"
)

// Load reads and checks a rules file.
func Load(path string) ([]ringfence.Rule, error) {
	data, err := yamlfile.ReadFile(path)
	if err != nil {
		return nil, err
	}
	rules, err := Parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return rules, nil
}

// Parse reads and checks the text of a rules file.
func Parse(data []byte) ([]ringfence.Rule, error) {
	rules, _, err := ParseWithRoutes(data)
	return rules, err
}

// ParseWithRoutes also returns which requests at a gateway each rule is for.
func ParseWithRoutes(data []byte) ([]ringfence.Rule, []Route, error) {
	docs, err := yamlfile.Documents(data)
	if err != nil {
		return nil, nil, err
	}
	p := parser{lines: map[string]int{}}
	for _, doc := range docs {
		if err := doc.Read("the file", yamlfile.Fields{"rules": p.readRules}); err != nil {
			return nil, nil, err
		}
	}
	// A file that is being saved is empty for a moment.
	if p.rules == nil {
		return nil, nil, errors.New(`line 1: the file is empty; to have no rules, write "rules: []"`)
	}
	return p.rules, p.routes, nil
}

type parser struct {
	rules  []ringfence.Rule
	routes []Route
	lines  map[string]int // where each name was first used
}

func (p *parser) readRules(list yamlfile.Value) error {
	if !list.IsList() {
		return list.Errorf(`rules must be a list, with "- name: ..." for each rule`)
	}
	if p.rules == nil {
		p.rules = []ringfence.Rule{}
	}
	for _, item := range list.Items() {
		r, err := p.readRule(item)
		if err != nil {
			return err
		}
		if line, repeated := p.lines[r.Name]; repeated {
			return item.Errorf("rule %q is already defined on line %d", r.Name, line)
		}
		p.lines[r.Name], p.rules = item.Line(), append(p.rules, r)
	}
	return nil
}

func (p *parser) readRule(v yamlfile.Value) (r ringfence.Rule, err error) {
	var (
		route       routeReader
		fromRequest bool
	)
	err = v.Read("a rule", route.addTo(yamlfile.Fields{
		"name": func(v yamlfile.Value) (err error) { r.Name, err = v.Text("name"); return },
		"limits": func(v yamlfile.Value) (err error) {
			if fromRequest = isWord(v, "from_request"); !fromRequest {
				r.Limits, err = readLimits(v)
			}
			return err
		},
		"overrides": func(v yamlfile.Value) (err error) { r.Overrides, err = readOverrides(v); return },
		"shadow":    func(v yamlfile.Value) (err error) { r.Shadow, err = v.Bool("shadow"); return },
		"block_for": into(&r.BlockFor, "block_for", func(text string) (time.Duration, error) {
			d, err := ringfence.ParseWindow(text)
			if err == nil && d == 0 {
				err = errors.New("block_for must be from 1ms to 366d; leave it out for no lockout")
			}
			return d, err
		}),
		"accept_loss_after": into(&r.AcceptLossAfter, "accept_loss_after", ringfence.ParseWindow),
		"scope": func(v yamlfile.Value) (err error) {
			r.Scope, err = choose[ringfence.Scope](v, "scope", "global", "local")
			return
		},
		"on_degraded": func(v yamlfile.Value) (err error) {
			r.OnDegraded, err = choose[ringfence.Policy](v, "on_degraded", "share", "deny", "allow")
			return
		},
	}))
	if err != nil {
		return r, err
	}
	if fromRequest && route.given {
		return r, v.Errorf("rule %q is for a gateway, whose requests bring no limits", r.Name)
	} else if r.Name != "" && len(r.Limits) == 0 && !fromRequest {
		return r, v.Errorf(`rule %q has no limits; if each request brings its own, write "limits: from_request"`, r.Name)
	}
	if err := r.Validate(); err != nil || !route.given {
		return r, v.Wrap(err)
	}
	route.Rule = r.Name
	p.routes = append(p.routes, route.Route)
	return r, v.Wrap(route.validate(r))
}

// choose returns the position of the value among the choices.
func choose[T ~uint8](v yamlfile.Value, field string, choices ...string) (T, error) {
	text, err := v.Text(field)
	if err != nil {
		return 0, err
	}
	for i, choice := range choices {
		if strings.EqualFold(strings.TrimSpace(text), choice) {
			return T(i), nil
		}
	}
	return 0, v.Errorf("%s is %.40q; it must be one of %s", field, text, strings.Join(choices, ", "))
}

func readOverrides(v yamlfile.Value) (overrides []ringfence.Override, err error) {
	if v.IsNull() { // all of them are commented out
		return nil, nil
	}
	pairs, err := v.Pairs("overrides")
	if err != nil {
		return nil, err
	}
	for _, p := range pairs {
		o := ringfence.Override{Key: p.Name, Unlimited: isWord(p.Value, "unlimited")}
		if !o.Unlimited {
			if o.Limits, err = readLimits(p.Value); err != nil {
				return nil, err
			}
		}
		if err := o.Validate(); err != nil {
			return nil, p.Key.Errorf("override: %w", err)
		}
		overrides = append(overrides, o)
	}
	return overrides, nil
}
