package envoy

import (
	"cmp"
	"context"
	"time"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/request"
)

// Larger limits, over an hour or more, are kept in buckets. So is every overflow,
// which no limit bounds.
const largestExactLimit, buckets = 100_000, 1000

// A check is a descriptor that matched a limit.
//
// A call with an addend is either a weighted request or a report of usage, and Envoy
// does not say which. A refused report must count; a refused request must not, or a
// client that keeps knocking would never get in. So its hits go to a second count, the
// key's overflow. Only calls without weight see that, and those are the ones with which
// Envoy checks a limit on usage.
type check struct {
	*limit
	rule, key string
	hits      int64

	weighted, negative, isQuota bool

	overflow  int64 // before this request
	over      bool
	cause     ringfence.Cause // of any degraded answer
	remaining int64
	wait      time.Duration
}

func (c *check) setHits(d *commonv3.RateLimitDescriptor, requestHits uint32) {
	c.hits, c.weighted = max(1, int64(requestHits)), requestHits > 1
	if own := d.GetHitsAddend(); own != nil {
		c.hits, c.weighted = int64(min(own.GetValue(), ringfence.MaxCount)), own.GetValue() > 0
	}
	if d.GetIsNegativeHits() && c.hits > 0 {
		c.negative, c.weighted = true, false
	}
}

func (c *check) sharesCountWith(other *check) bool {
	return other != nil && other.key == c.key && other.negative == c.negative
}

// absorb adds another descriptor's hits, under the stricter of the two limits.
func (c *check) absorb(other *check) {
	c.hits, c.weighted = min(c.hits+other.hits, ringfence.MaxCount), c.weighted || other.weighted
	if c.shadow && !other.shadow || c.shadow == other.shadow && other.count < c.count {
		c.limit, c.isQuota = other.limit, other.isQuota
	}
}

func (c *check) refuses() bool { return c.over && !c.shadow }

func (c *check) request(key string, cost, count int64) ringfence.Request {
	l := ringfence.Limit{Count: max(1, count), Window: c.window()}
	if l.Window >= time.Hour && (c.count > largestExactLimit || key != c.key) {
		l.Buckets = buckets
	}
	return ringfence.Request{Rule: c.rule, Key: key, Cost: cost, Limits: []ringfence.Limit{l}, Shadow: c.shadow}
}

// room is the limit, less the overflow that this call sees.
func (c *check) room() int64 {
	if c.weighted {
		return c.count
	}
	return c.count - c.overflow
}

// charge is the request for the hits. A check of none asks whether one would fit.
func (c *check) charge() ringfence.Request { return c.request(c.key, max(c.hits, 1), c.room()) }

func (c *check) onOverflow(cost int64) ringfence.Request {
	return c.request(request.FitKey(c.key+",overflow"), cost, ringfence.MaxCount)
}

func (c *check) note(d ringfence.Decision, err error) error {
	c.over, c.cause = !d.Allowed || d.WouldDeny, cmp.Or(d.Cause, c.cause)
	if c.remaining, c.wait = min(d.Remaining, max(0, c.room())), d.ResetAfter; !d.Allowed {
		c.wait = d.RetryAfter
	}
	return err
}

// prepare does all that the check needs but charging it.
func (c *check) prepare(ctx context.Context, l ringfence.Limiter) error {
	drained := c.window()
	if !c.weighted || c.hits > c.count {
		d, err := l.Peek(ctx, c.onOverflow(1))
		if err != nil {
			return err
		}
		if c.noteOverflow(d, 0); c.overflow > 0 {
			drained = d.ResetAfter
		}
	}
	switch {
	case c.negative:
		return c.refund(ctx, l)
	case max(c.hits, 1) > c.room():
		if c.over, c.wait = true, c.window(); max(c.hits, 1) <= c.count {
			c.wait = drained
		}
	case c.hits == 0:
		return c.note(l.Peek(ctx, c.charge()))
	}
	return nil
}

// noteOverflow takes a degraded answer for no overflow: its Remaining is that of a share.
func (c *check) noteOverflow(d ringfence.Decision, added int64) {
	if c.cause = cmp.Or(d.Cause, c.cause); !d.Degraded {
		c.overflow = ringfence.MaxCount - d.Remaining - added
	}
}

func (c *check) addOverflow(ctx context.Context, l ringfence.Limiter) error {
	if c.count == 0 {
		return nil
	}
	d, err := l.Record(ctx, c.onOverflow(c.hits))
	c.noteOverflow(d, c.hits)
	return err
}

// refund takes from the overflow first.
func (c *check) refund(ctx context.Context, l ringfence.Limiter) error {
	fromOverflow := min(c.hits, c.overflow)
	if fromOverflow > 0 {
		if err := ignoreDecision(l.Refund(ctx, c.onOverflow(fromOverflow))); err != nil {
			return err
		}
	}
	c.overflow -= fromOverflow
	call := l.Refund
	if fromOverflow == c.hits {
		call = l.Peek
	}
	err := c.note(call(ctx, c.request(c.key, max(1, c.hits-fromOverflow), c.room())))
	c.over = false
	return err
}

func ignoreDecision(_ ringfence.Decision, err error) error { return err }
