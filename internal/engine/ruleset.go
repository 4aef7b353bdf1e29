// Package engine turns requests into queries and verdicts into decisions, charges all or
// none, and queues waiters, the same way whether a node or Redis keeps the logs.
package engine

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/degraded"
	"github.com/ringfence-go/ringfence/window"
)

// A Set is a checked, immutable set of rules.
type Set struct {
	byName     map[string]*Rule
	undeclared *Rule
	unlimited  *limits
	described  ringfence.RuleSet
}

// A Rule is a ringfence.Rule made ready for look-ups.
type Rule struct {
	Name  string
	Local bool
	degraded.Fallback

	counters  *counters
	limits    *limits // nil if requests bring them
	overrides *overrides[*limits]
	blockFor  window.Micros
}

// next checks the rules and copies them, with the counters that this set has for them.
func (s *Set) next(rules []ringfence.Rule) (*Set, error) {
	before := s.byName
	s = &Set{byName: make(map[string]*Rule, len(rules)), undeclared: s.undeclared, unlimited: s.unlimited}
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
	s.described = describe(rules)
	return s, nil
}

func compile(r ringfence.Rule) *Rule {
	c := &Rule{
		Name: r.Name, Local: r.Scope == ringfence.Local,
		Fallback: degraded.Fallback{Policy: r.OnDegraded, Shadow: r.Shadow, AcceptLossAfter: window.Span(r.AcceptLossAfter)},
		limits:   convert(r.Limits), counters: newCounters(), blockFor: window.Span(r.BlockFor),
		overrides: compileOverrides(r.Overrides, func(o ringfence.Override) *limits { return convert(o.Limits) }),
	}
	if len(r.Limits) == 0 {
		c.limits = nil // unlike an override without any, this does not mean unlimited
	}
	return c
}

func (s *Set) rule(name string) *Rule { return cmp.Or(s.byName[name], s.undeclared) }

// LongestReach is how far back a rule's admissions can count, which is unknown if requests bring the limits.
func LongestReach(r ringfence.Rule) (longest window.Micros) {
	if len(r.Limits) == 0 {
		return window.Span(ringfence.MaxWindow)
	}
	for _, o := range append(slices.Clip(r.Overrides), ringfence.Override{Limits: r.Limits}) {
		for i, l := range convert(o.Limits).converted[:len(o.Limits)] {
			if longest = max(longest, l.Length()); o.Limits[i].Per != 0 {
				longest = max(longest, window.Span(32*24*time.Hour))
			}
		}
	}
	return longest
}
