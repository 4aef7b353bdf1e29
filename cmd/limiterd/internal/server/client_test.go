package server_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/client"
	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/server"
	"github.com/ringfence-go/ringfence/internal/testkit/limitertest"
	"github.com/ringfence-go/ringfence/internal/testkit/nodetest"
	"github.com/ringfence-go/ringfence/node"
	"github.com/ringfence-go/ringfence/redislimit"
)

func listen(t *testing.T) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func serve(t *testing.T, n *node.Node, access server.Access) (addr string) {
	cfg := server.Config{Limiter: n, Cluster: n, HTTP: listen(t), GRPC: listen(t), Access: access, Logger: slog.New(slog.DiscardHandler)}
	s := server.Start(cfg)
	t.Cleanup(func() { s.Shutdown(context.Background()) })
	return cfg.GRPC.Addr().String()
}

func open(t *testing.T, cfg client.Config) *client.Client {
	c, err := client.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Close()) })
	return c
}

func anyRequest() ringfence.Request {
	return ringfence.Request{Key: "k", Limits: limitertest.Limits("5/h")}
}

func TestContractOfTheClient(t *testing.T) {
	t.Parallel()
	limitertest.Run(t, func(t *testing.T, clock *limitertest.Clock) limitertest.System {
		nodes := nodetest.Cluster(t, 3, node.Config{Clock: clock})
		system := nodetest.System(nodes...)
		for i, n := range nodes {
			system.Limiters[i] = open(t, client.Config{Addrs: []string{serve(t, n, server.Access{})}})
		}
		return system
	})
}

func TestFindsTheLiveNodeByName(t *testing.T) {
	t.Parallel()
	silent, live := listen(t), serve(t, nodetest.Start(t, node.Config{}), server.Access{})
	c := open(t, client.Config{Timeout: time.Minute, Addrs: []string{silent.Addr().String(), strings.Replace(live, "127.0.0.1", "localhost", 1)}})
	d, err := c.Allow(t.Context(), anyRequest())
	require.NoError(t, err)
	assert.True(t, d.Allowed)
}

func TestErrorsSayWhy(t *testing.T) {
	t.Parallel()
	addrs := []string{serve(t, nodetest.Start(t, node.Config{}), server.Access{Tokens: []string{"app"}, AdminTokens: []string{"root"}})}
	_, err := open(t, client.Config{Addrs: addrs, Token: "wrong"}).Allow(t.Context(), anyRequest())
	require.ErrorIs(t, err, client.ErrAccess)

	c := open(t, client.Config{Addrs: addrs, Token: "app"})
	_, err = c.Refund(t.Context(), anyRequest())
	require.NoError(t, err)
	_, err = c.Reset(t.Context(), anyRequest())
	require.ErrorIs(t, err, client.ErrAccess)
	require.NoError(t, c.Close())
	_, err = c.Allow(t.Context(), anyRequest())
	require.ErrorIs(t, err, ringfence.ErrClosed)

	_, err = open(t, client.Config{Addrs: []string{listen(t).Addr().String()}, Timeout: time.Millisecond}).Allow(t.Context(), anyRequest())
	require.ErrorIs(t, err, ringfence.ErrUnavailable)
}

func TestCallThatWouldBreakTheStreamIsRefused(t *testing.T) {
	t.Parallel()
	c := open(t, client.Config{Addrs: []string{serve(t, nodetest.Start(t, node.Config{}), server.Access{})}})
	reqs := make([]ringfence.Request, ringfence.MaxBatch)
	for i := range reqs {
		reqs[i] = ringfence.Request{Key: fmt.Sprintf("%0*d", ringfence.MaxKeyBytes, i), Limits: limitertest.Limits("1/s", "2/2s", "3/3s", "4/4s", "5/5s", "6/6s", "7/7s", "8/8s")}
	}
	_, err := c.AllowAll(t.Context(), reqs...)
	require.NoError(t, err, "the largest batch that has a use")
	for i := range reqs {
		reqs[i].Lease = strings.Repeat("a", 2000)
	}
	_, err = c.AllowAll(t.Context(), reqs...)
	require.ErrorIs(t, err, ringfence.ErrInvalidRequest)
}

func TestWaitersOfSeveralClientsTakeTurns(t *testing.T) {
	t.Parallel()
	var system limitertest.System
	for _, n := range nodetest.Cluster(t, 3, node.Config{}) {
		system.Limiters = append(system.Limiters, open(t, client.Config{Addrs: []string{serve(t, n, server.Access{})}}))
	}
	limitertest.RunTurns(t, system)
}

// A lossy connection breaks when it has an answer to deliver, every so often.
type lossy struct {
	net.Conn
	answers *atomic.Int64
}

func (c lossy) Write(b []byte) (int, error) {
	if len(b) > 100 && c.answers.Add(1)%5 == 0 {
		return 0, errors.Join(net.ErrClosed, c.Close())
	}
	return c.Conn.Write(b)
}

type lossyListener struct {
	net.Listener
	answers *atomic.Int64
}

func (l lossyListener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	return lossy{c, l.answers}, err
}

func TestCallsRepeatedOnAnotherNodeAreChargedOnce(t *testing.T) {
	t.Parallel()
	t.Run("cluster", func(t *testing.T) {
		repeatCalls(t, nodetest.System(nodetest.Cluster(t, 3, node.Config{})...).Limiters...)
	})
	t.Run("Redis", func(t *testing.T) {
		connection := redis.NewClient(&redis.Options{Addr: miniredis.RunT(t).Addr()})
		defer connection.Close()
		l, err := redislimit.New(connection, redislimit.Config{Timeout: time.Minute})
		require.NoError(t, err)
		defer l.Close()
		repeatCalls(t, l, l)
	})
}

func repeatCalls(t *testing.T, limiters ...ringfence.Limiter) {
	var (
		addrs   []string
		answers atomic.Int64
		callers sync.WaitGroup
	)
	health := nodetest.Start(t, node.Config{})
	for _, l := range limiters {
		cfg := server.Config{Limiter: l, Cluster: health, HTTP: listen(t), GRPC: lossyListener{listen(t), &answers}, Logger: slog.New(slog.DiscardHandler)}
		s := server.Start(cfg)
		t.Cleanup(func() { s.Shutdown(context.Background()) })
		addrs = append(addrs, cfg.GRPC.Addr().String())
	}
	c, limits := open(t, client.Config{Addrs: addrs, Timeout: time.Minute}), limitertest.Limits("1000/h")
	reqs := []ringfence.Request{{Key: "alone", Limits: limits}, {Key: "first", Limits: limits}, {Key: "second", Limits: limits}}
	for range 10 {
		callers.Go(func() {
			for range 10 {
				_, err := c.Allow(t.Context(), reqs[0])
				assert.NoError(t, err)
				_, err = c.AllowAll(t.Context(), reqs[1:]...)
				assert.NoError(t, err)
			}
		})
	}
	callers.Wait()
	assert.Greater(t, answers.Load(), int64(5))
	for _, req := range reqs {
		d, err := limiters[0].Peek(t.Context(), req)
		require.NoError(t, err)
		assert.EqualValues(t, 900, d.Remaining, req.Key)
	}
}

func TestWaitersOfClosedClientsLoseTheirPlaces(t *testing.T) {
	t.Parallel()
	nodes, req := nodetest.Cluster(t, 3, node.Config{}), ringfence.Request{Key: "k", Limits: limitertest.Limits("1/h")}
	addrs := []string{serve(t, nodes[0], server.Access{})}
	_, err := nodes[1].Allow(t.Context(), req)
	require.NoError(t, err)
	awaitLine := func(length time.Duration) {
		require.Eventually(t, func() bool {
			d, _ := nodes[1].Wait(nodetest.Within(t, time.Minute), req)
			return d.RetryAfter.Round(time.Hour) == (length+1)*time.Hour
		}, nodetest.Patience, 10*time.Millisecond)
	}
	var waiters sync.WaitGroup
	defer waiters.Wait()
	// The first stays, so the others would never come to miss their turns.
	clients := make([]*client.Client, 4)
	for i := range clients {
		clients[i] = open(t, client.Config{Addrs: addrs})
		waiters.Go(func() {
			_, err := clients[i].Wait(t.Context(), req)
			assert.ErrorIs(t, err, ringfence.ErrClosed)
		})
		awaitLine(time.Duration(i + 1))
	}
	defer clients[0].Close()
	for _, c := range clients[1:] {
		require.NoError(t, c.Close())
	}
	awaitLine(1)
}
