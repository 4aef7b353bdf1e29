package limitertest

import (
	"fmt"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
)

func exceptionCases() []contractCase {
	return []contractCase{
		{"usage", usage}, {"override", override}, {"override of a busy key", overrideOfABusyKey}, {"override of any kind", overrideOfAnyKind},
		{"block", block}, {"exceptions for an unlimited key", exceptionsForAnUnlimitedKey}, {"lockout", lockout},
		{"lockout for an estimate", lockoutForAnEstimate}, {"support where requests bring the limits", supportWithoutLimits},
		{"bucket after an override", bucketAfterAnOverride}, {"list of exceptions", listOfExceptions}, {"bad exceptions", badExceptions},
	}
}

func (t *trial) admin() ringfence.Admin { return t.limiter().(ringfence.Admin) }

func (t *trial) usage(req ringfence.Request) ringfence.Usage {
	t.Helper()
	u, err := t.admin().Usage(t.Context(), req)
	require.NoError(t, err)
	require.False(t, u.Degraded)
	return u
}

func lasting(d time.Duration, limits ...string) ringfence.Request {
	return ringfence.Request{Rule: "r", Key: "k", For: d, Limits: Limits(limits...)}
}

func (t *trial) override(d time.Duration, limits ...string) ringfence.Decision {
	t.Helper()
	return t.freed(t.admin().Override(t.Context(), lasting(d, limits...)))
}

func (t *trial) block(d time.Duration) ringfence.Decision {
	t.Helper()
	return t.freed(t.admin().Block(t.Context(), lasting(d)))
}

func usage(t *trial) {
	limits := Limits("3/10s", "10/h", "1/s burst 5", "4 in flight")
	limits[0].Name, limits[1].Name = "pace", "quota"
	t.rules(ringfence.Rule{Name: "r", Limits: limits})
	t.spend(3)
	assert.Equal(t, "pace", t.spend(1).LimitName)
	t.at(2 * time.Second)
	assert.Equal(t, ringfence.Usage{Limits: []ringfence.LimitUsage{
		{Limit: limits[0], Capacity: 3, Window: 10 * time.Second, Used: 3, ResetAfter: 8 * time.Second},
		{Limit: limits[1], Capacity: 10, Window: time.Hour, Used: 3, Remaining: 7, ResetAfter: time.Hour - 2*time.Second},
		{Limit: limits[2], Capacity: 5, Window: 5 * time.Second, Used: 1, Remaining: 4, ResetAfter: time.Second},
		{Limit: limits[3], Capacity: 4, Window: 30 * time.Second, Used: 3, Remaining: 1, ResetAfter: 28 * time.Second},
	}}, t.usage(request(0)))
	t.exact(t.limiter().Record(t.Context(), request(9)))
	assert.EqualValues(t, 12, t.usage(request(0)).Limits[1].Used)
	t.at(time.Minute)
	assert.Equal(t, "quota", t.spend(1).LimitName)
}

func override(t *trial) {
	t.limit("2/h")
	assert.Equal(t, 2, t.passes(3, request(1)))
	assert.EqualValues(t, 8, t.override(10*time.Minute, "10/h").Remaining)
	assert.True(t, t.spend(3).Allowed, "a cost above the rule's limit")
	assert.True(t, t.all(request(3), ringfence.Request{Rule: "r", Key: "other"}).Allowed())
	assert.Equal(t, 2, t.passes(5, lasting(0, "1000/h")), "it wins over limits in a request")
	_, err := t.limiter().Allow(t.Context(), request(11))
	require.ErrorIs(t, err, ringfence.ErrCostTooHigh)

	t.freed(t.limiter().Reset(t.Context(), request(0)))
	assert.Equal(t, 4, t.passes(4, request(1)), "it outlasts a reset")
	t.at(time.Minute)
	assert.Equal(t, 9*time.Minute, t.usage(request(0)).OverriddenFor)
	t.at(10 * time.Minute)
	assert.Zero(t, t.passes(3, request(1)), "it has run out")

	t.override(time.Hour, "6/h")
	assert.True(t, t.spend(1).Allowed)
	assert.EqualValues(t, 2, t.override(0).Limit)
	assert.Zero(t, t.passes(3, request(1)), "it was ended")
}

func overrideOfABusyKey(t *trial) {
	t.limit("100000/h")
	assert.Equal(t, 200, t.passes(200, request(1)))
	t.override(time.Hour, "210/h")
	assert.Equal(t, 10, t.passes(30, request(1)))
	t.override(0)
	assert.Equal(t, 200, t.passes(200, request(1)))
	t.block(time.Hour)
	assert.Zero(t, t.passes(30, request(1)))
}

func overrideOfAnyKind(t *trial) {
	t.limit("1/s")
	req := lasting(time.Hour, "5 per calendar month from day 31 in Asia/Tokyo", "2 in flight", "9/s burst 20")
	req.Limits[0].Name = "plan"
	t.freed(t.admin().Override(t.Context(), req))
	for i, l := range t.usage(request(0)).Limits {
		assert.Equal(t, req.Limits[i].String()+req.Limits[i].Name, l.Limit.String()+l.Limit.Name)
	}
	held := request(1)
	for range 5 {
		held.Lease = t.spend(1).Lease
		t.freed(t.limiter().Release(t.Context(), held))
	}
	assert.Equal(t, "plan", t.spend(1).LimitName)
	assert.EqualValues(t, 5, t.usage(request(0)).Limits[0].Used)
}

func block(t *trial) {
	t.limit("5/h")
	t.spend(1)
	t.block(time.Hour)
	t.block(time.Minute)
	d := t.spend(1)
	assert.True(t, d.Blocked && !d.Allowed)
	assert.Equal(t, time.Minute, d.RetryAfter, "a later block replaces an earlier one")
	assert.Zero(t, t.passes(3, lasting(0, "1000/h")))
	assert.Equal(t, time.Minute, t.usage(request(0)).BlockedFor)
	t.at(time.Minute)
	assert.True(t, t.spend(1).Allowed)
	t.block(time.Hour)
	assert.True(t, t.block(0).Allowed)
	assert.Equal(t, 3, t.passes(5, request(1)))
}

func exceptionsForAnUnlimitedKey(t *trial) {
	t.rules(ringfence.Rule{Name: "r", Limits: Limits("1/h"), Overrides: []ringfence.Override{{Key: "k", Unlimited: true}}})
	assert.Equal(t, 20, t.passes(20, request(1)))
	assert.Empty(t, t.usage(request(0)).Limits)
	t.block(time.Minute)
	assert.Zero(t, t.passes(3, request(1)))
	t.at(time.Minute)
	t.override(time.Minute, "2/h")
	assert.Equal(t, 2, t.passes(5, request(1)))
	t.at(2 * time.Minute)
	assert.Equal(t, 5, t.passes(5, request(1)))
}

func lockout(t *trial) {
	t.rules(ringfence.Rule{Name: "r", Limits: Limits("3/min"), BlockFor: time.Hour}, ringfence.Rule{Name: "total", Limits: Limits("50/min")})
	assert.Equal(t, 3, t.passes(3, request(1)))
	t.exact(t.limiter().Peek(t.Context(), request(1)))
	t.allow(ringfence.Request{Rule: "r", Key: "k", Shadow: true})
	assert.Zero(t, t.usage(request(0)).BlockedFor, "only a real denial locks")
	d := t.spend(1)
	assert.True(t, d.Blocked)
	assert.Equal(t, time.Hour, d.RetryAfter)
	t.at(59 * time.Minute)
	assert.Equal(t, time.Minute, t.spend(1).RetryAfter, "calls do not lengthen it")
	all, err := t.admin().Exceptions(t.Context(), ringfence.Request{})
	require.NoError(t, err)
	assert.Equal(t, []ringfence.Exception{{Rule: "r", Key: "k", Left: time.Minute}}, all.List)

	t.at(time.Hour)
	for range 4 {
		t.all(request(1), ringfence.Request{Rule: "total", Key: "all"})
	}
	assert.Equal(t, time.Hour, t.usage(request(0)).BlockedFor, "a part of a check locks too")
	t.freed(t.limiter().Reset(t.Context(), request(0)))
	assert.True(t, t.spend(1).Allowed)
}

func lockoutForAnEstimate(t *trial) {
	t.rules(ringfence.Rule{Name: "r", Limits: Limits("10/min", "100/h"), BlockFor: time.Hour})
	a, b, c := t.allow(reserving(4)), t.allow(reserving(4)), t.allow(reserving(2))
	require.True(t, t.spend(3).Blocked)
	assert.True(t, t.settle(a, 2).Blocked, "the call would still have been denied")
	assert.False(t, t.settle(b, 3).Blocked)
	t.awaitPeeks(request(3), true)
	assert.True(t, t.spend(3).Allowed)

	require.True(t, t.spend(1).Blocked)
	t.at(2 * time.Minute)
	assert.True(t, t.settle(c, 0).Blocked, "the room has come with time")

	t.block(0)
	d := t.allow(reserving(10))
	require.True(t, t.spend(1).Blocked)
	t.exact(t.limiter().Pause(t.Context(), lasting(time.Minute)))
	assert.Equal(t, time.Minute, t.settle(d, 0).RetryAfter, "a pause stays")
}

func supportWithoutLimits(t *trial) {
	t.rules(ringfence.Rule{Name: "r", BlockFor: time.Hour})
	bringing := lasting(0, "2/h")
	for _, reset := range []ringfence.Request{request(0), bringing} {
		assert.Equal(t, 2, t.passes(3, bringing))
		t.exact(t.limiter().Reset(t.Context(), reset))
		t.awaitPeeks(bringing, true)
	}
	t.exact(t.admin().Override(t.Context(), lasting(time.Hour, "1/h")))
	t.exact(t.admin().Block(t.Context(), lasting(time.Hour)))
	t.rules()
	t.exact(t.admin().Override(t.Context(), lasting(0)))
	t.exact(t.admin().Block(t.Context(), lasting(0)))
	assert.Equal(t, 2, t.passes(3, bringing), "they can be ended after their rule has gone")
}

func bucketAfterAnOverride(t *trial) {
	t.limit("1/s burst 10")
	t.override(time.Minute, "1/h burst 10")
	assert.Equal(t, 10, t.passes(11, request(1)))
	t.at(64 * time.Second)
	assert.EqualValues(t, 4, t.left(request(1)))
	assert.Equal(t, 4, t.passes(10, request(1)))

	t.override(time.Hour, "1/h burst 10")
	t.at(2 * time.Minute)
	t.override(0)
	t.at(123 * time.Second)
	assert.Equal(t, 3, t.passes(10, request(1)), "it was ended")
}

func listOfExceptions(t *trial) {
	t.rules(ringfence.Rule{Name: "r", Limits: Limits("1/s")}, ringfence.Rule{Name: "brought"})
	var want []ringfence.Exception
	for i := range 10 {
		req := ringfence.Request{Rule: "r", Key: fmt.Sprint("k", i, "\xff<b>"), For: time.Hour, Limits: Limits("7/s")}
		t.exact(t.admin().Override(t.Context(), req))
		want = append(want, ringfence.Exception{Rule: "r", Key: req.Key, Limits: req.Limits, Left: 59 * time.Minute})
	}
	t.exact(t.admin().Block(t.Context(), ringfence.Request{Rule: "brought", Key: "k3", For: day}))
	t.block(time.Second)
	t.at(time.Minute)
	blocked := ringfence.Exception{Rule: "brought", Key: "k3", Left: day - time.Minute}
	for filter, want := range map[[2]string][]ringfence.Exception{
		{}: append([]ringfence.Exception{blocked}, want...), {"r"}: want, {"", "k3"}: {blocked, want[3]}, {"none"}: nil,
	} {
		all, err := t.admin().Exceptions(t.Context(), ringfence.Request{Rule: filter[0], Key: filter[1]})
		require.NoError(t, err)
		assert.Equal(t, ringfence.Exceptions{List: want}, all, filter)
	}
}

func badExceptions(t *trial) {
	t.limit("3/min")
	tooMany, day32 := lasting(time.Hour, "1/s", "1/2s", "1/3s", "1/4s", "1/5s", "1/6s", "1/7s", "1/8s", "1/9s"), lasting(time.Hour)
	day32.Limits = []ringfence.Limit{{Count: 1, Per: ringfence.Month, FromDay: 32}}
	for _, req := range []ringfence.Request{lasting(-time.Second, "1/s"), lasting(367*day, "1/s"), lasting(time.Nanosecond, "1/s"), tooMany, day32, {Rule: "r", For: time.Hour}} {
		_, err := t.admin().Override(t.Context(), req)
		require.ErrorIs(t, err, ringfence.ErrInvalidRequest)
		_, err = t.admin().Block(t.Context(), req)
		require.ErrorIs(t, err, ringfence.ErrInvalidRequest)
	}
	ownZone := lasting(time.Hour)
	ownZone.Limits = []ringfence.Limit{{Count: 1, Per: ringfence.Day, Zone: time.FixedZone("ours", 7200)}}
	_, err := t.admin().Override(t.Context(), ownZone)
	require.ErrorIs(t, err, ringfence.ErrInvalidRequest, "no other node could read it")
	_, err = t.admin().Override(t.Context(), lasting(time.Hour))
	require.ErrorContains(t, err, "needs limits")
	_, err = t.admin().Block(t.Context(), ringfence.Request{Rule: "misspelt", Key: "k", For: time.Hour})
	require.ErrorIs(t, err, ringfence.ErrUnknownRule)
	assert.EqualValues(t, 3, t.left(request(1)))
}
