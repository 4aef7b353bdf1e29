package invariant_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ringfence-go/ringfence/internal/testkit/invariant"
)

func TestCheck(t *testing.T) {
	type call = invariant.Call
	pass := func(start, end time.Duration) call {
		return call{Key: "k", Cost: 1, Start: start, End: end, Allowed: true}
	}
	deny := func(at time.Duration) call { return call{Key: "k", Cost: 1, Start: at, End: at} }
	degraded, failed, other := pass(2, 2), deny(2), pass(2, 2)
	degraded.Degraded, failed.Failed, other.Key = true, true, "other"

	for name, c := range map[string]struct {
		history  []call
		over     int64
		needless int
		exact    bool
	}{
		"at the limit":             {[]call{pass(0, 1), pass(1, 2), deny(3)}, 0, 0, true},
		"over by the last instant": {[]call{pass(0, 0), pass(50, 50), pass(99, 99)}, 1, 0, false},
		"one window apart":         {[]call{pass(0, 0), pass(50, 50), pass(100, 100)}, 0, 0, true},
		"may have been later":      {[]call{pass(0, 0), pass(50, 50), pass(99, 100)}, 0, 0, true},
		"keys are apart":           {[]call{pass(0, 0), pass(1, 1), other}, 0, 0, true},
		"degraded is excused":      {[]call{pass(0, 0), pass(1, 1), degraded}, 0, 0, false},
		"denied with room":         {[]call{pass(0, 0), deny(1)}, 0, 1, false},
		"denied after expiry":      {[]call{pass(0, 0), pass(1, 1), deny(100)}, 0, 1, false},
		"failure may be charged":   {[]call{pass(0, 0), failed, deny(3)}, 0, 0, false},
		"nothing happened":         {nil, 0, 0, false},
	} {
		r := invariant.Check(invariant.Limit{Count: 2, Window: 100}, c.history)
		assert.Equal(t, c.over, r.Over, name)
		assert.Equal(t, c.needless, r.Needless, name)
		assert.Equal(t, c.over == 0 && c.needless == 0, r.Safe() == nil, name)
		assert.Equal(t, c.exact, r.Exact() == nil, name)
	}
}
