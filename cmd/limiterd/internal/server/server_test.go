package server_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/api/limiterv1"
	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/config"
	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/envoy"
	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/server"
	"github.com/ringfence-go/ringfence/internal/guard/alarm"
	"github.com/ringfence-go/ringfence/internal/testkit/limitertest"
	"github.com/ringfence-go/ringfence/internal/testkit/nodetest"
	"github.com/ringfence-go/ringfence/node"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const call = `{"rule": "r", "key": "k"}`

type api struct {
	*testing.T
	addr   string
	conn   *grpc.ClientConn
	clock  *limitertest.Clock
	node   *node.Node
	server *server.Server
	alarms *alarm.Board
}

// exposed makes a loopback listener pass for one on the network.
type exposed struct{ net.Listener }

func (exposed) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)} }

func start(t *testing.T, cfg server.Config, onNetwork bool) api {
	a := api{T: t, clock: limitertest.NewClock(limitertest.Start())}
	a.node = nodetest.Start(t, node.Config{Clock: a.clock, Rules: []ringfence.Rule{{Name: "r", Limits: limitertest.Limits("3/min")}}})
	cfg.Limiter, cfg.Cluster, cfg.Logger = a.node, cmp.Or[server.Cluster](cfg.Cluster, a.node), slog.New(slog.DiscardHandler)
	a.alarms = alarm.NewBoard(cfg.Logger)
	cfg.Alarms = a.alarms
	if cfg.Rules == nil {
		cfg.Rules = func() *config.Config { return &config.Config{Envoy: &envoy.Config{}} }
	} else {
		require.NoError(t, a.node.SetRules(cfg.Rules().Rules))
	}
	var err error
	cfg.HTTP, err = net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	cfg.GRPC, err = net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	a.addr = cfg.HTTP.Addr().String()
	a.conn, err = grpc.NewClient(cfg.GRPC.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	if onNetwork {
		cfg.HTTP, cfg.GRPC = exposed{cfg.HTTP}, exposed{cfg.GRPC}
	}
	a.server = server.Start(cfg)
	t.Cleanup(func() {
		assert.NoError(t, a.conn.Close())
		a.server.Shutdown(context.Background())
	})
	return a
}

type answer struct {
	status int
	header http.Header
	body   string
}

// send posts the body, or gets the path if it is empty. Headers come in pairs.
func (a api) send(path, body string, headers ...string) answer {
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	req, err := http.NewRequestWithContext(a.Context(), method, "http://"+a.addr+path, strings.NewReader(body))
	require.NoError(a, err)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Add(headers[i], headers[i+1])
	}
	req.Host, req.Close = cmp.Or(req.Header.Get("Host"), req.Host), true
	res, err := http.DefaultClient.Do(req)
	require.NoError(a, err)
	defer res.Body.Close()
	text, err := io.ReadAll(res.Body)
	require.NoError(a, err)
	return answer{res.StatusCode, res.Header, string(text)}
}

func TestAllowOverHTTP(t *testing.T) {
	a := start(t, server.Config{}, false)
	got := a.send("/v1/allow", `{"rule": "r", "key": "k", "cost": 3}`)
	assert.Equal(t, 200, got.status)
	assert.JSONEq(t, `{"allowed": true, "limit": 3, "window_ms": 60000, "remaining": 0, "retry_after_ms": 0, "reset_after_ms": 60000, "degraded": false}`, got.body)

	a.clock.Advance(20*time.Second + 999500*time.Microsecond)
	got = a.send("/v1/allow", call)
	assert.Equal(t, 429, got.status)
	assert.Equal(t, "40", got.header.Get("Retry-After"))
	assert.Contains(t, got.body, `"retry_after_ms":39001`)

	got = a.send("/v1/allow", "\uFEFF"+`{"key": "k", "limits": ["9/h", {"count": 5, "window": "1d", "buckets": 24}]}`)
	assert.Contains(t, got.body, `"remaining":4`)
	assert.Contains(t, a.send("/v1/cluster", "").body, `"settled":true`)
}

func TestBadInputNamesTheCauseAndChargesNothing(t *testing.T) {
	a := start(t, server.Config{}, false)
	for body, cause := range map[string]string{
		" ": "the body is empty", `{"rule": "r"`: "malformed JSON", `rule=r`: "malformed JSON", call + "{}": "something follows",
		`[]`: "expected a JSON object", `null`: "unknown rule", strings.Repeat("[", 100_000): "malformed JSON",
		`{"rule": "r", "key": "k", "kost": 1}`:                   `unknown field \"kost\"`,
		`{"rule": "x", "key": "k"}`:                              `unknown rule \"x\"`,
		`{"rule": "r", "key": ""}`:                               "the key is empty",
		`{"rule": "r", "key": 5}`:                                "key must be a string",
		`{"rule": "r", "key": "` + "\xff" + `"}`:                 "not UTF-8",
		`{"rule": "r", "key": "\ud83d\ude00\uD83D"}`:             `\\uD83D is half of a character`,
		`{"rule": "r", "key": "\\\ude00"}`:                       `\\ude00 is half of a character`,
		`{"rule": "r", "key": "k", "cost": -1}`:                  "cost -1 is negative",
		`{"rule": "r", "key": "k", "cost": 1.5}`:                 "cost must be a whole number",
		`{"rule": "r", "key": "k", "cost": "1"}`:                 "cost must be a whole number",
		`{"rule": "r", "key": "k", "cost": 9223372036854775808}`: "fits 64 bits",
		`{"rule": "r", "key": "k", "cost": 4}`:                   "cost is above the limit",
		`{"rule": "r", "key": "k", "limits": ["5"]}`:             "count and a window",
		`{"rule": "r", "key": "k", "limits": [{"cnt": 5}]}`:      "unknown field",

		`{"rule": "r", "key": "` + strings.Repeat("k", 1025) + `"}`:    "the most is 1024",
		`{"rule": "r", "key": "` + strings.Repeat("k", 260<<10) + `"}`: "larger than 256 KiB",
	} {
		got := a.send("/v1/allow", body)
		assert.Contains(t, []int{400, 404, 413}, got.status, cause)
		assert.Contains(t, got.body, cause)
	}
	assert.Equal(t, 405, a.send("/v1/allow", "").status)
	assert.Equal(t, 404, a.send("/v1/nothing", call).status)
	for _, body := range []string{call, `{"rule": "r", "key": "\ud83d\ude00"}`, `{"rule": "r", "key": "\\ud83d"}`} {
		assert.Contains(t, a.send("/v1/allow", body).body, `"remaining":2`)
	}
}

func TestSlowClientIsCutOff(t *testing.T) {
	t.Parallel()
	conn, err := net.Dial("tcp", start(t, server.Config{}, false).addr)
	require.NoError(t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, "POST /v1/allow HTTP/1.1\r\nHost: local")
	require.NoError(t, err)
	require.NoError(t, conn.SetReadDeadline(time.Now().Add(nodetest.Patience)))
	_, err = io.ReadAll(conn)
	assert.NoError(t, err)
}

func TestWebPageCannotDriveLoopback(t *testing.T) {
	a := start(t, server.Config{}, false)
	for _, headers := range [][]string{
		{"Origin", "https://evil.example"}, {"Origin", "null"}, {"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"},
		{"Host", "rebound.example:8080", "Origin", "http://rebound.example:8080", "Sec-Fetch-Site", "same-origin"},
	} {
		assert.Equal(t, 403, a.send("/v1/allow", call, headers...).status, headers)
	}
	assert.Equal(t, 403, a.send("/v1/cluster", "", "Host", "rebound.example").status)
	assert.Contains(t, a.send("/v1/allow", call, "Host", "localhost:8080").body, `"remaining":2`)
}

func TestTokens(t *testing.T) {
	const refused, forbidden, passed = 401, 403, 0
	both := server.Access{Tokens: []string{"old", "app"}, AdminTokens: []string{"root"}}
	for name, c := range map[string]struct {
		access                  server.Access
		onNetwork               bool
		token                   string
		allow, cluster, command int
	}{
		"loopback":            {server.Access{}, false, "", passed, passed, passed},
		"loopback with token": {both, false, "", refused, refused, refused},
		"network":             {server.Access{}, true, "", refused, refused, refused},
		"network, opened":     {server.Access{OpenDecisions: true}, true, "", passed, refused, refused},
		"wrong token":         {both, true, "ap", refused, refused, refused},
		"token":               {both, true, "app", passed, passed, forbidden},
		"admin token":         {both, true, "root", passed, passed, passed},
		"only token":          {server.Access{Tokens: []string{"app"}}, true, "app", passed, passed, passed},
	} {
		a := start(t, server.Config{Access: c.access}, c.onNetwork)
		outcome := func(path, body string) int {
			if status := a.send(path, body, "Authorization", "Bearer "+c.token).status; status == refused || status == forbidden {
				return status
			}
			return passed
		}
		assert.Equal(t, []int{c.allow, c.cluster, c.command}, []int{outcome("/v1/allow", call), outcome("/v1/cluster", ""), outcome("/v1/forget", `{"node": "x"}`)}, name)
		assert.Equal(t, 200, a.send("/healthz", "").status, name)
		assert.Equal(t, 200, a.send("/readyz", "").status, name)

		ctx := metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+c.token)
		_, err := limiterv1.NewLimiterClient(a.conn).Allow(ctx, &limiterv1.Request{Rule: "r", Key: "k"})
		assert.Equal(t, c.allow == refused, status.Code(err) == codes.Unauthenticated, name)
		health, err := grpc_health_v1.NewHealthClient(a.conn).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})
		require.NoError(t, err, name)
		assert.Equal(t, grpc_health_v1.HealthCheckResponse_SERVING, health.GetStatus())
	}
}

func TestGRPC(t *testing.T) {
	a := start(t, server.Config{}, false)
	client := limiterv1.NewLimiterClient(a.conn)
	for req, code := range map[*limiterv1.Request]codes.Code{
		{Rule: "x", Key: "k"}: codes.NotFound, {Rule: "r"}: codes.InvalidArgument, {Rule: "r", Key: "k", Cost: -1}: codes.InvalidArgument,
		{Rule: "r", Key: "k", Limits: []*limiterv1.Limit{{Count: 1}}}: codes.InvalidArgument,
		{Rule: "r", Key: "k", RawKey: []byte("k")}:                    codes.InvalidArgument,
		{Rule: "r", Key: strings.Repeat("k", 1<<20)}:                  codes.ResourceExhausted,
	} {
		_, err := client.Allow(t.Context(), req)
		assert.Equal(t, code, status.Code(err))
	}
	for _, allowed := range []bool{true, false} {
		d, err := client.Allow(t.Context(), &limiterv1.Request{Rule: "r", Key: "k", Cost: 3})
		require.NoError(t, err)
		assert.Equal(t, allowed, d.GetAllowed())
		assert.Equal(t, time.Minute, d.GetResetAfter().AsDuration())
	}

	stream, err := grpc_reflection_v1.NewServerReflectionClient(a.conn).ServerReflectionInfo(t.Context())
	require.NoError(t, err)
	require.NoError(t, stream.Send(&grpc_reflection_v1.ServerReflectionRequest{MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_ListServices{}}))
	services, err := stream.Recv()
	require.NoError(t, err)
	assert.Contains(t, services.String(), "ringfence.limiter.v1.Limiter")
}

func TestProbesOfEnvoysServiceWorkAndDoNotHoldUpAStop(t *testing.T) {
	a := start(t, server.Config{}, false)
	assert.Equal(t, 200, a.send("/healthcheck", "").status)
	watch, err := grpc_health_v1.NewHealthClient(a.conn).Watch(t.Context(), &grpc_health_v1.HealthCheckRequest{Service: "ratelimit"})
	require.NoError(t, err)
	for _, want := range []string{"SERVING", "NOT_SERVING"} {
		health, err := watch.Recv()
		require.NoError(t, err)
		assert.Equal(t, want, health.GetStatus().String())
		ctx, cancel := context.WithTimeout(t.Context(), nodetest.Patience)
		a.server.Shutdown(ctx)
		assert.NoError(t, ctx.Err())
		cancel()
	}
}

func TestWholeNumbersMayBeSpelledAsFloats(t *testing.T) {
	a := start(t, server.Config{}, false)
	for cost, want := range map[string]string{
		"12.0": `"remaining":88`, "1.2E1": `"remaining":88`, "null": `"remaining":99`,
		"12.5": "cost must be a whole number", "1e99": "cost must be", "1e999999999": "cost must be", `"12"`: "cost must be", "12.000000000000000001": "cost must be",
	} {
		body := fmt.Sprintf(`{"rule": "r", "key": %q, "cost": %[2]s, "wait_ms": 0.0, "limits": [{"count": 1e2, "window": "h"}]}`, cost, cost)
		assert.Contains(t, a.send("/v1/allow", body).body, want, cost)
	}
}

type stalledNode struct{ *node.Node }

func (stalledNode) Status() node.Status { return node.Status{Ready: true, Stalled: true} }

func TestStalledNodeIsNotHealthy(t *testing.T) {
	assert.Equal(t, 200, start(t, server.Config{}, false).send("/healthz", "").status)
	assert.Equal(t, 503, start(t, server.Config{Cluster: stalledNode{}}, false).send("/healthz", "").status)
}
