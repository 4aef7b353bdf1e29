package engine

import (
	"encoding/base64"
	"fmt"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/window"
)

// resolve checks a request, and fills in the call's rule and query. Errors never quote the key.
func (s *Set) resolve(c *Call, op window.Op, req *ringfence.Request, wall func() time.Time) error {
	rule := s.byName[req.Rule]
	if rule == nil {
		if err := request.CheckRuleName(req.Rule); err != nil {
			return err
		}
		if rule = s.undeclared; len(req.Limits) == 0 {
			return fmt.Errorf("%w %q", ringfence.ErrUnknownRule, req.Rule)
		}
	}
	if err := request.Check(req); err != nil {
		return err
	}
	if req.Shadow && !rule.Shadow {
		watching := *rule
		watching.Shadow, rule = true, &watching
	}
	ls := &rule.limits
	if len(req.Limits) > 0 || rule.overrides != nil {
		ls = new(rule.limitsFor(req))
	}
	if ls.converted == nil {
		return request.Invalid(fmt.Sprintf("rule %q has no limits, and the request gives none", req.Rule))
	}
	q := &c.Query
	c.Rule, q.Op, q.Rule, q.Key, q.Cost, q.Limits = rule, op, req.Rule, req.Key, request.CostOf(req), ls.converted
	if ls.dated != nil {
		q.Limits = ls.on(wall())
	}
	switch op {
	case window.Take:
		q.Reserve, c.wantsReceipt = req.Reserve, req.Reserve
	case window.Settle:
		if q.Cost = max(req.Cost, 0); q.Cost <= ringfence.MaxCount {
			return unseal(q, req.Receipt)
		}
	case window.Pause:
		if q.For = window.Span(req.For); req.For < ringfence.MinWindow || req.For > ringfence.MaxWindow {
			return request.Invalid("a pause must last from 1ms to 366d")
		}
	case window.Release, window.Renew:
		receipt, err := base64.RawURLEncoding.DecodeString(req.Lease)
		if q.Receipt = string(receipt); err != nil || q.Receipt == "" {
			return request.Invalid("the lease is missing, or is not one that a decision gave")
		}
	case window.Reset:
		q.OnlyNamed = len(req.Limits) > 0
	default:
	}
	return c.checkCost()
}

func (r *Rule) limitsFor(req *ringfence.Request) limits {
	if len(req.Limits) > 0 {
		return convert(req.Limits)
	} else if override, ok := r.overrides.find(req.Key); ok {
		return override
	}
	return r.limits
}

func (c *Call) checkCost() error {
	q := &c.Query
	if q.Cost > ringfence.MaxCount {
		return costTooHigh(q, ringfence.MaxCount)
	}
	for i := range q.Limits {
		// A shadow rule must not fail a call that it is only watching.
		if most := q.Limits[i].Capacity(); q.Cost > most && !c.Rule.Shadow && q.Op.Traits().Judges {
			return costTooHigh(q, most)
		}
	}
	return nil
}

func costTooHigh(q *window.Query, limit int64) error {
	return fmt.Errorf("%w: rule %q: %w (%d > %d)", ringfence.ErrInvalidRequest, q.Rule, ringfence.ErrCostTooHigh, q.Cost, limit)
}

// report fills in a zero Decision with the call's answer.
func (c *Call) report(d *ringfence.Decision) error {
	if q := &c.Query; q.Op == window.Take && (c.Allowed || c.Rule.Shadow || c.Unlimited()) {
		if c.wantsReceipt {
			d.Receipt = seal(window.Settle, q, c.Receipt)
		} else if c.wantsRevocable && c.Receipt != "" {
			d.Receipt = seal(window.Revoke, q, c.Receipt)
		}
	}
	if c.Unlimited() {
		d.Allowed, d.Limit, d.Remaining = true, ringfence.Unlimited, ringfence.Unlimited
		return nil
	} else if c.Crowded {
		return request.Invalid(fmt.Sprintf("the key is counted over %d different windows already", window.MaxWindows))
	}
	l := &c.Query.Limits[c.Tightest]
	d.Allowed, d.Limit, d.Window, d.Remaining = c.Allowed, l.Capacity(), l.Length().Duration(), c.Remaining
	d.RetryAfter, d.ResetAfter = c.RetryAfter.Duration(), c.ResetAfter.Duration()
	d.Degraded, d.Cause, d.Shadow, d.InFlight = c.Cause != "", c.Cause, c.Rule.Shadow, l.Kind == window.Slots && !c.Paused
	for i := 0; c.Receipt != "" && i < len(c.Query.Limits); i++ {
		if l := &c.Query.Limits[i]; l.Kind == window.Slots {
			d.Lease, d.LeaseFor = base64.RawURLEncoding.EncodeToString([]byte(c.Receipt)), l.Window.Duration()
		}
	}
	if d.Shadow && !d.Allowed {
		d.Allowed, d.WouldDeny, d.RetryAfter = true, true, 0
	}
	return nil
}
