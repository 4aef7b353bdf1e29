package envoy

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/calls"
)

// Larger limits, over an hour or more, are kept in buckets.
const largestExactLimit, buckets = 100_000, 1000

// Options are the original service's switches.
type Options struct {
	// Shadow turns only the overall code to OK. Quota puts all limits in quota mode.
	Shadow, Quota   bool
	DynamicMetadata bool
	// Headers, if set, names the response headers for limit, remaining and reset.
	Headers []string
}

// Refunds reports whether a request would free quota.
func Refunds(req *ratelimitv3.RateLimitRequest) bool {
	return slices.ContainsFunc(req.GetDescriptors(), (*commonv3.RateLimitDescriptor).GetIsNegativeHits)
}

// A mode says how a descriptor is charged.
type mode uint8

const (
	together mode = iota // all or none with the others of this mode
	ifRoom               // in full if it has any room: Envoy may be reporting usage after the fact
	always               // quota mode
	never                // a check of zero hits
	negative
)

// A check is a descriptor that matched a limit.
type check struct {
	*limit
	rule, key string
	hits      int64
	mode      mode

	over      bool
	remaining int64
	wait      time.Duration
}

// Decide answers one request.
func (o Options) Decide(ctx context.Context, l ringfence.Limiter, c *Config, req *ratelimitv3.RateLimitRequest) (*ratelimitv3.RateLimitResponse, error) {
	switch n := len(req.GetDescriptors()); {
	case req.GetDomain() == "":
		return nil, calls.Invalid("the domain is empty")
	case n == 0 || n > ringfence.MaxBatch:
		return nil, calls.Invalid(fmt.Sprintf("there are %d descriptors; there must be from 1 to %d", n, ringfence.MaxBatch))
	case len(c.domains) == 0:
		return nil, fmt.Errorf("%w: no Envoy configuration is loaded", ringfence.ErrUnknownRule)
	}
	checks, err := o.matchAll(c.domains[req.GetDomain()], req)
	if err != nil {
		return nil, err
	}
	ctx = calls.InSteps(ctx)
	var alone, joint []*check
	for _, c := range checks {
		switch {
		case c == nil || c.unlimited || slices.Contains(alone, c) || slices.Contains(joint, c):
		case c.mode == together && c.hits <= c.count:
			joint = append(joint, c)
		default:
			alone = append(alone, c)
		}
	}
	if err := runEach(alone, func(c *check) error { return c.runAlone(ctx, l) }); err != nil {
		return nil, err
	}
	if o.denies(checks) && !o.Shadow {
		err = runEach(joint, func(c *check) error { return c.note(l.Peek(ctx, c.request())) })
	} else if len(joint) > 0 {
		err = runJointly(ctx, l, joint)
	}
	if err != nil {
		return nil, err
	}
	return o.respond(req, checks), nil
}

// matchAll gives nil for a descriptor without a limit. Descriptors that come to
// the same count share a check.
func (o Options) matchAll(domain *node, req *ratelimitv3.RateLimitRequest) ([]*check, error) {
	checks := make([]*check, len(req.GetDescriptors()))
	var replaced []string
	for i, d := range req.GetDescriptors() {
		found, key, err := domain.match(d)
		if err != nil {
			return nil, err
		} else if found != nil {
			checks[i] = &check{limit: found, rule: RuleName(req.GetDomain()), key: key}
			checks[i].setHits(d, req.GetHitsAddend(), o.Quota)
			replaced = append(replaced, found.replaces...)
		}
	}
	for i, c := range checks {
		if c == nil || c.unlimited {
			continue
		}
		if slices.Contains(replaced, c.name) {
			checks[i] = nil
		} else if j := slices.IndexFunc(checks[:i], func(e *check) bool { return e != nil && e.key == c.key && e.mode == c.mode }); j >= 0 {
			if checks[j].hits = min(checks[j].hits+c.hits, ringfence.MaxCount); c.stricterThan(checks[j].limit) {
				checks[j].limit = c.limit
			}
			checks[i] = checks[j]
		}
	}
	return checks, nil
}

func (l *limit) stricterThan(other *limit) bool {
	if l.shadow != other.shadow {
		return other.shadow
	}
	return l.count < other.count
}

func (c *check) setHits(d *commonv3.RateLimitDescriptor, requestHits uint32, allQuota bool) {
	c.hits = max(1, int64(requestHits))
	if own := d.GetHitsAddend(); own != nil {
		c.hits, c.mode = int64(min(own.GetValue(), ringfence.MaxCount)), ifRoom
	}
	switch {
	case c.hits == 0:
		c.mode = never
	case d.GetIsNegativeHits():
		c.mode = negative
	case c.quota || allQuota:
		c.mode = always
	}
}

func (c *check) request() ringfence.Request {
	l := ringfence.Limit{Count: max(1, c.count), Window: lengthOf(c.unit)}
	if l.Count > largestExactLimit && l.Window >= time.Hour {
		l.Buckets = buckets
	}
	return ringfence.Request{Rule: c.rule, Key: c.key, Cost: c.hits, Limits: []ringfence.Limit{l}, Shadow: c.shadow}
}

func (c *check) note(d ringfence.Decision, err error) error {
	if c.over, c.remaining, c.wait = !d.Allowed || d.WouldDeny, min(d.Remaining, c.count), d.ResetAfter; !d.Allowed {
		c.wait = d.RetryAfter
	}
	return err
}

// look finds whether the count is past the limit, rather than at it, by asking
// for one under a limit that is one higher.
func (c *check) look(ctx context.Context, l ringfence.Limiter) error {
	req := c.request()
	req.Cost, req.Limits[0].Count = 1, c.count+1
	d, err := l.Peek(ctx, req)
	d.Remaining = max(0, d.Remaining-1)
	return c.note(d, err)
}

func (c *check) runAlone(ctx context.Context, l ringfence.Limiter) (err error) {
	switch {
	case c.mode == never:
		return c.look(ctx, l)
	case c.mode == negative:
		err = c.note(l.Refund(ctx, c.request()))
		c.over = false
		return err
	case c.hits > c.count:
		err = c.look(ctx, l)
		c.over, c.wait = true, lengthOf(c.unit)
	default:
		err = c.note(l.Allow(ctx, c.request()))
	}
	if err == nil && c.over && (c.mode == always || c.mode == ifRoom && c.remaining > 0) {
		err = c.note(l.Record(ctx, c.request()))
		c.over = true
	}
	return err
}

func runEach(checks []*check, run func(*check) error) error {
	errs := make([]error, len(checks))
	calls.Together(len(checks), func(i int) { errs[i] = run(checks[i]) })
	return cmp.Or(errs...)
}

func runJointly(ctx context.Context, l ringfence.Limiter, checks []*check) error {
	reqs := make([]ringfence.Request, len(checks))
	for i, c := range checks {
		reqs[i] = c.request()
	}
	ds, err := l.AllowAll(ctx, reqs...)
	for i, d := range ds {
		_ = checks[i].note(d, nil)
	}
	return err
}

// denies is true if any ordinary descriptor is over, or all those in quota mode are.
func (o Options) denies(checks []*check) bool {
	var quotas, quotasOver int
	for _, c := range checks {
		if c == nil || c.unlimited {
			continue
		}
		over := c.over && !c.shadow
		if !o.Quota && !c.quota {
			if over {
				return true
			}
		} else if quotas++; over {
			quotasOver++
		}
	}
	return quotas > 0 && quotas == quotasOver
}
