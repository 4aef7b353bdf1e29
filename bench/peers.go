package main

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"net"
	"os/exec"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gubernator-io/gubernator/v2"
	"github.com/redis/rueidis"
	"github.com/sirupsen/logrus"
	"golang.org/x/time/rate"

	"github.com/ringfence-go/ringfence/internal/testkit/fleet"
)

func freeAddr() string {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	defer l.Close()
	return l.Addr().String()
}

// The usual sorted-set log, at its leanest: the caller gives the time and an
// integer member, and nothing works out a retry-after.
const redisLog = `
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', ARGV[1] - ARGV[2])
local left = ARGV[3] - redis.call('ZCARD', KEYS[1])
if left <= 0 then return -1 end
redis.call('ZADD', KEYS[1], ARGV[1], ARGV[4])
redis.call('PEXPIRE', KEYS[1], ARGV[2])
return left - 1`

func (b *bench) redis() contender { return b.redisWith(1) }

// redisWith gives each instance of a service its own client. The server has no replica and
// no persistence, and rueidis pipelines by itself.
func (b *bench) redisWith(instances int) contender {
	addr := freeAddr()
	_, port, _ := net.SplitHostPort(addr)
	server := exec.Command("redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", "--appendonly", "no")
	check(server.Start())
	b.atEnd(func() error { defer server.Wait(); return server.Process.Kill() }) //nolint:errcheck // it reports the kill
	clients, name := make([]rueidis.Client, instances), "Redis, Lua log, rueidis"
	for i := range clients {
		check(fleet.Until(b.ctx, func() (err error) {
			clients[i], err = rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{addr}, DisableCache: true, ForceSingleClient: true, PipelineMultiplex: -1})
			return err
		}))
		b.atEnd(func() error { clients[i].Close(); return nil })
	}
	if instances > 1 {
		name = fmt.Sprintf("Redis, Lua log, %d clients", instances)
	}
	var member atomic.Int64
	script, digits := rueidis.NewLuaScript(redisLog), func(n int64) string { return strconv.FormatInt(n, 10) }
	return contender{name: name, pids: []int{server.Process.Pid}, allow: func(ctx context.Context, caller int, l limit, key string) (bool, int64, error) {
		left, err := script.Exec(ctx, clients[caller%instances], []string{key}, []string{digits(time.Now().UnixMilli()), digits(l.Window.Milliseconds()), digits(l.Count), digits(member.Add(1))}).AsInt64()
		return err == nil && left >= 0, max(0, left), err
	}}
}

// gubernator is three daemons in this process, called without a hop. Batching
// suits many callers, and its absence suits one.
func (b *bench) gubernator(batching bool) contender {
	logger := logrus.New()
	logger.SetOutput(io.Discard)
	var (
		daemons []*gubernator.Daemon
		peers   []gubernator.PeerInfo
	)
	for range 3 {
		addr := freeAddr()
		d := must(gubernator.SpawnDaemon(b.ctx, gubernator.DaemonConfig{
			Logger: logger, InstanceID: addr, GRPCListenAddress: addr, AdvertiseAddress: addr, HTTPListenAddress: freeAddr(), CacheSize: 1_000_000,
			Behaviors: gubernator.BehaviorConfig{DisableBatching: !batching, BatchTimeout: 5 * time.Second},
		}))
		b.atEnd(func() error { d.Close(); return nil })
		daemons, peers = append(daemons, d), append(peers, gubernator.PeerInfo{GRPCAddress: addr})
	}
	for _, d := range daemons {
		d.SetPeers(peers)
	}
	behavior := gubernator.Behavior_NO_BATCHING
	if batching {
		behavior = gubernator.Behavior_BATCHING
	}
	return contender{name: "Gubernator, 3 embedded nodes", allow: func(ctx context.Context, caller int, l limit, key string) (bool, int64, error) {
		res, err := daemons[caller%3].V1Server.GetRateLimits(ctx, &gubernator.GetRateLimitsReq{Requests: []*gubernator.RateLimitReq{
			{Name: l.Name, UniqueKey: key, Hits: 1, Limit: l.Count, Duration: l.Window.Milliseconds(), Behavior: behavior},
		}})
		if err != nil {
			return false, 0, err
		}
		r := res.GetResponses()[0]
		if r.GetError() != "" {
			return false, 0, errors.New(r.GetError())
		}
		return r.GetStatus() == gubernator.Status_UNDER_LIMIT, r.GetRemaining(), nil
	}}
}

// A token bucket keeps no count to verify.
func tokenBucket() contender {
	l := rate.NewLimiter(1e9, 1e9)
	return contender{name: "x/time/rate", uncounted: true, allow: func(context.Context, int, limit, string) (bool, int64, error) { return l.Allow(), 0, nil }}
}

func shardedTokenBuckets() contender {
	var shards [256]struct {
		sync.Mutex
		byKey map[string]*rate.Limiter
	}
	seed := maphash.MakeSeed()
	return contender{name: "x/time/rate in a sharded map", uncounted: true, allow: func(_ context.Context, _ int, _ limit, key string) (bool, int64, error) {
		s := &shards[maphash.String(seed, key)%uint64(len(shards))]
		s.Lock()
		l := s.byKey[key]
		if l == nil {
			if l = rate.NewLimiter(1e9, 1e9); s.byKey == nil {
				s.byKey = map[string]*rate.Limiter{}
			}
			s.byKey[key] = l
		}
		s.Unlock()
		return l.Allow(), 0, nil
	}}
}
