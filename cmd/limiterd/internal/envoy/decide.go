package envoy

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/engine"
	"github.com/ringfence-go/ringfence/internal/request"
)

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

// Decide answers one request.
func (o Options) Decide(ctx context.Context, l ringfence.Limiter, c *Config, req *ratelimitv3.RateLimitRequest) (*ratelimitv3.RateLimitResponse, error) {
	switch n := len(req.GetDescriptors()); {
	case req.GetDomain() == "":
		return nil, request.Invalid("the domain is empty")
	case n == 0 || n > ringfence.MaxBatch:
		return nil, request.Invalid(fmt.Sprintf("there are %d descriptors; there must be from 1 to %d", n, ringfence.MaxBatch))
	case len(c.domains) == 0:
		return nil, fmt.Errorf("%w: no Envoy configuration is loaded", ringfence.ErrUnknownRule)
	}
	byDescriptor, err := o.matchAll(c.domains[req.GetDomain()], req)
	if err != nil {
		return nil, err
	}
	var cs checks
	for _, c := range byDescriptor {
		if c != nil && !c.unlimited && !slices.Contains(cs, c) {
			cs = append(cs, c)
		}
	}
	ctx, tally := engine.WithTally(request.InSteps(ctx))
	if err := cs.run(ctx, l, c); err != nil {
		return nil, err
	}
	cs.count(tally, o.Shadow)
	return o.respond(req, byDescriptor, cs.refuse()), nil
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
			checks[i] = &check{limit: found, rule: RuleName(req.GetDomain()), key: key, isQuota: found.quota || o.Quota}
			checks[i].setHits(d, req.GetHitsAddend())
			replaced = append(replaced, found.replaces...)
		}
	}
	for i, c := range checks {
		if c == nil || c.unlimited {
			continue
		}
		if slices.Contains(replaced, c.name) {
			checks[i] = nil
		} else if j := slices.IndexFunc(checks[:i], c.sharesCountWith); j >= 0 {
			checks[j].absorb(c)
			checks[i] = checks[j]
		}
	}
	return checks, nil
}

// checks are the distinct counts of one request.
type checks []*check

func (cs checks) run(ctx context.Context, l ringfence.Limiter, c *Config) error {
	decided, err := cs.prepare(ctx, l, c)
	if err == nil && !decided {
		err = cs.charge(ctx, l)
	}
	if err != nil {
		return err
	}
	if cs.refuse() {
		return cs.keepUsage(ctx, l)
	}
	// A request can pass with a limit over, if that is in shadow or is one quota of several.
	return cs.where(func(c *check) bool { return c.over && c.hits > 0 }).each(func(c *check) error {
		if !c.shadow {
			return ignoreDecision(l.Record(ctx, c.request(c.key, c.hits, c.count)))
		} else if c.weighted {
			return c.addOverflow(ctx, l)
		}
		return nil
	})
}

// charge takes the hits of all checks that are not over, or of none. A quota that
// turns out to be over need not refuse the request, so the others go again without it.
func (cs checks) charge(ctx context.Context, l ringfence.Limiter) error {
	open := func() checks { return cs.where(func(c *check) bool { return !c.over && c.hits > 0 && !c.negative }) }
	if cs.refuse() {
		return open().each(func(c *check) error { return c.note(l.Peek(ctx, c.charge())) })
	}
	for trying := open(); len(trying) > 0 && !cs.refuse(); trying = open() {
		ds, err := request.AllowWithin(ctx, l, 0, trying.charges()...)
		if trying.note(ds); err != nil || ds.Allowed() {
			return err
		}
	}
	return nil
}

// keepUsage adds a refused request's weights to the overflow, since it may be a report
// of usage. Reports stop once checks do. So a key whose overflow has reached its limit
// is taken to be knocking, and no longer adds to the overflow of a total that it shares.
func (cs checks) keepUsage(ctx context.Context, l ringfence.Limiter) error {
	weighted := cs.where(func(c *check) bool { return c.weighted })
	refusing := weighted.where((*check).refuses)
	err := refusing.each(func(c *check) error { return c.addOverflow(ctx, l) })
	if err != nil || slices.ContainsFunc(cs, func(c *check) bool { return c.refuses() && !c.isQuota && c.overflow >= c.count }) {
		return err
	}
	return weighted.where(func(c *check) bool { return !c.refuses() }).each(func(c *check) error { return c.addOverflow(ctx, l) })
}

// refuse is true if any ordinary descriptor is over, or all those in quota mode are.
func (cs checks) refuse() bool {
	var quotas, quotasOver int
	for _, c := range cs {
		if c.isQuota {
			quotas++
		}
		if c.refuses() && !c.isQuota {
			return true
		} else if c.refuses() {
			quotasOver++
		}
	}
	return quotas > 0 && quotas == quotasOver
}

// count reports a refusal under the descriptors that caused it, and a pass under all.
func (cs checks) count(tally *engine.Tally, allInShadow bool) {
	refused := cs.refuse()
	for _, c := range cs {
		if !c.negative && (!refused || c.refuses()) {
			tally.Count(c.rule, c.key, ringfence.Decision{
				Allowed: !refused || allInShadow, WouldDeny: refused && allInShadow || c.over && c.shadow, Degraded: c.cause != "",
			})
		}
	}
}

func (cs checks) where(keep func(*check) bool) checks {
	return slices.DeleteFunc(slices.Clone(cs), func(c *check) bool { return !keep(c) })
}

func (cs checks) each(run func(*check) error) error {
	errs := make([]error, len(cs))
	request.Together(len(cs), func(i int) { errs[i] = run(cs[i]) })
	return cmp.Or(errs...)
}
