package resp

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/request"
)

// ThrottleRule is the rule under which CL.THROTTLE counts.
const ThrottleRule = "cl.throttle"

// throttle is CL.THROTTLE, as redis-cell has it.
func (s *session) throttle(p *pipeline, args [][]byte) (err error) {
	if len(args) != 4 && len(args) != 5 {
		return errors.New("usage: CL.THROTTLE key max_burst count period [quantity]")
	}
	numbers := [...]int64{3: 1}
	for i, name := range []string{"max_burst", "count", "period", "quantity"}[:len(args)-1] {
		if numbers[i], err = wholeNumber(name, args[i+1]); err != nil {
			return err
		}
	}
	burst, count, period, quantity := numbers[0]+1, numbers[1], numbers[2], numbers[3]
	if longest := int64(ringfence.MaxWindow / time.Second); count == 0 || period == 0 || period > longest {
		return fmt.Errorf("count must be 1 or more, and period from 1 to %d seconds", longest)
	}
	req := ringfence.Request{Rule: s.throttleRule, Key: request.FitKey(string(args[0])), Cost: quantity}
	req.Limits = []ringfence.Limit{{Count: count, Window: time.Duration(period) * time.Second, Burst: burst}}
	if quantity == 1 { // which no burst is too small for
		p.allow(req, formatThrottle)
		return nil
	}
	p.start([]ringfence.Request{req}, func(ctx context.Context, out *reply) error {
		d, err := s.takeSeveral(ctx, req)
		formatThrottle(out, d)
		return err
	})
	return nil
}

// takeSeveral only looks if the cost is zero. A cost above the burst is denied, with no wait that would help.
func (s *session) takeSeveral(ctx context.Context, req ringfence.Request) (ringfence.Decision, error) {
	look := req
	look.Cost = ringfence.Free
	if req.Cost == 0 {
		return s.Limiter.Peek(ctx, look)
	}
	d, err := s.Limiter.Allow(ctx, req)
	if errors.Is(err, ringfence.ErrCostTooHigh) {
		d, err = s.Limiter.Peek(ctx, look)
		d.Allowed, d.RetryAfter = false, 0
	}
	return d, err
}

func formatThrottle(out *reply, d ringfence.Decision) {
	retryAfter := int64(-1)
	if d.RetryAfter > 0 {
		retryAfter = request.RoundUp(d.RetryAfter, time.Second)
	}
	out.array(5)
	out.integers(one(!d.Allowed), d.Limit, d.Remaining, retryAfter, request.RoundUp(d.ResetAfter, time.Second))
}

// delete is DEL. It counts the keys whose buckets were not full, which are those that Redis would have had.
func (s *session) delete(p *pipeline, args [][]byte) error {
	if len(args) == 0 {
		return errors.New("usage: DEL key [key ...]")
	}
	reqs := make([]ringfence.Request, len(args))
	for i, key := range args {
		// A key has one bucket, whatever its rate.
		reqs[i] = ringfence.Request{Rule: s.throttleRule, Key: request.FitKey(string(key)), Limits: []ringfence.Limit{{Count: 1, Window: time.Second, Burst: 1}}}
	}
	p.start(reqs, func(ctx context.Context, out *reply) error {
		var deleted int64
		for _, req := range reqs {
			u, err := request.AdminOf(s.Limiter).Usage(ctx, req)
			if err == nil {
				_, err = s.Limiter.Reset(ctx, req)
			}
			if err != nil {
				return err
			}
			deleted += one(slices.ContainsFunc(u.Limits, func(l ringfence.LimitUsage) bool { return l.Used > 0 }))
		}
		out.integers(deleted)
		return nil
	})
	return nil
}
