package engine

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/window"
)

// resolve checks a request, and fills in the call's rule and query. Errors never quote the key.
func (e *Engine) resolve(c *Call, s *Set, op window.Op, req *ringfence.Request) error {
	rule := s.byName[req.Rule]
	if rule == nil {
		if err := request.CheckRuleName(req.Rule); err != nil {
			return err
		}
		rule = s.undeclared
		// An exception can outlast its rule, and must still be ended.
		if ends := (op == window.Block || op == window.Override) && req.For == 0; len(req.Limits) == 0 && !ends {
			return fmt.Errorf("%w %q", ringfence.ErrUnknownRule, req.Rule)
		}
	}
	if err := request.Check(req); err != nil {
		return err
	}
	if req.Shadow && !rule.Shadow {
		watching := *rule
		watching.Shadow, watching.blockFor, rule = true, 0, &watching
	}
	if c.usual = rule.limits; len(req.Limits) > 0 {
		c.usual = e.brought.convert(req.Limits)
	} else if rule.overrides != nil {
		if override, ok := rule.overrides.find(req.Key); ok {
			c.usual = override
		}
	}
	q := &c.Query
	c.Rule, c.op, c.cost, q.Rule, q.Key = rule, op, request.CostOf(req), req.Rule, req.Key
	if c.usual == nil && (op == window.Block || op == window.Override || op == window.Usage || op == window.Reset) {
		c.usual = s.unlimited
	} else if c.usual == nil {
		return request.Invalid(fmt.Sprintf("rule %q has no limits, and the request gives none", req.Rule))
	}
	if op == window.Take {
		q.Reserve, c.wantsReceipt, q.For = req.Reserve, req.Reserve, rule.blockFor
	} else if err := c.readArguments(req); err != nil {
		return err
	}
	if c.cost > ringfence.MaxCount {
		return costTooHigh(req.Rule, c.cost, ringfence.MaxCount)
	}
	if q.Op = c.op; op == window.Override {
		c.putUnder(&overridden{text: q.Override, limits: c.usual}, e.wall)
	} else {
		c.putUnder(e.overrides.find(q, e.wall), e.wall)
	}
	return nil
}

// readArguments takes what only some operations have.
func (c *Call) readArguments(req *ringfence.Request) error {
	switch q := &c.Query; c.op {
	case window.Settle:
		err := unseal(q, req.Receipt)
		c.op, c.cost = q.Op, max(req.Cost, 0)
		return err
	case window.Pause:
		if q.For = window.Span(req.For); req.For < ringfence.MinWindow || req.For > ringfence.MaxWindow {
			return request.Invalid("a pause must last from 1ms to 366d")
		}
	case window.Block, window.Override:
		if q.For = window.Span(req.For); req.For != 0 && req.For < ringfence.MinWindow || req.For > ringfence.MaxWindow {
			return request.Invalid(fmt.Sprintf("the time of this %s must be from 1ms to 366d, or zero to end it", c.op))
		} else if c.op == window.Override && req.For > 0 && len(req.Limits) == 0 {
			return request.Invalid("an override needs limits")
		} else if c.op == window.Override && req.For > 0 {
			q.Override = encodeLimits(req.Limits)
			if _, err := decodeLimits(q.Override); err != nil { // a zone is kept by its name
				return request.Invalid(err.Error())
			}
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
	return nil
}

// putUnder sets the query's limits: those of an override, or the usual ones if it is nil. A cost
// that they could never admit is an error, but only the store knows that there are no others.
// So the query then merely looks.
func (c *Call) putUnder(o *overridden, wall func() time.Time) {
	q := &c.Query
	if c.inForce, q.Override = c.usual, ""; o != nil {
		c.inForce, q.Override = o.limits, o.text
	}
	if q.Limits, q.Cost, c.Fallback = c.inForce.converted, c.cost, c.Rule.Fallback; c.inForce.dated {
		q.Limits = c.inForce.on(wall())
	} else if c.unlimited() {
		q.Cost, c.Fallback.Policy = min(c.cost, 1), ringfence.Allow
	}
	if c.lookingOnly {
		q.Op, q.Reserve, c.lookingOnly = c.op, c.wantsReceipt, false
	}
	c.refusal = nil
	for i := 0; q.Cost > 1 && i < len(q.Limits); i++ {
		// A shadow rule must not fail a call that it is only watching.
		if most := q.Limits[i].Capacity(); q.Cost > most && !c.Rule.Shadow && c.op.Traits().Judges {
			c.refusal, c.lookingOnly = cmp.Or(c.refusal, costTooHigh(q.Rule, q.Cost, most)), true
		}
	}
	if c.lookingOnly {
		q.Op, q.Reserve, q.Glance, q.Cost = window.Peek, false, true, 1
	}
}

func (c *Call) unlimited() bool { return len(c.inForce.given) == 0 }

func costTooHigh(rule string, cost, limit int64) error {
	return fmt.Errorf("%w: rule %q: %w (%d > %d)", ringfence.ErrInvalidRequest, rule, ringfence.ErrCostTooHigh, cost, limit)
}
