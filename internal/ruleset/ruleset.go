// Package ruleset turns requests into window queries, and verdicts back into
// decisions, the same way for every kind of limiter.
package ruleset

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/window"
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

	limits []window.Limit
	// An override without limits is unlimited.
	exact, prefixes map[string][]window.Limit
	prefixLengths   []int // longest first
}

// New checks the rules and copies them.
func New(rules []ringfence.Rule) (*Set, error) {
	s := &Set{byName: make(map[string]*Rule, len(rules)), undeclared: &Rule{}}
	for _, r := range rules {
		if err := r.Validate(); err != nil {
			return nil, err
		}
		if s.byName[r.Name] != nil {
			return nil, fmt.Errorf("two rules are named %q", r.Name)
		}
		s.byName[r.Name] = compile(r)
	}
	return s, nil
}

func compile(r ringfence.Rule) *Rule {
	c := &Rule{
		Name: r.Name, Local: r.Scope == ringfence.Local, Policy: r.OnDegraded, Shadow: r.Shadow,
		limits: convert(r.Limits),
	}
	if len(r.Overrides) == 0 {
		return c
	}
	c.exact, c.prefixes = map[string][]window.Limit{}, map[string][]window.Limit{}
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

func convert(limits []ringfence.Limit) []window.Limit {
	converted := make([]window.Limit, len(limits))
	for i, l := range limits {
		converted[i] = window.Limit{Count: l.Count, Window: window.Span(l.Window)}
		if l.Buckets > 0 {
			converted[i].Tick = converted[i].Window / window.Micros(l.Buckets)
		}
	}
	return converted
}

func (r *Rule) override(key string) ([]window.Limit, bool) {
	if r.exact == nil {
		return nil, false
	}
	if limits, ok := r.exact[key]; ok {
		return limits, true
	}
	for _, n := range r.prefixLengths {
		if n <= len(key) {
			if limits, ok := r.prefixes[key[:n]]; ok {
				return limits, true
			}
		}
	}
	return nil, false
}

// Resolve checks a request and fills in q, whose Op is set. It leaves q without
// limits if the key is unlimited. Errors never quote the key.
func (s *Set) Resolve(req *ringfence.Request, q *window.Query) (*Rule, error) {
	rule := s.byName[req.Rule]
	if rule == nil {
		if err := checkUndeclared(req); err != nil {
			return nil, err
		}
		rule = s.undeclared
	}
	switch {
	case req.Key == "":
		return nil, Invalid("the key is empty")
	case len(req.Key) > ringfence.MaxKeyBytes:
		return nil, Invalid(fmt.Sprintf("the key has %d bytes; the most is %d", len(req.Key), ringfence.MaxKeyBytes))
	case req.Cost < 0:
		return nil, Invalid(fmt.Sprintf("cost %d is negative", req.Cost))
	}
	q.Rule, q.Key, q.Cost = req.Rule, req.Key, max(req.Cost, 1)
	if len(req.Limits) > 0 {
		if err := ringfence.ValidateLimits(req.Limits); err != nil {
			return nil, Invalid(err.Error())
		}
		q.Limits = convert(req.Limits)
	} else if limits, overridden := rule.override(req.Key); overridden {
		q.Limits = limits
	} else if q.Limits = rule.limits; len(q.Limits) == 0 {
		return nil, Invalid(fmt.Sprintf("rule %q has no limits, and the request gives none", req.Rule))
	}
	return rule, rule.checkCost(q)
}

func checkUndeclared(req *ringfence.Request) error {
	if err := ringfence.ValidateName(req.Rule); err != nil {
		return Invalid("rule: " + err.Error())
	}
	if len(req.Limits) == 0 {
		return fmt.Errorf("%w %q", ringfence.ErrUnknownRule, req.Rule)
	}
	return nil
}

func (r *Rule) checkCost(q *window.Query) error {
	if q.Cost > ringfence.MaxCount {
		return costTooHigh(q, ringfence.MaxCount)
	}
	// A shadow rule must not fail a call that it is only watching.
	if r.Shadow {
		return nil
	}
	for _, l := range q.Limits {
		if q.Cost > l.Count {
			return costTooHigh(q, l.Count)
		}
	}
	return nil
}

func costTooHigh(q *window.Query, limit int64) error {
	return fmt.Errorf("%w: rule %q: %w (%d > %d)", ringfence.ErrInvalidRequest, q.Rule, ringfence.ErrCostTooHigh, q.Cost, limit)
}

// Invalid returns an ErrInvalidRequest with the given cause.
func Invalid(cause string) error { return fmt.Errorf("%w: %s", ringfence.ErrInvalidRequest, cause) }

// Unlimited is the decision for a key without limits.
func Unlimited() ringfence.Decision {
	return ringfence.Decision{Allowed: true, Limit: ringfence.Unlimited, Remaining: ringfence.Unlimited}
}

// Decision reports the verdict on a query that was resolved to this rule.
func (r *Rule) Decision(q *window.Query, v window.Verdict, degraded bool) (ringfence.Decision, error) {
	if v.Crowded {
		return ringfence.Decision{}, Invalid(fmt.Sprintf("the key is counted over %d different windows already", window.MaxWindows))
	}
	l := &q.Limits[v.Tightest]
	d := ringfence.Decision{
		Allowed: v.Allowed, Limit: l.Count, Window: l.Window.Duration(), Remaining: v.Remaining,
		RetryAfter: v.RetryAfter.Duration(), ResetAfter: v.ResetAfter.Duration(), Degraded: degraded,
	}
	if r.Shadow && !d.Allowed {
		d.Allowed, d.WouldDeny, d.RetryAfter = true, true, 0
	}
	return d, nil
}
