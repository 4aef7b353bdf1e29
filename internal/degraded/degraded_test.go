package degraded_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/budget"
	"github.com/ringfence-go/ringfence/internal/degraded"
	"github.com/ringfence-go/ringfence/window"
)

const now, hour = 1000 * window.Second, 3600 * window.Second

func query(op window.Op, override string) window.Query {
	return window.Query{Op: op, Rule: "r", Key: "k", Cost: 1, For: hour, Override: override, Limits: []window.Limit{{Count: 300, Window: hour}}}
}

func shareThatKnows(q window.Query) *degraded.Share {
	s := &degraded.Share{Admitted: window.NewTable(1), Unsent: window.NewTable(2), Known: window.NewTable(3), Budget: budget.New(1 << 30)}
	s.Known.Apply(now, &q, nil)
	return s
}

func TestAKnownBlockHoldsUnderEveryPolicy(t *testing.T) {
	for _, policy := range []ringfence.Policy{ringfence.Share, ringfence.Deny, ringfence.Allow} {
		s, take, f := shareThatKnows(query(window.Block, "")), query(window.Take, ""), degraded.Fallback{Policy: policy}
		cutOff := s.Decide(now, take, f, 3)
		var afterALoss window.Verdict
		s.Known.SetLoss(window.Loss{Term: 1, FoundAt: now, Until: now})
		assert.Equal(t, ringfence.CauseLost, degraded.Decide(&afterALoss, s.Known, s.Budget, now, &take, f, nil))
		for _, v := range []window.Verdict{cutOff, afterALoss} {
			assert.Equal(t, window.Verdict{Paused: true, RetryAfter: hour, ResetAfter: hour}, v, policy)
		}
	}
}

func TestAShareHeedsTheOverrideInItsCopy(t *testing.T) {
	s := shareThatKnows(query(window.Override, "lower"))
	assert.Equal(t, window.Verdict{Outdated: true, Detail: "lower", ResetAfter: hour}, s.Decide(now, query(window.Take, ""), degraded.Fallback{}, 3))
	assert.True(t, s.Decide(now, query(window.Take, "lower"), degraded.Fallback{}, 3).Allowed)
	assert.True(t, shareThatKnows(query(window.Peek, "")).Decide(now, query(window.Take, "lower"), degraded.Fallback{}, 3).Allowed, "a node without a copy")
}
