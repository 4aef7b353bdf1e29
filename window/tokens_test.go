package window_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/ringfence-go/ringfence/window"
)

func bucket(count, burst int64) *window.Query {
	return &window.Query{Key: "k", Cost: 1, Limits: []window.Limit{{Kind: window.Tokens, Count: count, Window: window.Second, Burst: burst}}}
}

func TestBucketDecidesAsXTimeRate(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		count, burst := 1+random.Int64N(500), 1+random.Int64N(60)
		table, q, reference := window.NewTable(0), bucket(count, burst), rate.NewLimiter(rate.Limit(count), int(burst))
		now := window.Second
		for step := range 1000 {
			now += window.Micros(random.Int64N(1 + 4*int64(window.Second)/count))
			q.Cost = 1 + random.Int64N(min(burst, 4))
			v, at := table.Apply(now, q, nil), time.UnixMicro(int64(now))
			tokens := reference.TokensAt(at)
			const rounding = 1e-6 // the reference counts in floats
			if v.Allowed {
				require.GreaterOrEqual(t, tokens+rounding, float64(q.Cost), "seed %d, step %d", seed, step)
				require.InDelta(t, tokens-float64(q.Cost)-0.5, v.Remaining, 0.5+rounding)
				reference.ReserveN(at, int(q.Cost))
			} else {
				require.Less(t, tokens-rounding, float64(q.Cost), "seed %d, step %d", seed, step)
				require.InDelta(t, (float64(q.Cost)-tokens)/float64(count)*1e6, float64(v.RetryAfter), 1.01)
			}
		}
	}
}

func TestBucketIsSmallWhateverItsBurst(t *testing.T) {
	table, q := window.NewTable(0), bucket(1000, 1_000_000)
	table.Apply(1, q, nil)
	before := table.Bytes()
	for now := range window.Micros(100_000) {
		require.True(t, table.Apply(1+now*500, q, nil).Allowed)
	}
	assert.Equal(t, before, table.Bytes())
}

func TestRevokeTakesBackThatAdmissionOnly(t *testing.T) {
	table, q := window.NewTable(0), take("k", 10, 10*window.Second)
	q.Revocable = true
	table.Apply(1*window.Second, q, nil)
	second := table.Apply(2*window.Second, costing(q, 2), nil)
	third := table.Apply(3*window.Second, costing(q, 4), nil)
	assert.EqualValues(t, 5, table.Apply(4*window.Second, doing(window.Revoke, q, second.Receipt), nil).Remaining)
	assert.EqualValues(t, 6, left(table, 11*window.Second, q))
	table.Apply(11*window.Second, doing(window.Reset, q, ""), nil)
	table.Apply(11*window.Second, costing(q, 4), nil)
	assert.EqualValues(t, 6, table.Apply(11*window.Second, doing(window.Revoke, q, third.Receipt), nil).Remaining)
}

func TestRevokeGivesBackNoTokenThatWouldHaveSpilled(t *testing.T) {
	table, q := window.NewTable(0), bucket(1, 2)
	q.Revocable = true
	first := table.Apply(window.Second, q, nil)
	table.Apply(1400*window.Millisecond, q, nil)
	assert.Equal(t, window.Second, table.Apply(1400*window.Millisecond, doing(window.Revoke, q, first.Receipt), nil).ResetAfter)
}

func TestRevokeGivesBackToABucketThatHasStayedLow(t *testing.T) {
	table, q := window.NewTable(0), bucket(10_000, 1000)
	q.Revocable = true
	table.Apply(window.Second, costing(q, 900), nil)
	late := table.Apply(window.Second, q, nil)
	table.Apply(window.Second, q, nil)
	assert.EqualValues(t, 109, table.Apply(window.Second+window.Millisecond, doing(window.Revoke, q, late.Receipt), nil).Remaining)
}

func TestBucketIsNeverFullerThanTheTrueCostsLeaveIt(t *testing.T) {
	const count, burst = 4, 12
	type admission struct {
		at      window.Micros
		cost    int64
		amend   window.Op
		receipt string
	}
	for seed := range uint64(20000) {
		random, table, now := rand.New(rand.NewPCG(seed, 0)), window.NewTable(0), window.Second
		var admissions []admission
		for range 2 + seed%40 {
			now += window.Micros(random.Int64N(1 + int64(seed%4+1)*100_000))
			q := bucket(count, burst)
			if i := len(admissions) - 1 - random.IntN(8); i >= 0 && admissions[i].receipt != "" {
				a := &admissions[i]
				if a.cost = random.Int64N(a.cost + 1); a.amend == window.Revoke {
					a.cost = 0
				}
				table.Apply(now, costing(doing(a.amend, q, a.receipt), a.cost), nil)
				a.receipt = ""
				continue
			}
			q.Cost, q.Reserve, q.Revocable = 1+random.Int64N(4), random.IntN(2) == 0, true
			if v := table.Apply(now, q, nil); v.Allowed {
				admissions = append(admissions, admission{now, q.Cost, map[bool]window.Op{true: window.Settle, false: window.Revoke}[q.Reserve], v.Receipt})
			}
		}
		var fullAt window.Micros
		for _, a := range admissions {
			fullAt = max(fullAt, a.at) + window.Micros(a.cost)*window.Second/count
		}
		peek := bucket(count, burst)
		require.GreaterOrEqual(t, table.Apply(now, doing(window.Peek, peek, ""), nil).ResetAfter, fullAt-now, "seed %d", seed)
	}
}
