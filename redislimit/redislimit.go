// Package redislimit is a ringfence.Limiter that keeps its logs in Redis, and
// decides as a node does. It is for checking parity and for migrating.
package redislimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/time/rate"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/engine"
	"github.com/ringfence-go/ringfence/internal/request"
)

// Config describes a Limiter. The zero Config serves requests that bring their
// own limits.
type Config struct {
	Rules []ringfence.Rule
	// Prefix starts the name of every Redis key. Empty means "ringfence:".
	Prefix string
	// Instances is how many Limiters share the counts. While Redis is down, the
	// Share policy gives each that part of a limit. Zero means 1.
	Instances int
	// Timeout is how long a call waits for Redis before its rule's OnDegraded
	// policy answers. Zero means 1s.
	Timeout time.Duration
	// Logger never sees a key or a credential. Nil means slog.Default().
	Logger *slog.Logger
	// Clock stands in for Redis's own time, for tests.
	Clock ringfence.Clock
}

type limiter = request.FullLimiter

// A Limiter is a [ringfence.Limiter] and a [ringfence.Admin], and is safe for concurrent use.
type Limiter struct {
	limiter
	engine *engine.Engine
	store  *store
	close  func()
}

// New uses a single, Sentinel or Cluster client, which stays the caller's to close.
// Redis 5 or later must run with maxmemory-policy noeviction, or it drops counts.
func New(client redis.UniversalClient, cfg Config) (_ *Limiter, err error) {
	if client == nil {
		return nil, errors.New("the Redis client is nil")
	}
	if cfg.Instances < 0 || cfg.Timeout < 0 {
		return nil, errors.New("instances and the timeout cannot be negative")
	}
	if strings.ContainsAny(cfg.Prefix, `{}*?[]\`) {
		return nil, fmt.Errorf(`prefix %q holds one of { } * ? [ ] \, which mean something to Redis`, cfg.Prefix)
	}
	cfg.Prefix, cfg.Instances = cmp.Or(cfg.Prefix, "ringfence:"), cmp.Or(cfg.Instances, 1)
	cfg.Timeout, cfg.Logger = cmp.Or(cfg.Timeout, time.Second), cmp.Or(cfg.Logger, slog.Default())
	s := &store{
		cfg: cfg, client: client, backfiller: rand.Uint64() | 1, source: scriptSource(), script: redis.NewScript(scriptSource()), clock: newClock(cfg.Clock),
		complaints: rate.Sometimes{Interval: 10 * time.Second}, closed: make(chan struct{}), pending: make(chan struct{}, maxPending),
	}
	l := &Limiter{store: s, close: sync.OnceFunc(s.close)}
	if l.engine, err = engine.NewEngine(cfg.Rules, cfg.Clock, cfg.Logger, s); err != nil {
		return nil, err
	}
	l.limiter = engine.NewLimiter(l.engine, s.closed)
	s.memory.init()
	s.memory.share.Budget.Declare(cfg.Rules)
	s.running.Go(s.sweep)
	s.running.Go(s.watch)
	return l, nil
}

// SetRules replaces the rules and keeps every count. On an error the old rules stay.
func (l *Limiter) SetRules(rules []ringfence.Rule) error {
	err := l.engine.SetRules(rules)
	if err == nil {
		l.store.memory.share.Budget.Declare(rules)
	}
	return err
}

// MarkRulesStale says that newer rules could not be loaded, until the next SetRules.
func (l *Limiter) MarkRulesStale() { l.engine.MarkRulesStale() }

// Rules describes those in force.
func (l *Limiter) Rules() ringfence.RuleSet { return l.engine.Rules() }

// Stats counts the calls that were made on this Limiter.
func (l *Limiter) Stats() ringfence.Stats {
	return ringfence.Stats{Rules: l.engine.RuleStats(), MostDenied: l.engine.MostDenied(), DegradedBy: map[string]int64{"redis": l.store.degraded.Load()}}
}

// Failure is why the last command to Redis failed, or nil if it did not.
func (l *Limiter) Failure() error {
	if err := l.store.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// DeleteAll removes every count under the prefix from Redis.
func (l *Limiter) DeleteAll(ctx context.Context) error {
	deleteOn := func(ctx context.Context, server redis.Cmdable) error {
		for cursor := uint64(0); ; {
			keys, next, err := server.Scan(ctx, cursor, l.store.cfg.Prefix+"{*", 1000).Result()
			if err != nil {
				return err
			}
			_, err = server.Pipelined(ctx, func(p redis.Pipeliner) error {
				for _, key := range keys {
					p.Del(ctx, key)
				}
				return nil
			})
			if cursor = next; err != nil || cursor == 0 {
				return err
			}
		}
	}
	if cluster, ok := l.store.client.(*redis.ClusterClient); ok {
		return cluster.ForEachMaster(ctx, func(ctx context.Context, master *redis.Client) error { return deleteOn(ctx, master) })
	}
	return deleteOn(ctx, l.store.client)
}

// Close makes later calls fail with ringfence.ErrClosed, and waits for commands
// that the client has yet to finish.
func (l *Limiter) Close() error {
	l.close()
	return nil
}
