package main

import (
	"context"
	"errors"
	"hash/maphash"
	"io"
	"net"
	"sync"
	"time"

	"github.com/gubernator-io/gubernator/v2"
	"github.com/sirupsen/logrus"
	"golang.org/x/time/rate"
)

func freeAddr() string {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	defer l.Close()
	return l.Addr().String()
}

// gubernator is three daemons in this process, called without a hop. Batching
// suits many callers, and its absence suits one.
func (b *bench) gubernator(behavior gubernator.Behavior) contender {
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
			Behaviors: gubernator.BehaviorConfig{DisableBatching: behavior == gubernator.Behavior_NO_BATCHING, BatchTimeout: 5 * time.Second},
		}))
		b.atEnd(func() error { d.Close(); return nil })
		daemons, peers = append(daemons, d), append(peers, gubernator.PeerInfo{GRPCAddress: addr})
	}
	for _, d := range daemons {
		d.SetPeers(peers)
	}
	ask := func(ctx context.Context, c call, hits int64) (*gubernator.RateLimitResp, error) {
		res, err := daemons[c.instance%3].V1Server.GetRateLimits(ctx, &gubernator.GetRateLimitsReq{Requests: []*gubernator.RateLimitReq{
			{Name: c.limit.Name, UniqueKey: c.key, Hits: hits, Limit: c.limit.Count, Duration: c.limit.Window.Milliseconds(), Behavior: behavior},
		}})
		if err != nil {
			return nil, err
		} else if r := res.GetResponses()[0]; r.GetError() != "" {
			return nil, errors.New(r.GetError())
		}
		return res.GetResponses()[0], nil
	}
	c := contender{name: "Gubernator, 3 embedded nodes", allow: func(ctx context.Context, c call) (bool, error) {
		r, err := ask(ctx, c, 1)
		return r.GetStatus() == gubernator.Status_UNDER_LIMIT, err
	}}
	if behavior == gubernator.Behavior_GLOBAL {
		c.name = "Gubernator, GLOBAL, which is not exact"
		return c
	}
	c.used = func(ctx context.Context, c call) (int64, error) {
		r, err := ask(ctx, c, 0)
		return c.limit.Count - r.GetRemaining(), err
	}
	return c
}

// A token bucket keeps no count to verify.
func tokenBucket() contender {
	l := rate.NewLimiter(1e9, 1e9)
	return contender{name: "x/time/rate", allow: func(context.Context, call) (bool, error) { return l.Allow(), nil }}
}

func shardedTokenBuckets() contender {
	var shards [256]struct {
		sync.Mutex
		byKey map[string]*rate.Limiter
	}
	seed := maphash.MakeSeed()
	return contender{name: "x/time/rate in a sharded map", allow: func(_ context.Context, c call) (bool, error) {
		s := &shards[maphash.String(seed, c.key)%uint64(len(shards))]
		s.Lock()
		l := s.byKey[c.key]
		if l == nil {
			if l = rate.NewLimiter(1e9, 1e9); s.byKey == nil {
				s.byKey = map[string]*rate.Limiter{}
			}
			s.byKey[c.key] = l
		}
		s.Unlock()
		return l.Allow(), nil
	}}
}
