package envoy

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/internal/request"
)

// overflowLingers is how long overflows are read before any charge, once one has been seen.
const overflowLingers = time.Minute

// prepare reads the overflows. While none has been seen of late, it charges plain checks in
// the same round trip, and reports whether that has settled the request.
func (cs checks) prepare(ctx context.Context, l ringfence.Limiter, c *Config) (decided bool, err error) {
	read := func() error { return cs.each(func(c *check) error { return c.prepare(ctx, l) }) }
	overflows := func() bool { return slices.ContainsFunc(cs, func(c *check) bool { return c.overflow > 0 }) }
	defer func() {
		if overflows() {
			c.overflowAt.Store(new(time.Now()))
		}
	}()
	plain := !slices.ContainsFunc(cs, func(c *check) bool { return c.weighted || c.negative || c.hits < 1 || c.hits > c.count })
	if at := c.overflowAt.Load(); !plain || len(cs) == 0 || at != nil && time.Since(*at) < overflowLingers {
		return false, read()
	}
	var (
		ds   ringfence.Decisions
		errs [2]error
	)
	reqs := cs.charges()
	request.Together(2, func(i int) {
		if i == 0 {
			errs[i] = read()
		} else {
			ds, errs[i] = request.AllowWithin(behalf.With(ctx, &behalf.Call{Revocable: true}), l, 0, reqs...)
		}
	})
	if errs[0] == nil && !overflows() {
		cs.note(ds)
		return ds.Allowed() || cs.refuse(), errs[1]
	}
	for i := 0; errs[1] == nil && ds.Allowed() && i < len(ds); i++ {
		if reqs[i].Receipt, reqs[i].Cost = ds[i].Receipt, 0; ds[i].Receipt != "" {
			_, _ = l.Settle(context.WithoutCancel(ctx), reqs[i]) // if that fails, the hit stays
		}
	}
	return false, cmp.Or(errs[:]...)
}

func (cs checks) charges() []ringfence.Request {
	reqs := make([]ringfence.Request, len(cs))
	for i, c := range cs {
		reqs[i] = c.charge()
	}
	return reqs
}

func (cs checks) note(ds ringfence.Decisions) {
	for i, d := range ds {
		_ = cs[i].note(d, nil)
	}
}
