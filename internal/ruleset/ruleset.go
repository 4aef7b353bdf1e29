// Package ruleset turns requests into window queries, and verdicts back into
// decisions, the same way whether a node or Redis keeps the logs.
package ruleset

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ringfence-go/ringfence"
)

// A Set is a checked, immutable set of rules.
type Set struct {
	byName     map[string]*Rule
	undeclared *Rule
}

// A Rule is a ringfence.Rule made ready for look-ups.
type Rule struct {
	Name   string
	Local  bool
	Policy ringfence.Policy
	Shadow bool

	counters *counters
	limits   limits
	// An override without limits is unlimited.
	exact, prefixes map[string]limits
	prefixLengths   []int // longest first
}

// next checks the rules and copies them, with the counters that this set has for them.
func (s *Set) next(rules []ringfence.Rule) (*Set, error) {
	before := s.byName
	s = &Set{byName: make(map[string]*Rule, len(rules)), undeclared: s.undeclared}
	for _, r := range rules {
		if err := r.Validate(); err != nil {
			return nil, err
		}
		if s.byName[r.Name] != nil {
			return nil, fmt.Errorf("two rules are named %q", r.Name)
		}
		s.byName[r.Name] = compile(r)
		if old := before[r.Name]; old != nil {
			s.byName[r.Name].counters = old.counters
		}
	}
	return s, nil
}

func compile(r ringfence.Rule) *Rule {
	c := &Rule{
		Name: r.Name, Local: r.Scope == ringfence.Local, Policy: r.OnDegraded, Shadow: r.Shadow,
		limits: convert(r.Limits), counters: &counters{},
	}
	if len(r.Overrides) == 0 {
		return c
	}
	c.exact, c.prefixes = map[string]limits{}, map[string]limits{}
	for _, o := range r.Overrides {
		if prefix, isPrefix := strings.CutSuffix(o.Key, "*"); isPrefix {
			c.prefixes[prefix] = convert(o.Limits)
			c.prefixLengths = append(c.prefixLengths, len(prefix))
		} else {
			c.exact[o.Key] = convert(o.Limits)
		}
	}
	slices.Sort(c.prefixLengths)
	c.prefixLengths = slices.Compact(c.prefixLengths)
	slices.Reverse(c.prefixLengths)
	return c
}

func (r *Rule) override(key string) (limits, bool) {
	if r.exact == nil {
		return limits{}, false
	}
	if found, ok := r.exact[key]; ok {
		return found, true
	}
	for _, n := range r.prefixLengths {
		if n <= len(key) {
			if found, ok := r.prefixes[key[:n]]; ok {
				return found, true
			}
		}
	}
	return limits{}, false
}
