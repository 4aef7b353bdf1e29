package guard

import (
	"context"
	"errors"
	"slices"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/request"
)

// A Charge is what one check asks for. TrueCost, if set, takes the outcome of the call.
type Charge[Outcome any] struct {
	ringfence.Request
	TrueCost func(Outcome) int64
}

// Requests joins charges that have the same rule and key, at the highest of their costs and under the limits of all.
func Requests[Outcome any](charges []Charge[Outcome]) []ringfence.Request {
	reqs := make([]ringfence.Request, 0, len(charges))
	for _, c := range charges {
		c.Reserve = c.TrueCost != nil
		if i := slices.IndexFunc(reqs, c.isFor); i >= 0 {
			reqs[i].Cost, reqs[i].Reserve = max(reqs[i].Cost, c.Cost), reqs[i].Reserve || c.Reserve // Free is the lowest
			reqs[i].Limits = joinLimits(reqs[i].Limits, c.Limits)
		} else {
			reqs = append(reqs, c.Request)
		}
	}
	return reqs
}

// joinLimits keeps the lower count of two limits that are otherwise the same.
func joinLimits(first, second []ringfence.Limit) []ringfence.Limit {
	joined := slices.Clone(first)
	for _, l := range second {
		i := slices.IndexFunc(joined, func(other ringfence.Limit) bool {
			other.Name, other.Count = l.Name, l.Count
			return other == l
		})
		if i < 0 {
			joined = append(joined, l)
		} else if l.Count < joined[i].Count {
			joined[i] = l
		}
	}
	return joined
}

func (c Charge[Outcome]) isFor(r ringfence.Request) bool { return r.Rule == c.Rule && r.Key == c.Key }

// Settle gives each admission that has a receipt the highest true cost of its charges. If that fails, the estimate stays.
func Settle[Outcome any](ctx context.Context, l ringfence.Limiter, charges []Charge[Outcome], reqs []ringfence.Request, ds ringfence.Decisions, outcome Outcome) error {
	var settlements []ringfence.Request
	for i, req := range reqs {
		req.Receipt, req.Cost = ds[i].Receipt, 0
		if req.Receipt == "" {
			continue
		}
		for _, c := range charges {
			if c.isFor(req) && c.TrueCost != nil {
				req.Cost = max(req.Cost, c.TrueCost(outcome))
			} else if c.isFor(req) {
				req.Cost = max(req.Cost, request.CostOf(&c.Request))
			}
		}
		if req.Cost != request.CostOf(&reqs[i]) {
			settlements = append(settlements, req)
		}
	}
	errs := make([]error, len(settlements))
	request.Together(len(settlements), func(i int) { _, errs[i] = l.Settle(context.WithoutCancel(ctx), settlements[i]) })
	return errors.Join(errs...)
}
