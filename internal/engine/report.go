package engine

import (
	"encoding/base64"
	"fmt"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/window"
)

// report fills in a zero Decision with the call's answer.
func (c *Call) report(d *ringfence.Decision) error {
	q := &c.Query
	switch {
	case c.refusal != nil:
		return c.refusal
	case c.Crowded && q.Op == window.Override:
		return request.Invalid(fmt.Sprintf("too many overrides are in force; the most is about %d, so end some, or bring the limits with the requests", ringfence.MaxOverrides))
	case c.Crowded:
		return request.Invalid(fmt.Sprintf("the key is counted over %d different windows already", window.MaxWindows))
	case q.Op != window.Take || !c.Allowed && !c.Rule.Shadow:
	case c.wantsReceipt:
		d.Receipt = seal(window.Settle, q, c.Receipt)
	case c.wantsRevocable && c.Receipt != "":
		d.Receipt = seal(window.Revoke, q, c.Receipt)
	}
	d.Allowed, d.Blocked, d.RetryAfter = c.Allowed, c.Paused, c.RetryAfter.Duration()
	d.Degraded, d.Cause = c.Cause != "", c.Cause
	if !c.unlimited() {
		c.describeLimit(d)
	} else if d.Limit, d.ResetAfter = ringfence.Unlimited, d.RetryAfter; c.Allowed {
		d.Remaining = ringfence.Unlimited
	}
	if d.Shadow = c.Rule.Shadow; d.Shadow && !d.Allowed {
		d.Allowed, d.WouldDeny, d.RetryAfter = true, true, 0
	}
	return nil
}

func (c *Call) describeLimit(d *ringfence.Decision) {
	l := &c.Query.Limits[c.Tightest]
	d.Limit, d.Window, d.LimitName = l.Capacity(), l.Length().Duration(), c.inForce.given[c.Tightest].Name
	d.Remaining, d.ResetAfter, d.InFlight = c.Remaining, c.ResetAfter.Duration(), l.Kind == window.Slots && !c.Paused
	for i := 0; c.Receipt != "" && i < len(c.Query.Limits); i++ {
		if l := &c.Query.Limits[i]; l.Kind == window.Slots {
			d.Lease, d.LeaseFor = base64.RawURLEncoding.EncodeToString([]byte(c.Receipt)), l.Window.Duration()
		}
	}
}
