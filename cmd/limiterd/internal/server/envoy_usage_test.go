package server_test

import (
	"fmt"
	"sync"
	"testing"
	"time"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"github.com/stretchr/testify/assert"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/envoy"
	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/server"
	"github.com/ringfence-go/ringfence/internal/guard/alarm"
)

func (a api) passes(requestHits uint32, descriptors ...string) bool {
	return a.envoy(&ratelimitv3.RateLimitRequest{Domain: "d", HitsAddend: requestHits}, descriptors...).GetOverallCode() == ratelimitv3.RateLimitResponse_OK
}

func TestEnvoyUsageStopsAClientInEveryWindow(t *testing.T) {
	for _, c := range []struct {
		check, report string
		requestHits   uint32
		want          int
	}{{"+0", "+1", 0, 100}, {"+0", "+10", 0, 10}, {"+0", "", 0, 100}, {"+0", "", 7, 15}, {"", "", 60, 2}, {"", "", 150, 1}, {"", "+150", 0, 1}} {
		a := start(t, server.Config{Rules: loadText(t, envoyRules)}, false)
		for range 2 {
			passed := 0
			for range 120 {
				if a.passes(0, "usage=u "+c.check) {
					passed++
					a.passes(c.requestHits, "usage=u "+c.report)
				}
			}
			assert.Equal(t, c.want, passed, c)
			a.clock.Advance(time.Hour + 4*time.Second)
		}
	}
}

func TestEnvoyReportsThatArriveTogetherAllCount(t *testing.T) {
	a := start(t, server.Config{Rules: loadText(t, envoyRules)}, false)
	var reports sync.WaitGroup
	for range 10 {
		reports.Go(func() { a.passes(30, "usage=u") })
		reports.Go(func() { a.passes(0, "usage=u +30") })
	}
	reports.Wait()
	a.play("d", `usage=u -499 => OK, 0 of 100/HOUR
		usage=u -2 => OK, 1 of 100/HOUR`)
}

func TestEnvoyWeightedClientThatKeepsKnockingGetsItsLimit(t *testing.T) {
	a := start(t, server.Config{Rules: loadText(t, envoyRules)}, false)
	for _, weight := range []uint32{5, 7} {
		for range 10 {
			var byRequest, byDescriptor uint32
			for range 60 {
				if a.passes(weight, fmt.Sprint("usage=r", weight)) {
					byRequest++
				}
				if a.passes(0, fmt.Sprintf("usage=d%d +%[1]d", weight)) {
					byDescriptor++
				}
				a.clock.Advance(time.Minute)
			}
			assert.Equal(t, []uint32{100 / weight, 100 / weight}, []uint32{byRequest, byDescriptor})
		}
	}
}

func TestEnvoyReportCountsOnATotalThatKnockingDoesNotDrain(t *testing.T) {
	a := start(t, server.Config{Rules: loadText(t, envoyRules)}, false)
	for range 50 {
		assert.False(t, a.passes(150, "usage=u", "total=t"))
		a.play("d", `total=t +0 => OK, 850 of 1000/HOUR`)
	}
}

func TestEnvoyUnitMultiplier(t *testing.T) {
	a := start(t, server.Config{Rules: loadText(t, envoyRules)}, false)
	override := descriptor("anything=1")
	override.Limit = &commonv3.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: 2, Unit: typev3.RateLimitUnit_SECOND, UnitMultiplier: wrapperspb.UInt32(30)}
	for second := range 40 {
		res := a.envoy(&ratelimitv3.RateLimitRequest{Domain: "d", Descriptors: []*commonv3.RateLimitDescriptor{override}}, "half=h")
		for _, s := range res.GetStatuses() {
			assert.Equal(t, second%30 < 2, s.GetCode() == ratelimitv3.RateLimitResponse_OK, second)
			assert.EqualValues(t, 30, s.GetCurrentLimit().GetUnitMultiplier().GetValue())
		}
		a.clock.Advance(time.Second)
	}
	assert.Equal(t, 400, a.send("/json", `{"domain": "d", "descriptors": [{"limit": {"unit": "DAY", "unit_multiplier": 4294967295}}]}`).status)
	assert.EqualValues(t, 1, a.alarms.Count(alarm.BadRequest))
}

func TestEnvoyOutcomesAreCountedAsAnswered(t *testing.T) {
	for shadow, want := range map[bool]ringfence.RuleStats{false: {Allowed: 4, Denied: 4, WouldDeny: 1}, true: {Allowed: 4, WouldDeny: 5}} {
		a := start(t, server.Config{Rules: loadText(t, envoyRules), Envoy: envoy.Options{Shadow: shadow}}, false)
		for _, d := range []string{"user=x +0", "user=x", "user=x", "user=x", "user=x +0", "user=banned", "site=s +11", "trial=t", "trial=t", "user=x -1"} {
			a.passes(0, d)
		}
		want.Rule = "envoy:d"
		assert.Equal(t, want, a.node.Stats().Rules[0])
	}
}

func TestEnvoyWithAWrongTokenRaisesAnAlarm(t *testing.T) {
	a := start(t, server.Config{Rules: loadText(t, envoyRules), Access: server.Access{Tokens: []string{"token"}}}, false)
	_, err := ratelimitv3.NewRateLimitServiceClient(a.conn).ShouldRateLimit(t.Context(), &ratelimitv3.RateLimitRequest{Domain: "d"})
	assert.ErrorContains(t, err, "needs a token")
	assert.Equal(t, 401, a.send("/json", "{}", "Authorization", "Bearer wrong").status)
	assert.EqualValues(t, 2, a.alarms.Count(alarm.BadToken))
}
