package engine

import (
	"encoding/base64"
	"fmt"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/window"
)

// Resolve checks a request and fills in q, whose Op is set. It leaves q without
// limits if the key is unlimited. Errors never quote the key.
func (s *Set) Resolve(req *ringfence.Request, wall func() time.Time, q *window.Query) (*Rule, error) {
	rule := s.byName[req.Rule]
	if rule == nil {
		if err := request.CheckRuleName(req.Rule); err != nil {
			return nil, err
		}
		if rule = s.undeclared; len(req.Limits) == 0 {
			return nil, fmt.Errorf("%w %q", ringfence.ErrUnknownRule, req.Rule)
		}
	}
	if err := request.Check(req); err != nil {
		return nil, err
	}
	if req.Shadow && !rule.Shadow {
		watching := *rule
		watching.Shadow, rule = true, &watching
	}
	ls := rule.limits
	if len(req.Limits) > 0 {
		ls = convert(req.Limits)
	} else if override, ok := rule.overrides.find(req.Key); ok {
		ls = override
	} else if len(ls.converted) == 0 {
		return nil, request.Invalid(fmt.Sprintf("rule %q has no limits, and the request gives none", req.Rule))
	}
	q.Rule, q.Key, q.Cost, q.Limits = req.Rule, req.Key, max(req.Cost, 1), ls.converted
	if ls.dated != nil {
		q.Limits = ls.on(wall())
	}
	if q.Op == window.Release || q.Op == window.Renew {
		receipt, err := base64.RawURLEncoding.DecodeString(req.Lease)
		if q.Receipt = string(receipt); err != nil || q.Receipt == "" {
			return nil, request.Invalid("the lease is missing, or is not one that a decision gave")
		}
	}
	return rule, rule.checkCost(q)
}

func (r *Rule) checkCost(q *window.Query) error {
	if q.Cost > ringfence.MaxCount {
		return costTooHigh(q, ringfence.MaxCount)
	}
	// A shadow rule must not fail a call that it is only watching.
	if r.Shadow || q.Op > window.Peek {
		return nil
	}
	for i := range q.Limits {
		if q.Cost > q.Limits[i].Count {
			return costTooHigh(q, q.Limits[i].Count)
		}
	}
	return nil
}

func costTooHigh(q *window.Query, limit int64) error {
	return fmt.Errorf("%w: rule %q: %w (%d > %d)", ringfence.ErrInvalidRequest, q.Rule, ringfence.ErrCostTooHigh, q.Cost, limit)
}

// Unlimited is the decision for a key without limits.
func Unlimited() ringfence.Decision {
	return ringfence.Decision{Allowed: true, Limit: ringfence.Unlimited, Remaining: ringfence.Unlimited}
}

// Report fills in a zero Decision with the verdict on a query for this rule.
func (r *Rule) Report(d *ringfence.Decision, q *window.Query, v *window.Verdict, degraded bool) error {
	if v.Crowded {
		return request.Invalid(fmt.Sprintf("the key is counted over %d different windows already", window.MaxWindows))
	}
	l := &q.Limits[v.Tightest]
	d.Allowed, d.Limit, d.Window, d.Remaining = v.Allowed, l.Count, l.Window.Duration(), v.Remaining
	d.RetryAfter, d.ResetAfter = v.RetryAfter.Duration(), v.ResetAfter.Duration()
	d.Degraded, d.Shadow, d.InFlight = degraded, r.Shadow, l.Special == window.InFlight
	if l.Calendar() {
		d.Window += l.Tick.Duration()
	}
	for i := 0; v.Receipt != "" && i < len(q.Limits); i++ {
		if l := &q.Limits[i]; l.Special == window.InFlight {
			d.Lease, d.LeaseFor = base64.RawURLEncoding.EncodeToString([]byte(v.Receipt)), l.Window.Duration()
		}
	}
	if r.Shadow && !d.Allowed {
		d.Allowed, d.WouldDeny, d.RetryAfter = true, true, 0
	}
	return nil
}
