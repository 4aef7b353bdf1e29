package engine

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/window"
)

// Usage is the Admin's.
func (e *Engine) Usage(ctx context.Context, req ringfence.Request) (u ringfence.Usage, err error) {
	var c Call
	if err = e.Prepare(ctx, &c, window.Usage, &req); err == nil {
		err = cmp.Or(e.decide(ctx, &c), c.refusal)
	}
	if err != nil {
		return u, err
	}
	found := window.ReadUsage(c.Detail)
	if len(found.Limits) != len(c.Query.Limits) {
		return u, errors.New("the key's usage came back in the wrong shape")
	}
	u = ringfence.Usage{BlockedFor: found.PausedFor.Duration(), OverriddenFor: found.OverriddenFor.Duration(), Degraded: c.Cause != "", Cause: c.Cause}
	for i, given := range c.inForce.given {
		l, used := &c.Query.Limits[i], found.Limits[i].Used
		u.Limits = append(u.Limits, ringfence.LimitUsage{
			Limit: given, Capacity: l.Capacity(), Window: l.Length().Duration(),
			Used: used, Remaining: max(0, l.Capacity()-used), ResetAfter: found.Limits[i].ResetAfter.Duration(),
		})
	}
	return u, nil
}

// Exceptions is the Admin's.
func (e *Engine) Exceptions(ctx context.Context, req ringfence.Request) (all ringfence.Exceptions, err error) {
	if len(req.Key) > ringfence.MaxKeyBytes {
		return all, request.Check(&req)
	}
	if err := cmp.Or(request.CheckRuleName(req.Rule), e.store.Usable(), ctx.Err()); err != nil {
		return all, err
	}
	found, more, err := e.store.List(ctx, req.Rule, req.Key)
	if err != nil {
		return all, err
	}
	slices.SortFunc(found, func(a, b window.Exception) int {
		return cmp.Or(strings.Compare(a.Rule, b.Rule), strings.Compare(a.Key, b.Key), strings.Compare(a.Override, b.Override))
	})
	all.More = more || len(found) > ringfence.MaxListed
	for _, x := range found[:min(len(found), ringfence.MaxListed)] {
		limits, err := decodeLimits(x.Override)
		if err != nil {
			return ringfence.Exceptions{}, err
		}
		all.List = append(all.List, ringfence.Exception{Rule: x.Rule, Key: x.Key, Limits: limits, Left: x.Left.Duration()})
	}
	return all, nil
}

// noteException follows a Block or an Override that was made.
func (e *Engine) noteException(c *Call, req *ringfence.Request) {
	q, attrs := &c.Query, []slog.Attr{slog.String("rule", req.Rule)}
	if q.For == 0 {
		e.logger.LogAttrs(context.Background(), slog.LevelInfo, "ended a key's "+q.Op.String(), attrs...)
	} else if attrs = append(attrs, slog.Duration("for", req.For)); q.Op == window.Block {
		e.logger.LogAttrs(context.Background(), slog.LevelInfo, "blocked a key", attrs...)
	} else {
		e.logger.LogAttrs(context.Background(), slog.LevelInfo, "gave a key other limits", append(attrs, slog.Any("limits", spell(req.Limits)))...)
	}
	if q.Op == window.Override {
		_, _ = e.overrides.learn(q, q.Override, e.wall(), req.For) // resolve has read it back
	}
}
