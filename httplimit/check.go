package httplimit

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"slices"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/guard"
	"github.com/ringfence-go/ringfence/internal/guard/alarm"
	"github.com/ringfence-go/ringfence/internal/guard/clientaddr"
	"github.com/ringfence-go/ringfence/internal/request"
)

// A Check is one rule that requests must pass.
type Check struct {
	Rule string
	// Key says whose quota it is. Nil means one count for all requests.
	Key KeyFunc
	// Cost weighs a request. Nil or zero means 1, and ringfence.Free means nothing.
	Cost func(*http.Request) int64
	// Limits gives a request other limits than the rule's, such as those of its customer's plan. Nil or none means the rule's.
	Limits func(*http.Request) []ringfence.Limit
	// Settle gives the true cost once the middleware's handler has answered. Until then the request
	// holds its Cost, so parallel requests cannot get past the limit. See [CountOnly].
	Settle func(r *http.Request, status int) int64
	// Match says which requests the check is for. Nil means all.
	Match *Matcher
	// WithoutKey gives the key of a request that lacks its own, or "" to let it pass
	// uncounted. If it is nil, such requests share the key "(none)", and the log says
	// so. A CORS preflight cannot carry a key, and is not charged for lacking one.
	WithoutKey KeyFunc
}

// CountOnly is a Settle under which a response costs 1 if it has one of the statuses, and otherwise nothing.
func CountOnly(statuses ...int) func(*http.Request, int) int64 {
	statuses = slices.Clone(statuses)
	return func(_ *http.Request, status int) int64 {
		if slices.Contains(statuses, status) {
			return 1
		}
		return 0
	}
}

type paramsKey struct{}

// Requests returns what an HTTP request is to be charged under the checks. It may be nothing.
func Requests(checks []Check, r *http.Request) []ringfence.Request {
	charges := chargesOf(checks, r)
	for i := range charges {
		charges[i].TrueCost = nil
	}
	return guard.Requests(charges)
}

func chargesOf(checks []Check, r *http.Request) []guard.Charge[int] {
	charges := make([]guard.Charge[int], 0, len(checks))
	var t *target
	for i := range checks {
		c, r := &checks[i], r
		if c.Match != nil {
			if t == nil {
				t = newTarget(r)
			}
			params, ok := c.Match.match(t)
			if !ok {
				continue
			} else if params != nil {
				r = r.WithContext(context.WithValue(r.Context(), paramsKey{}, params))
			}
		}
		key, counts := c.keyOf(r)
		if !counts {
			continue
		}
		charges = append(charges, c.charge(r, key))
	}
	return charges
}

func (c *Check) charge(r *http.Request, key string) guard.Charge[int] {
	charge := guard.Charge[int]{Request: ringfence.Request{Rule: c.Rule, Key: request.FitKey(key)}}
	if c.Cost != nil {
		charge.Cost = c.Cost(r)
	}
	if c.Limits != nil {
		charge.Limits = c.Limits(r)
	}
	if c.Settle != nil {
		charge.TrueCost = func(status int) int64 { return c.Settle(r, status) }
	}
	return charge
}

func (c *Check) keyOf(r *http.Request) (key string, counts bool) {
	if c.Key == nil {
		return "all", true
	}
	switch key = c.Key(r); {
	case key != "":
		// A made-up key must not reach the count, or the override, of an address.
		if c.WithoutKey != nil && isAddress(key) && isAddress(c.WithoutKey(r)) {
			key = "key:" + key
		}
		return key, true
	case r.Method == http.MethodOptions && r.Header.Get("Access-Control-Request-Method") != "":
		return "", false
	case c.WithoutKey != nil:
		key = c.WithoutKey(r)
		return key, key != ""
	}
	alarm.From(r.Context()).Raise(alarm.NoKey, "a request lacks its key, so it shares one count with all such; "+
		"see that the key arrives (nginx drops headers with an underscore), or choose what they count as", slog.String("rule", c.Rule))
	return "", true
}

func isAddress(key string) bool {
	_, ok := clientaddr.ParseRange(key)
	return ok
}

// A target is what a Match looks at.
type target struct {
	method, host string
	paths        readings
}

func newTarget(r *http.Request) *target {
	return &target{r.Method, hostOf(cmp.Or(r.Host, r.URL.Host)), readingsOf(cmp.Or(r.RequestURI, r.URL.RequestURI()))}
}
