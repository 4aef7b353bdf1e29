package redislimit_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/internal/testkit/limitertest"
	"github.com/ringfence-go/ringfence/internal/testkit/nodetest"
	"github.com/ringfence-go/ringfence/node"
	"github.com/ringfence-go/ringfence/redislimit"
	"github.com/ringfence-go/ringfence/window"
)

func Example() {
	server, _ := miniredis.Run() // stands in for your Redis
	defer server.Close()
	client := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer client.Close()

	limiter, _ := redislimit.New(client, redislimit.Config{
		Rules: []ringfence.Rule{{Name: "vendor", Limits: []ringfence.Limit{{Count: 50, Window: time.Second}}}},
	})
	defer limiter.Close()
	d, err := limiter.Allow(context.Background(), ringfence.Request{Rule: "vendor", Key: "acme"})
	fmt.Println(d.Allowed, d.Remaining, err)
	// Output: true 49 <nil>
}

func connect(t *testing.T, addr string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: addr})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func open(t *testing.T, client redis.UniversalClient, cfg redislimit.Config) *redislimit.Limiter {
	cfg.Logger = slog.New(slog.DiscardHandler)
	l, err := redislimit.New(client, cfg)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, l.Close()) })
	return l
}

func contract(t *testing.T, client redis.UniversalClient) {
	limitertest.Run(t, func(t *testing.T, clock *limitertest.Clock) limitertest.System {
		l := open(t, client, redislimit.Config{Clock: clock, Timeout: time.Minute})
		return limitertest.System{Limiters: []ringfence.Limiter{l}, SetRules: l.SetRules}
	})
}

func TestContract(t *testing.T) {
	t.Parallel()
	contract(t, connect(t, miniredis.RunT(t).Addr()))
}

func TestParity(t *testing.T) {
	t.Parallel()
	parity(t, connect(t, miniredis.RunT(t).Addr()), 15)
}

func randomLimits(random *rand.Rand) (limits []ringfence.Limit) {
	for _, l := range []ringfence.Limit{
		{Window: 5 * time.Millisecond}, {Window: 1500 * time.Millisecond, Buckets: 3 * random.IntN(2)},
		{Window: time.Minute, Buckets: 6 * random.IntN(3)}, {Window: 30 * 24 * time.Hour, Buckets: 30 * random.IntN(2)},
		{InFlight: true, Window: time.Duration(1+random.IntN(2)) * time.Second}, {Per: ringfence.Day},
		{Window: 700 * time.Millisecond, Burst: 5 + random.Int64N(20)}, {Window: time.Hour, Burst: 5 + random.Int64N(20)},
	} {
		if l.Count = 5 + random.Int64N(40); random.IntN(3) == 0 {
			limits = append(limits, l)
		}
	}
	if len(limits) == 0 {
		return randomLimits(random)
	}
	return limits
}

// parity plays seeded timelines of every operation, with changes of limits, on a
// node and on Redis.
func parity(t *testing.T, client redis.UniversalClient, seeds uint64) {
	ops := []window.Op{window.Peek, window.Record, window.Refund, window.Release, window.Release, window.Renew, window.Reset, window.Settle, window.Settle, window.Settle, window.Pause}
	pauses := []time.Duration{0, 0, 0, time.Millisecond, 4 * time.Millisecond, 300 * time.Millisecond, time.Second, 20 * time.Second, 5 * time.Hour}
	for seed := range seeds {
		random, clock := rand.New(rand.NewPCG(seed, 0)), limitertest.NewClock(limitertest.Start())
		n := nodetest.Start(t, node.Config{Clock: clock})
		sides := []ringfence.Limiter{n, open(t, client, redislimit.Config{Clock: clock, Prefix: fmt.Sprint(seed), Timeout: time.Minute})}
		limits, leases := randomLimits(random), [][2]string{{"AAAA", "AAAA"}}
		var receipts [][2]string
		for step := range 300 {
			clock.Advance(pauses[random.IntN(3+int(seed)%(len(pauses)-2))])
			if random.IntN(25) == 0 {
				limits = randomLimits(random)
			}
			op := window.Take
			if random.IntN(3) == 0 {
				op = ops[random.IntN(len(ops))]
			}
			req, held := ringfence.Request{Key: "k", Cost: 1 + random.Int64N(5), Limits: limits}, leases[max(0, len(leases)-1-random.IntN(4))]
			var (
				decisions [2]ringfence.Decision
				receipt   [2]string
			)
			if req.Reserve, req.For = random.IntN(2) == 0, 500*time.Millisecond; len(receipts) > 0 {
				receipt = receipts[max(0, len(receipts)-1-random.IntN(4))]
			} else if op == window.Settle {
				continue
			}
			if random.IntN(10) == 0 {
				req.Cost = ringfence.Free
			}
			jointly := op == window.Take && random.IntN(4) == 0
			other := ringfence.Request{Key: "other", Limits: []ringfence.Limit{{Count: 1 + 999*random.Int64N(2), Window: time.Hour}}}
			for i, side := range sides {
				var (
					d   ringfence.Decision
					err error
				)
				if jointly {
					var ds ringfence.Decisions
					ds, err = side.AllowAll(t.Context(), req, other)
					require.Len(t, ds, 2, err)
					d = ds[0]
				} else {
					req.Lease, req.Receipt = held[i], receipt[i]
					d, err = request.Do(t.Context(), side, op, req)
				}
				require.NoError(t, err)
				held[i], d.Lease = d.Lease, fmt.Sprint(d.Lease != "")
				receipt[i], d.Receipt = d.Receipt, fmt.Sprint(d.Receipt != "")
				decisions[i] = d
			}
			require.Equal(t, decisions[0], decisions[1], "seed %d, step %d: op %d, cost %d under %v", seed, step, op, req.Cost, limits)
			if receipt[0] != "" {
				receipts = append(receipts, receipt)
			}
			if held[0] != "" {
				leases = append(leases, held)
			}
		}
		require.NoError(t, n.Close())
	}
}

func TestPoliciesWithoutRedis(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	limits := limitertest.Limits("6/h")
	l := open(t, connect(t, silent.Addr().String()), redislimit.Config{Instances: 3, Timeout: time.Hour, Rules: []ringfence.Rule{
		{Name: "share", Limits: limits}, {Name: "deny", Limits: limits, OnDegraded: ringfence.Deny},
		{Name: "allow", Limits: limits, OnDegraded: ringfence.Allow}, {Name: "local", Limits: limits, Scope: ringfence.Local},
	}})
	defer silent.Close()
	for rule, want := range map[string]int{"share": 2, "deny": 0, "allow": 7, "local": 6} {
		admitted := 0
		for range 7 {
			d, err := l.Allow(nodetest.Within(t, 100*time.Millisecond), ringfence.Request{Rule: rule, Key: "k"})
			require.NoError(t, err)
			if assert.Equal(t, rule != "local", d.Degraded); d.Allowed {
				admitted++
			}
		}
		assert.Equal(t, want, admitted, rule)
	}
	_, err = l.Refund(nodetest.Within(t, 100*time.Millisecond), ringfence.Request{Rule: "share", Key: "k"})
	assert.ErrorIs(t, err, ringfence.ErrUnavailable)
}

func TestRecoveryIsNoticedWithoutACall(t *testing.T) {
	t.Parallel()
	server := miniredis.RunT(t)
	l := open(t, connect(t, server.Addr()), redislimit.Config{Timeout: nodetest.Patience})
	reqs := []ringfence.Request{{Key: "a", Limits: limitertest.Limits("5/h")}, {Key: "b", Limits: limitertest.Limits("5/h")}}
	server.Close()
	d, err := l.Peek(t.Context(), reqs[0])
	require.NoError(t, err)
	require.True(t, d.Degraded)
	require.Error(t, l.Failure())

	require.NoError(t, server.Restart())
	require.Eventually(t, func() bool { return l.Failure() == nil }, nodetest.Patience, 10*time.Millisecond)
	_, err = l.AllowAll(t.Context(), reqs...)
	require.NoError(t, err)
	assert.EqualValues(t, 1, l.Stats().DegradedBy["redis"])
}

// The file has what the first release left in Redis: each key spent 2, and 3 two minutes later.
func TestAdmissionsWithoutRedisCountOnceItIsBack(t *testing.T) {
	t.Parallel()
	server, clock := miniredis.RunT(t), limitertest.NewClock(limitertest.Start())
	cfg := redislimit.Config{Clock: clock, Timeout: nodetest.Patience}
	l, other := open(t, connect(t, server.Addr()), cfg), open(t, connect(t, server.Addr()), cfg)
	call := func(decide func(context.Context, ringfence.Request) (ringfence.Decision, error), limit string) ringfence.Decision {
		d, err := decide(t.Context(), ringfence.Request{Key: limit, Cost: 2, Limits: limitertest.Limits(limit)})
		require.NoError(t, err)
		return d
	}
	limits := []string{"10/h", "10 per calendar day", "1/day burst 10"}
	for _, limit := range append(limits, "2/h", "2/h") {
		call(l.Allow, limit)
	}
	server.Close()
	assert.False(t, call(l.Allow, "2/h").Allowed, "it is known to be spent")
	for _, decide := range []func(context.Context, ringfence.Request) (ringfence.Decision, error){l.Allow, l.Record} {
		clock.Advance(10 * time.Minute)
		for _, limit := range limits {
			require.Equal(t, ringfence.CauseRedis, call(decide, limit).Cause)
		}
	}
	clock.Advance(10 * time.Minute)
	require.NoError(t, server.Restart())
	for _, limit := range limits {
		require.Eventually(t, func() bool { return call(other.Peek, limit).Remaining == 4 }, nodetest.Patience, 10*time.Millisecond, limit)
	}
	clock.Advance(45 * time.Minute)
	assert.EqualValues(t, 8, call(other.Peek, "10/h").Remaining, "each counts from when it was made")
}

func TestCountsOfTheFirstReleaseStillCount(t *testing.T) {
	t.Parallel()
	data, err := os.ReadFile("testdata/keys-v1.json")
	require.NoError(t, err)
	var keys map[string][]string
	require.NoError(t, json.Unmarshal(data, &keys))
	server, clock := miniredis.RunT(t), limitertest.NewClock(limitertest.Start())
	for key, items := range keys {
		if strings.HasSuffix(key, "m") {
			server.HSet(key, items...)
			continue
		}
		for _, member := range items {
			_, err = server.ZAdd(key, 0, member)
			require.NoError(t, err)
		}
	}
	clock.Set(limitertest.StoredFor)
	limitertest.CheckStored(t, open(t, connect(t, server.Addr()), redislimit.Config{Clock: clock, Rules: limitertest.StoredRules(), Timeout: time.Minute}), 1)
}
