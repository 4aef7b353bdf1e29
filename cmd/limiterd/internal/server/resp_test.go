package server_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/server"
	"github.com/ringfence-go/ringfence/internal/testkit/limitertest"
	"github.com/ringfence-go/ringfence/internal/testkit/nodetest"
	"github.com/ringfence-go/ringfence/node"
)

func serveRESP(t *testing.T, n *node.Node, cfg server.Config) (addr string) {
	cfg.Limiter, cfg.Cluster, cfg.HTTP, cfg.GRPC, cfg.RESP, cfg.Logger = n, n, listen(t), listen(t), listen(t), slog.New(slog.DiscardHandler)
	s := server.Start(cfg)
	t.Cleanup(func() { s.Shutdown(context.Background()) })
	return cfg.RESP.Addr().String()
}

// talk gives each reply, or error, as text.
func talk(t *testing.T, options *redis.Options) (*redis.Client, func(string) string) {
	c := redis.NewClient(options)
	t.Cleanup(func() { assert.NoError(t, c.Close()) })
	return c, func(command string) string {
		reply, err := c.Do(t.Context(), wordsOf(command)...).Result()
		if err != nil {
			return err.Error()
		}
		return fmt.Sprint(reply)
	}
}

func wordsOf(command string) (words []any) {
	for word := range strings.FieldsSeq(command) {
		words = append(words, word)
	}
	return words
}

func TestThrottle(t *testing.T) {
	clock := limitertest.NewClock(limitertest.Start())
	n := nodetest.Start(t, node.Config{Clock: clock})
	addr := serveRESP(t, n, server.Config{})
	_, ask := talk(t, &redis.Options{Addr: addr})
	for _, step := range []struct {
		ms, quantity int
		want         string
	}{
		{0, 4, "[1 3 3 -1 0]"}, {0, 1, "[0 3 2 -1 5]"}, {0, 2, "[0 3 0 -1 15]"}, {0, 1, "[1 3 0 5 15]"}, {4999, 1, "[1 3 0 1 11]"},
		{5000, 0, "[0 3 1 -1 10]"}, {5000, 3, "[1 3 1 10 10]"}, {12500, 1, "[0 3 1 -1 8]"}, {60000, 3, "[0 3 0 -1 15]"},
	} {
		clock.Set(time.Duration(step.ms) * time.Millisecond)
		assert.Equal(t, step.want, ask(fmt.Sprint("cl.throttle k 2 12 60 ", step.quantity)), step)
	}
	_, elsewhere := talk(t, &redis.Options{Addr: addr, DB: 3, Protocol: 2})
	assert.Equal(t, "[0 3 2 -1 5]", elsewhere("CL.THROTTLE k 2 12 60"))
	assert.Equal(t, "1", ask("DEL k unknown"))
	for command, want := range map[string]string{
		"CL.THROTTLE k 2 0 60": "count must be", "CL.THROTTLE k 2 1 0": "period from", "CL.THROTTLE k -1 1 1": "max_burst must be", "CL.THROTTLE k 2 1.5 1": "count must be",
		"CL.THROTTLE k 2": "usage:", "CL.THROTTLE k 999999 1 999999": "366d", "GET k": "not a Redis store", "RF.ALLOW none k": "unknown rule", "SELECT 16": "0 to 15",
	} {
		assert.Contains(t, ask(command), want)
	}
	assert.Equal(t, "[0 3 2 -1 5]", ask("CL.THROTTLE k 2 12 60"))

	_, err := n.Override(t.Context(), ringfence.Request{Rule: "cl.throttle", Key: "vip", Limits: limitertest.Limits("1/s burst 20"), For: time.Hour})
	require.NoError(t, err)
	assert.Equal(t, "[0 20 10 -1 10]", ask("CL.THROTTLE vip 4 1 1 10"))
	assert.Equal(t, "[1 20 10 -1 10]", ask("CL.THROTTLE vip 99 1 1 30"))
}

func TestOwnCommands(t *testing.T) {
	n := nodetest.Start(t, node.Config{Clock: limitertest.NewClock(limitertest.Start()), Rules: []ringfence.Rule{
		{Name: "r", Limits: []ringfence.Limit{{Name: "pace", Count: 5, Window: time.Second}}}, {Name: "jobs", Limits: limitertest.Limits("1 in flight")},
	}})
	_, ask := talk(t, &redis.Options{Addr: serveRESP(t, n, server.Config{})})
	last := func(reply string) string {
		words := strings.Fields(strings.Trim(reply, "[]"))
		return words[len(words)-1]
	}
	receipt := last(ask("RF.ALLOW r k 5 RESERVE"))
	assert.Equal(t, "[0 5 0 1000 1000  pace  ]", ask("RF.ALLOW r k"))
	assert.Regexp(t, `^\[0 \[1 1 1 .*\[0 5 0`, ask("RF.ALLOWALL jobs k 1 r k 1"))
	assert.Equal(t, "[1 5 3 0 1000  pace  ]", ask("RF.SETTLE r k 2 "+receipt))
	lease := last(ask("RF.ALLOW jobs k"))
	assert.Regexp(t, `^\[0 `, ask("RF.PEEK jobs k"))
	assert.Regexp(t, `^\[1 1 1 `, ask("RF.RELEASE jobs k "+lease))
	assert.Regexp(t, `^\[1 \[1 1 0 .*\[1 5 2`, ask("RF.ALLOWALL jobs k 1 r k 1"))
}

func TestPipelinesKeepTheOrderOfEachKey(t *testing.T) {
	t.Parallel()
	c, _ := talk(t, &redis.Options{Addr: serveRESP(t, nodetest.Cluster(t, 3, node.Config{})[0], server.Config{})})
	for name, pipeline := range map[string]redis.Pipeliner{"plain": c.Pipeline(), "in MULTI": c.TxPipeline()} {
		var replies []*redis.Cmd
		for i := range 3000 {
			if key := fmt.Sprint(name, i%100); i/100 == 14 {
				replies = append(replies, pipeline.Do(t.Context(), "DEL", key))
			} else {
				replies = append(replies, pipeline.Do(t.Context(), "CL.THROTTLE", key, 9, 1, 3600))
			}
		}
		_, err := pipeline.Exec(t.Context())
		require.NoError(t, err)
		for i, reply := range replies {
			if turn := i / 100 % 15; i/100 != 14 {
				numbers, _ := reply.Int64Slice()
				require.Equal(t, []int64{int64(turn / 10), 10, int64(max(0, 9-turn))}, numbers[:3], "%s: command %d", name, i)
			}
		}
	}
}

func TestRESPAccess(t *testing.T) {
	certified := httptest.NewTLSServer(nil)
	certified.Close()
	trusting := &tls.Config{RootCAs: certified.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs, ServerName: "127.0.0.1"}
	addr := serveRESP(t, nodetest.Start(t, node.Config{}), server.Config{
		Access: server.Access{Tokens: []string{"plain"}, AdminTokens: []string{"admin"}}, TLS: &tls.Config{Certificates: certified.TLS.Certificates},
	})
	for token, want := range map[string][2]string{"": {"NOAUTH", "NOAUTH"}, "wrong": {"WRONGPASS", "WRONGPASS"}, "plain": {"[0 ", "NOPERM"}, "admin": {"[0 ", "1"}} {
		_, ask := talk(t, &redis.Options{Addr: addr, Password: token, TLSConfig: trusting})
		assert.Contains(t, ask("CL.THROTTLE k 9 1 60"), want[0], token)
		assert.Contains(t, ask("DEL k"), want[1], token)
	}
	_, inTheClear := talk(t, &redis.Options{Addr: addr, Password: "plain", MaxRetries: -1})
	assert.NotEqual(t, "PONG", inTheClear("PING"))

	c, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{addr}, Password: "plain", TLSConfig: trusting})
	require.NoError(t, err)
	defer c.Close()
	numbers, err := c.Do(t.Context(), c.B().ClThrottle().Key("r").MaxBurst(1).CountPerPeriod(1).Period(60).Build()).AsIntSlice()
	require.NoError(t, err)
	assert.Equal(t, []int64{0, 2, 1, -1, 60}, numbers)
}

func TestRESPRefusesWhatIsNotACommand(t *testing.T) {
	n := nodetest.Start(t, node.Config{})
	open, locked := serveRESP(t, n, server.Config{}), serveRESP(t, n, server.Config{Access: server.Access{Tokens: []string{"t"}}})
	const throttle = "*5\r\n$11\r\nCL.THROTTLE\r\n$1\r\nk\r\n$1\r\n0\r\n$1\r\n1\r\n$2\r\n60\r\n"
	for _, c := range [][3]string{
		{open, "POST / HTTP/1.1\r\nHost: x\r\n\r\n" + throttle, "must be an array"}, {open, "*1\r\n$300000\r\n", "256 KiB"}, {open, "*5000\r\n", "1024 words"},
		{locked, "*1\r\n$5000\r\n", "4 KiB"}, {locked, "*17\r\n", "16 words"}, {locked, "PING\r\n\r\n*1\r\n$4\r\nQUIT\r\n", "+PONG\r\n+OK"},
	} {
		conn, err := net.Dial("tcp", c[0])
		require.NoError(t, err)
		_, err = io.WriteString(conn, c[1])
		require.NoError(t, err)
		answer, _ := io.ReadAll(conn)
		assert.Contains(t, string(answer), c[2])
		require.NoError(t, conn.Close())
	}
	assert.Zero(t, n.Stats().Rules[0].Allowed)
}
