//go:build services

package redislimit_test

import (
	"context"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/testkit/limitertest"
	"github.com/ringfence-go/ringfence/internal/testkit/redistest"
	"github.com/ringfence-go/ringfence/redislimit"
)

func TestRealContract(t *testing.T) { contract(t, redistest.Start(t).Client) }
func TestRealParity(t *testing.T)   { parity(t, redistest.Start(t).Client, 300) }

func TestRealSentinel(t *testing.T) {
	master := redistest.Start(t)
	sentinel := redistest.Start(t, "sentinel monitor main "+strings.Replace(master.Addr, ":", " ", 1)+" 1")
	client := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{sentinel.Addr}})
	defer client.Close()
	contract(t, client)
}

func TestRealCluster(t *testing.T) {
	var servers []*redistest.Server
	firstBus := redistest.FreePort(t)
	for i, bus := range []string{firstBus, redistest.FreePort(t), redistest.FreePort(t)} {
		s := redistest.Start(t, "cluster-enabled yes", "cluster-port "+bus)
		servers = append(servers, s)
		require.NoError(t, s.Client.ClusterAddSlotsRange(t.Context(), i*16384/3, (i+1)*16384/3-1).Err())
		host, port, _ := net.SplitHostPort(servers[0].Addr)
		require.NoError(t, s.Client.Do(t.Context(), "cluster", "meet", host, port, firstBus).Err())
	}
	for _, s := range servers {
		require.Eventually(t, func() bool { return strings.Contains(s.Client.ClusterInfo(t.Context()).Val(), "cluster_state:ok") }, time.Minute, 20*time.Millisecond)
	}
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{servers[0].Addr}})
	defer client.Close()
	contract(t, client)
	require.Positive(t, client.DBSize(t.Context()).Val())
	require.NoError(t, open(t, client, redislimit.Config{}).DeleteAll(t.Context()))
	assert.Zero(t, client.DBSize(t.Context()).Val())
}

func TestRealStorageAndRestart(t *testing.T) {
	server := redistest.Start(t, "appendonly yes", "appendfsync always")
	l := open(t, server.Client, redislimit.Config{})
	spend := func(limit string, cost int64) ringfence.Decision {
		d, err := l.Allow(t.Context(), ringfence.Request{Rule: limit, Key: "sk-live", Cost: cost, Limits: limitertest.Limits(limit)})
		require.NoError(t, err)
		return d
	}
	_, err := l.Peek(t.Context(), ringfence.Request{Key: "k", Limits: limitertest.Limits("1/h")})
	require.NoError(t, err)
	require.Zero(t, server.Client.DBSize(t.Context()).Val(), "a peek stores nothing")

	const limit = "1000000000/3600.5s"
	spend(limit, 999_999_990)
	for _, key := range server.Client.Keys(t.Context(), "*").Val() {
		assert.NotContains(t, key, "sk-live")
		assert.Less(t, server.Client.MemoryUsage(t.Context(), key).Val(), int64(300))
		assert.InDelta(t, 3600500, server.Client.PTTL(t.Context(), key).Val().Milliseconds(), 60_000)
	}
	require.NoError(t, server.Client.ScriptFlush(t.Context()).Err())
	assert.EqualValues(t, 9, spend(limit, 1).Remaining)

	server.Kill()
	assert.True(t, spend(limit, 1).Degraded)
	server.Run()
	require.Eventually(t, func() bool { return !spend("1/h", 1).Degraded }, time.Minute, 10*time.Millisecond)
	require.Eventually(t, func() bool {
		d, err := l.Peek(t.Context(), ringfence.Request{Rule: limit, Key: "sk-live", Limits: limitertest.Limits(limit)})
		return err == nil && d.Remaining == 8
	}, time.Minute, 10*time.Millisecond, "Redis has what it stored, and the degraded admission")
	assert.EqualValues(t, 7, spend(limit, 1).Remaining)

	keys := server.Client.DBSize(t.Context()).Val()
	spend("1/50ms", 1)
	require.Eventually(t, func() bool { return server.Client.DBSize(t.Context()).Val() == keys }, time.Minute, 10*time.Millisecond)
}

// lossy closes the connection instead of passing on the next reply.
type lossy struct {
	net.Conn
	armed *atomic.Bool
}

func (c lossy) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	if c.armed.CompareAndSwap(true, false) {
		return 0, io.EOF
	}
	return n, err
}

func TestRealRefundIsNotRepeated(t *testing.T) {
	var armed atomic.Bool
	client := redis.NewClient(&redis.Options{Addr: redistest.Start(t).Addr, Dialer: func(_ context.Context, network, addr string) (net.Conn, error) {
		conn, err := net.Dial(network, addr)
		return lossy{conn, &armed}, err
	}})
	defer client.Close()
	l, req := open(t, client, redislimit.Config{}), ringfence.Request{Key: "k", Cost: 10, Limits: limitertest.Limits("10/h")}
	_, err := l.Allow(t.Context(), req)
	require.NoError(t, err)
	armed.Store(true)
	req.Cost = 1
	_, err = l.Refund(t.Context(), req)
	require.ErrorIs(t, err, ringfence.ErrUnavailable)
	d, err := l.Peek(t.Context(), req)
	require.NoError(t, err)
	assert.EqualValues(t, 1, d.Remaining)
}
