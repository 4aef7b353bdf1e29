package limitertest

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
)

// The files that earlier releases left in testdata folders must open for ever. In each, keys
// from k0 on spent 2 under each of StoredRules at Start, and 3 two minutes later.

// StoredFor is when, after Start, CheckStored expects to be called.
const StoredFor = 130 * time.Second

// StoredRules are those of the second spending. In the first, "changed" was 10/h.
func StoredRules() []ringfence.Rule {
	month := ringfence.Limit{Count: 100, Window: 30 * day, Buckets: 30}
	return []ringfence.Rule{
		{Name: "exact", Limits: Limits("10/min", "20/h")},
		{Name: "bucketed", Limits: []ringfence.Limit{month}},
		{Name: "mixed", Limits: append(Limits("10/min"), month)},
		{Name: "changed", Limits: Limits("10/2h")},
		{Name: "calendar", Limits: Limits("10 per calendar month in Europe/Berlin")},
		{Name: "slots", Limits: []ringfence.Limit{{Count: 10, Window: time.Hour, InFlight: true}}},
	}
}

// CheckStored finds each admission counted once, by every limit, and then goes on counting.
func CheckStored(t *testing.T, l ringfence.Limiter, keys int) {
	for _, rule := range StoredRules() {
		for k := range keys {
			req := ringfence.Request{Rule: rule.Name, Key: fmt.Sprint("k", k)}
			for spent := range int64(2) {
				for _, limit := range rule.Limits {
					peek, used := req, 5+spent
					if peek.Limits = []ringfence.Limit{limit}; limit.Window == time.Minute {
						used -= 2
					}
					d, err := l.Peek(t.Context(), peek)
					require.NoError(t, err)
					require.Equal(t, limit.Count-used, d.Remaining, "%s of %s under %s", req.Key, rule.Name, limit)
				}
				_, err := l.Allow(t.Context(), req)
				require.NoError(t, err)
			}
		}
	}
}
