package server_test

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ringfence-go/ringfence/api/limiterv1"
	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/server"
)

func TestEveryCallOverHTTP(t *testing.T) {
	a := start(t, server.Config{}, false)
	const other = `{"key": "k", "limits": [{"count": 1, "per": "month", "zone": "Asia/Tokyo"}]}`
	for i, step := range []struct {
		path, body string
		status     int
		want       string
	}{
		{"/v1/allow-all", `{"requests": [` + call + `,` + other + `]}`, 200, `{"allowed":true,"decisions":[{`},
		{"/v1/allow-all", `{"requests": [` + call + `,` + other + `], "wait_ms": 1000}`, 429, `{"allowed":false`},
		{"/v1/allow-all", `{"requests": []}`, 400, "from 1 to 100"},
		{"/v1/peek", call, 200, `"remaining":2`},
		{"/v1/record", `{"rule": "r", "key": "k", "cost": 4}`, 200, `"allowed":false`},
		{"/v1/peek", call, 200, `"allowed":false`},
		{"/v1/allow", `{"rule": "r", "key": "k", "wait_ms": 59000}`, 429, `"retry_after_ms":60000`},
		{"/v1/allow", `{"rule": "r", "key": "k", "wait_ms": 9223372036854775807}`, 400, "from 0 to 60000"},
		{"/v1/refund", `{"rule": "r", "key": "k", "cost": 3}`, 200, `"remaining":1`},
		{"/v1/reset", call, 200, `"remaining":3`},
		{"/v1/allow-each", `{"requests": [` + call + `, {"rule": "x", "key": "k"}]}`, 200, `"reason":"UNKNOWN_RULE"`},
		{"/v1/allow", `{"rule": "r", "key": "k", "cost": 0}`, 200, `"remaining":2`},
		{"/v1/record", `{"rule": "r", "key": "k", "cost": 0}`, 200, `"remaining":2`},
		{"/v1/refund", `{"rule": "r", "key": "k", "cost": 0}`, 200, `"remaining":2`},
		{"/v1/allow", `{"rule": "r", "key": "k", "cost": -9223372036854775808}`, 400, "negative"},
		{"/v1/allow", `{"key": "b", "limits": [{"count": 10, "window": "1s", "burst": 50}]}`, 200, `"limit":50,"window_ms":5000,"remaining":49`},
		{"/v1/allow", `{"key": "b", "limits": [{"count": 10, "window": "1s", "burst": 0}]}`, 400, "burst must be"},
		{"/v1/pause", `{"rule": "r", "key": "p", "for_ms": 2500}`, 200, `"retry_after_ms":2500`},
		{"/v1/settle", `{"rule": "r", "key": "k", "receipt": "nonsense", "cost": 1}`, 400, "receipt"},
		{"/v1/peek", call, 200, `"remaining":2`},
	} {
		got := a.send(step.path, step.body)
		assert.Equal(t, step.status, got.status, i)
		assert.Contains(t, got.body, step.want, i)
	}

	var reserved struct{ Receipt string }
	require.NoError(t, json.Unmarshal([]byte(a.send("/v1/allow", `{"rule": "r", "key": "k", "cost": 2, "reserve": true}`).body), &reserved))
	settle := fmt.Sprintf(`{"rule": "r", "key": "k", "receipt": %q`, reserved.Receipt)
	assert.Contains(t, a.send("/v1/settle", settle+"}").body, "needs the true cost")
	assert.Contains(t, a.send("/v1/settle", settle+`, "cost": 0}`).body, `"remaining":2`)

	slot := func(path, lease string, status int) string {
		got := a.send(path, fmt.Sprintf(`{"key": "slot", "limits": [{"in_flight": 1, "lease": "5s"}], "lease": %q}`, lease))
		require.Equal(t, status, got.status, got.body)
		var d struct{ Lease string }
		require.NoError(t, json.Unmarshal([]byte(got.body), &d))
		return d.Lease
	}
	first := slot("/v1/allow", "", 200)
	second := slot("/v1/renew", first, 200)
	slot("/v1/renew", first, 429)
	slot("/v1/release", second, 200)
	slot("/v1/allow", "", 200)
}

func TestEveryCallOverGRPC(t *testing.T) {
	a := start(t, server.Config{}, false)
	client, ctx := limiterv1.NewLimiterClient(a.conn), t.Context()
	req := &limiterv1.Request{Rule: "r", Key: "k"}
	left := func(d *limiterv1.Decision, err error) int64 {
		require.NoError(t, err)
		return d.GetRemaining()
	}
	assert.Equal(t, []int64{2, 2, 3, 2, 3}, []int64{
		left(client.Record(ctx, req)), left(client.Peek(ctx, req)), left(client.Refund(ctx, req)), left(client.Allow(ctx, req)), left(client.Reset(ctx, req)),
	})
	slot := &limiterv1.Request{Key: "k", Limits: []*limiterv1.Limit{{Count: 1, InFlight: true}}}
	all, err := client.AllowAll(ctx, &limiterv1.Requests{Requests: []*limiterv1.Request{req, slot}})
	require.NoError(t, err)
	require.True(t, all.GetAllowed())
	each, err := client.AllowEach(ctx, &limiterv1.Requests{Requests: []*limiterv1.Request{slot, {Rule: "x", Key: "k"}}})
	require.NoError(t, err)
	assert.False(t, each.GetOutcomes()[0].GetDecision().GetAllowed())
	assert.Equal(t, "UNKNOWN_RULE", each.GetOutcomes()[1].GetError().GetReason())

	waiter := make(chan *limiterv1.Decision)
	go func() {
		d, _ := client.Allow(ctx, &limiterv1.Request{Key: "k", Limits: slot.GetLimits(), Wait: durationpb.New(time.Minute)})
		waiter <- d
	}()
	slot.Lease = all.GetDecisions()[1].GetLease()
	renewed, err := client.Renew(ctx, slot)
	require.NoError(t, err)
	slot.Lease = renewed.GetLease()
	left(client.Release(ctx, slot))
	assert.True(t, (<-waiter).GetAllowed())
}

func TestCallsThatFreeQuotaNeverOpen(t *testing.T) {
	a := start(t, server.Config{Access: server.Access{OpenDecisions: true}}, true)
	for _, path := range []string{"/v1/refund", "/v1/reset", "/v1/release", "/v1/renew", "/v1/forget"} {
		assert.Equal(t, 401, a.send(path, call).status, path)
	}
	assert.Equal(t, 401, a.send("/json", `{"domain": "d", "descriptors": [{"isNegativeHits": true}]}`).status)
	client, req := limiterv1.NewLimiterClient(a.conn), &limiterv1.Request{Rule: "r", Key: "k"}
	_, err := client.Refund(t.Context(), req)
	assert.Equal(t, codes.Unauthenticated, status.Code(err))

	stream, err := client.Stream(t.Context())
	require.NoError(t, err)
	require.NoError(t, stream.Send(&limiterv1.Calls{Calls: []*limiterv1.Call{{Op: limiterv1.Call_OP_REFUND, Requests: []*limiterv1.Request{req}}}}))
	var answers *limiterv1.Answers
	for len(answers.GetAnswers()) == 0 {
		answers, err = stream.Recv()
		require.NoError(t, err)
	}
	assert.Equal(t, "DENIED_ACCESS", answers.GetAnswers()[0].GetError().GetReason())
}
