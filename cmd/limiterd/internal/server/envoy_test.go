package server_test

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/config"
	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/envoy"
	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/server"
	"github.com/ringfence-go/ringfence/internal/guard/alarm"
)

const envoyRules = `
domain: d
descriptors:
  - {key: user, rate_limit: {unit: minute, requests_per_unit: 2, name: base}, metadata: {tier: {a: 1}}}
  - {key: user, value: banned, rate_limit: {unit: minute, requests_per_unit: 0}}
  - {key: user, value: exempt}
  - {key: user, value: staff, rate_limit: {unlimited: true, replaces: [{name: base}]}}
  - {key: site, rate_limit: {unit: HOUR, requests_per_unit: 10}, metadata: {tier: {a: 2, b: 2}}}
  - {key: path, value: "/a*", rate_limit: {unit: day, requests_per_unit: 3}}
  - {key: path, value: "/a/longer*", rate_limit: {unit: day, requests_per_unit: 4}}
  - {key: path, value: "/s*/*x", share_threshold: true, rate_limit: {unit: week, requests_per_unit: 5}}
  - {key: trial, shadow_mode: true, rate_limit: {unit: month, requests_per_unit: 1}}
  - {key: misplaced, rate_limit: {unit: year, requests_per_unit: 1, shadow_mode: true}}
  - {key: quota, quota_mode: true, rate_limit: {unit: minute, requests_per_unit: 1}}
  - {key: huge, rate_limit: {unit: day, requests_per_unit: 30000000000}}
  - {key: half, rate_limit: {unit: second, unit_multiplier: 30, requests_per_unit: 2}}
  - {key: usage, rate_limit: {unit: hour, requests_per_unit: 100}}
  - {key: total, rate_limit: {unit: hour, requests_per_unit: 1000}}
  - key: a
    rate_limit: {unit: second, requests_per_unit: 6}
    descriptors: [{key: b, rate_limit: {unit: second, requests_per_unit: 7}}]
  - {key: a, value: deadend, descriptors: [{key: c}]}
`

func load(t *testing.T, path string) func() *config.Config {
	loaded, err := config.Load([]string{path}, config.Options{})
	require.NoError(t, err)
	return func() *config.Config { return loaded }
}

func loadText(t *testing.T, text string) func() *config.Config {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "rules.yaml"), []byte(text), 0o600))
	return load(t, dir)
}

// descriptor reads "key=value key=value", then perhaps "+hits" or "-hits".
func descriptor(text string) *commonv3.RateLimitDescriptor {
	d := &commonv3.RateLimitDescriptor{}
	for word := range strings.FieldsSeq(text) {
		var hits uint64
		if key, value, isEntry := strings.Cut(word, "="); isEntry {
			d.Entries = append(d.Entries, &commonv3.RateLimitDescriptor_Entry{Key: key, Value: value})
		} else if _, err := fmt.Sscan(word[1:], &hits); err == nil {
			d.HitsAddend, d.IsNegativeHits = wrapperspb.UInt64(hits), word[0] == '-'
		}
	}
	return d
}

func (a api) envoy(req *ratelimitv3.RateLimitRequest, descriptors ...string) *ratelimitv3.RateLimitResponse {
	for _, text := range descriptors {
		req.Descriptors = append(req.Descriptors, descriptor(text))
	}
	res, err := ratelimitv3.NewRateLimitServiceClient(a.conn).ShouldRateLimit(a.Context(), req)
	require.NoError(a, err)
	return res
}

// summary is the overall code, then each status as "remaining of count/UNIT".
func summary(res *ratelimitv3.RateLimitResponse) string {
	text := res.GetOverallCode().String()
	for _, s := range res.GetStatuses() {
		switch l := s.GetCurrentLimit(); {
		case l == nil && s.GetLimitRemaining() == math.MaxUint32:
			text += ", unlimited"
		case l == nil:
			text += ", none"
		case s.GetCode() == ratelimitv3.RateLimitResponse_OVER_LIMIT:
			text += fmt.Sprintf(", over %d/%s", l.GetRequestsPerUnit(), l.GetUnit())
		default:
			text += fmt.Sprintf(", %d of %d/%s", s.GetLimitRemaining(), l.GetRequestsPerUnit(), l.GetUnit())
		}
	}
	return text
}

// play takes lines of "descriptor; descriptor => summary".
func (a api) play(domain, script string) {
	for line := range strings.Lines(strings.TrimSpace(script)) {
		request, want, _ := strings.Cut(line, "=>")
		got := summary(a.envoy(&ratelimitv3.RateLimitRequest{Domain: domain}, strings.Split(request, ";")...))
		assert.Equal(a, strings.TrimSpace(want), got, request)
	}
}

func TestEnvoyMatching(t *testing.T) {
	a := start(t, server.Config{Rules: loadText(t, envoyRules)}, false)
	a.play("d", `
		user=x; user=y; User=x                => OK, 1 of 2/MINUTE, 1 of 2/MINUTE, none
		user=exempt; other=x                  => OK, none, none
		user=x; user=staff                    => OK, none, unlimited
		path=/a/longer/1; path=/a             => OK, 2 of 3/DAY, 2 of 3/DAY
		path=/s1/x                            => OK, 4 of 5/WEEK
		path=/s2/yx; path=/s3x                => OK, 3 of 5/WEEK, none
		a=1; a=1 b=1; a=1 b=1 c=1             => OK, 5 of 6/SECOND, 6 of 7/SECOND, none
		a=deadend b=1                         => OK, none
		a=1,b=1                               => OK, 5 of 6/SECOND
		huge=x +18446744073709551615; huge=y  => OVER_LIMIT, over 4294967295/DAY, 4294967295 of 4294967295/DAY`)
	assert.Zero(t, a.alarms.Count(alarm.UnknownDomain))
	a.play("elsewhere", `user=x => OK, none`)
	assert.EqualValues(t, 1, a.alarms.Count(alarm.UnknownDomain))
}

func TestEnvoyCharging(t *testing.T) {
	a := start(t, server.Config{Rules: loadText(t, envoyRules)}, false)
	a.play("d", `
		user=x; user=x; site=s     => OK, 0 of 2/MINUTE, 0 of 2/MINUTE, 9 of 10/HOUR
		user=x; site=s             => OVER_LIMIT, over 2/MINUTE, 9 of 10/HOUR
		user=banned; site=s        => OVER_LIMIT, over 0/MINUTE, 9 of 10/HOUR
		user=x +0                  => OVER_LIMIT, over 2/MINUTE
		user=x -1; user=z -5       => OK, 1 of 2/MINUTE, 2 of 2/MINUTE
		site=s +15                 => OVER_LIMIT, over 10/HOUR
		site=s +0                  => OVER_LIMIT, over 10/HOUR
		site=s -10                 => OK, 4 of 10/HOUR
		site=s +8                  => OK, 1 of 10/HOUR
		site=s -5                  => OK, 1 of 10/HOUR
		trial=t; misplaced=m       => OK, 0 of 1/MONTH, 0 of 1/YEAR
		trial=t; site=s            => OK, 0 of 1/MONTH, 0 of 10/HOUR
		misplaced=m                => OVER_LIMIT, over 1/YEAR
		quota=1                    => OK, 0 of 1/MINUTE
		quota=1; quota=2           => OK, over 1/MINUTE, 0 of 1/MINUTE
		quota=1; quota=2; user=x   => OVER_LIMIT, over 1/MINUTE, over 1/MINUTE, 1 of 2/MINUTE
		quota=1 -1                 => OK, 0 of 1/MINUTE`)
	assert.Equal(t, "OK, 3 of 10/HOUR", summary(a.envoy(&ratelimitv3.RateLimitRequest{Domain: "d", HitsAddend: 7}, "site=new")))

	override := descriptor("anything=1")
	override.Limit = &commonv3.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: 9, Unit: typev3.RateLimitUnit_MONTH}
	assert.Equal(t, "OK, 8 of 9/MONTH", summary(a.envoy(&ratelimitv3.RateLimitRequest{Domain: "d", Descriptors: []*commonv3.RateLimitDescriptor{override}})))
}

func TestEnvoyLimitIsNotSwitchedOffByAnotherDescriptor(t *testing.T) {
	a := start(t, server.Config{Rules: loadText(t, envoyRules), Envoy: envoy.Options{Quota: true}}, false)
	a.play("d", `user=banned; other=x => OVER_LIMIT, over 0/MINUTE, none`)

	a = start(t, server.Config{Rules: loadText(t, envoyRules)}, false)
	override := descriptor("trial=t")
	override.Limit = &commonv3.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: 2, Unit: typev3.RateLimitUnit_MONTH}
	for _, want := range []string{"OK", "OVER_LIMIT"} {
		res := a.envoy(&ratelimitv3.RateLimitRequest{Domain: "d", Descriptors: []*commonv3.RateLimitDescriptor{override}}, "trial=t")
		assert.Equal(t, want, res.GetOverallCode().String())
	}
}

func TestEnvoyOptionsAndJSON(t *testing.T) {
	options := envoy.Options{Shadow: true, DynamicMetadata: true, Headers: []string{"L", "R", "T"}}
	a := start(t, server.Config{Rules: loadText(t, envoyRules), Envoy: options}, false)
	res := a.envoy(&ratelimitv3.RateLimitRequest{Domain: "d"}, "user=x", "site=s")
	var headers []string
	for _, h := range res.GetResponseHeadersToAdd() {
		headers = append(headers, h.GetKey()+h.GetValue())
	}
	assert.Equal(t, []string{"L2", "R1", "T60"}, headers)
	assert.Equal(t, map[string]any{"tier": map[string]any{"a": 1.0, "b": 2.0}}, res.GetDynamicMetadata().AsMap()["metadata"])
	a.play("d", `user=banned => OK, over 0/MINUTE`)

	a = start(t, server.Config{Rules: loadText(t, envoyRules)}, false)
	for body, status := range map[string]int{
		`{"domain": "d", "descriptors": [{"entries": [{"key": "user", "value": "x"}]}]}`:      200,
		`{"domain": "d", "descriptors": [{"entries": [{"key": "user", "value": "banned"}]}]}`: 429,
		`{"domain": "d", "descriptors": [{"limit": {"requests_per_unit": 1}}]}`:               400,
		`{"descriptors": [{}]}`: 400, `{"domain": "d"}`: 400, `{`: 400,
	} {
		assert.Equal(t, status, a.send("/json", body).status, body)
	}
}
