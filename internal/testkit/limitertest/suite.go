// Package limitertest is the contract that every ringfence.Limiter passes.
package limitertest

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
)

const day = 24 * time.Hour

// A System is one set of counts, with one or more ways in.
type System struct {
	Limiters []ringfence.Limiter
	SetRules func([]ringfence.Rule) error
}

// Run starts one system on a test clock, and holds it to the contract.
func Run(t *testing.T, start func(t *testing.T, clock *Clock) System) {
	clock := NewClock(Start())
	system := start(t, clock)
	for _, c := range slices.Concat(allowCases(), operationCases(), receiptCases(), bucketCases(), exceptionCases(), billingCases()) {
		// Whole weeks apart, so that nothing is left of the case before.
		clock.Set((clock.Elapsed()/(7*day) + 56) * 7 * day)
		t.Run(c.name, func(t *testing.T) {
			c.run(&trial{T: t, system: system, clock: clock, began: clock.Elapsed()})
		})
	}
}

type contractCase struct {
	name string
	run  func(*trial)
}

// A trial is one case. Its calls take the ways in by turns.
type trial struct {
	*testing.T
	system System
	clock  *Clock
	began  time.Duration
	turn   atomic.Int64
}

// Limits parses limits that are known to be right.
func Limits(spellings ...string) (limits []ringfence.Limit) {
	for _, s := range spellings {
		l, err := ringfence.ParseLimit(s)
		if err != nil {
			panic(err)
		}
		limits = append(limits, l)
	}
	return limits
}

func (t *trial) rules(rules ...ringfence.Rule) { require.NoError(t, t.system.SetRules(rules)) }

// limit makes "r" the only rule.
func (t *trial) limit(spellings ...string) {
	t.rules(ringfence.Rule{Name: "r", Limits: Limits(spellings...)})
}

func (t *trial) at(d time.Duration) { t.clock.Set(t.began + d) }

func (t *trial) limiter() ringfence.Limiter {
	return t.system.Limiters[int(t.turn.Add(1))%len(t.system.Limiters)]
}

func (t *trial) exact(d ringfence.Decision, err error) ringfence.Decision {
	t.Helper()
	require.NoError(t, err)
	require.False(t, d.Degraded)
	return d
}

func (t *trial) allow(req ringfence.Request) ringfence.Decision {
	t.Helper()
	return t.exact(t.limiter().Allow(t.Context(), req))
}

func request(cost int64) ringfence.Request { return ringfence.Request{Rule: "r", Key: "k", Cost: cost} }

func (t *trial) spend(cost int64) ringfence.Decision {
	t.Helper()
	return t.allow(request(cost))
}

// passes makes the call n times, and counts the admissions.
func (t *trial) passes(n int, req ringfence.Request) (admitted int) {
	t.Helper()
	for range n {
		if t.allow(req).Allowed {
			admitted++
		}
	}
	return admitted
}
