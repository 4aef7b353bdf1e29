package window_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence/window"
)

func afterALoss() *window.Table {
	table := authored(2, false)
	table.SetLoss(window.Loss{Term: 1, FoundAt: start, Until: start + ms})
	return table
}

func TestResetEndsTheMarkAndKeepsOutACopyThatReturns(t *testing.T) {
	for _, limit := range everyKind() {
		limit.Elapsed = map[bool]window.Micros{true: hour}[limit.Kind == window.Calendar]
		q, now := &window.Query{Rule: "r", Key: "k", Cost: 1, Limits: []window.Limit{limit}}, start+2*ms
		lost, owner, backup := authored(1, true), afterALoss(), authored(3, false)
		lost.Apply(start, costing(q, 5), nil)
		commit(t, owner, backup, now, q)
		require.True(t, owner.Lacks(now, q))

		commit(t, owner, backup, now, doing(window.Reset, q, ""))
		commit(t, owner, backup, now, q)
		backup.SetLoss(owner.Loss())
		for _, table := range []*window.Table{owner, backup} {
			assert.False(t, table.Lacks(now, q))
			assert.True(t, table.Lacks(now, &window.Query{Rule: "r", Key: "other", Limits: q.Limits}))
			copyAll(t, lost, table, now, now, 100)
			assert.Equal(t, limit.Capacity()-1, left(table, now, q), limit)
		}
		backup.SetLoss(window.Loss{Term: 2, FoundAt: now, Until: now + ms})
		assert.True(t, backup.Lacks(now, q), "a later loss")
	}
}

func TestResetOfOneLimitLeavesTheOthersMarked(t *testing.T) {
	table, hourly, daily, now := afterALoss(), take("k", 10, hour), take("k", 10, day), start+2*ms
	reset := doing(window.Reset, hourly, "")
	reset.OnlyNamed = true
	table.Apply(now, reset, nil)
	table.Sweep(now+hour/2, 10)
	assert.False(t, table.Lacks(now+hour/2, hourly))
	assert.True(t, table.Lacks(now+hour/2, daily))
}

func TestRefundOfAnotherKeyLeavesAnAdmissionRevocable(t *testing.T) {
	table, q := authored(1, true), take("k", 10, hour)
	q.Revocable = true
	first, second := table.Apply(start, q, nil), table.Apply(start+ms, q, nil)
	table.Apply(start+ms, doing(window.Refund, take("other", 10, hour), ""), nil)
	assert.EqualValues(t, 9, table.Apply(start+ms, doing(window.Revoke, q, second.Receipt), nil).Remaining)
	table.Apply(start+ms, q, nil)
	table.Apply(start+ms, doing(window.Refund, q, ""), nil)
	assert.EqualValues(t, 9, table.Apply(start+ms, doing(window.Revoke, q, first.Receipt), nil).Remaining)
}

func TestOverridesOfTwoBranchesDoNotMix(t *testing.T) {
	earlier, later, q := authored(1, false), authored(2, false), take("k", 10, hour)
	set := doing(window.Override, q, "")
	set.Override, set.For = "small", 300*day
	earlier.Apply(start, set, nil)
	set.Override, set.For = "huge", hour
	later.Apply(start, set, nil)
	copyAll(t, earlier, later, start, start, 100)
	copyAll(t, later, earlier, start, start, 100)
	for _, table := range []*window.Table{earlier, later} {
		var v window.Verdict
		table.Outdated(&v, start, q)
		assert.Equal(t, window.Verdict{Outdated: true, Detail: "huge", ResetAfter: hour}, v)
	}
}

func TestAnOverrideReplacesOneThatLingersAtTheBackup(t *testing.T) {
	owner, backup, q := authored(1, true), authored(1, false), take("k", 10, hour)
	set := doing(window.Override, q, "")
	set.Override, set.For = "first", hour
	owner.Apply(start, set, nil)
	copyAll(t, owner, backup, start, start+5*ms, 100)
	set.Override = "second"
	now := start + hour + ms
	owner.Apply(now, set, nil)
	copyAll(t, owner, backup, now, now, 100)
	copyAll(t, backup, owner, now, now, 100)
	for _, table := range []*window.Table{owner, backup} {
		var v window.Verdict
		table.Outdated(&v, now, q)
		assert.Equal(t, window.Verdict{Outdated: true, Detail: "second", ResetAfter: hour}, v)
	}
}
