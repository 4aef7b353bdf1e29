package cli

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/url"
	"strings"
	"time"

	"github.com/ringfence-go/ringfence/internal/version"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/node"
	"github.com/ringfence-go/ringfence/redislimit"
)

// A parser's own message would quote the URL, password and all.
var errRedisURL = errors.New("--redis: the URL is not of the form redis://[user:password@]host:port[/db], " +
	"or rediss://, unix://, redis+sentinel://…?master_name=…, redis+cluster://…; percent-encode any / ? # or % in the password")

func openRedis(text string) (redis.UniversalClient, error) {
	logging.Disable() // the limiter reports failures, through slog
	u, err := url.Parse(text)
	if err != nil || u.User == nil && strings.Contains(text, "@") {
		return nil, errRedisURL
	}
	var kind string
	u.Scheme, kind, _ = strings.Cut(u.Scheme, "+")
	switch kind {
	case "":
		if o, err := redis.ParseURL(u.String()); err == nil {
			o.ContextTimeoutEnabled = true
			return redis.NewClient(o), nil
		}
	case "sentinel":
		if o, err := redis.ParseFailoverURL(u.String()); err == nil && o.MasterName != "" {
			o.ContextTimeoutEnabled = true
			return redis.NewFailoverClient(o), nil
		}
	case "cluster":
		if o, err := redis.ParseClusterURL(u.String()); err == nil {
			o.ContextTimeoutEnabled = true
			return redis.NewClusterClient(o), nil
		}
	}
	return nil, errRedisURL
}

// A redisBackend is always ready, since it has an answer even without Redis.
type redisBackend struct {
	*redislimit.Limiter
	client redis.UniversalClient
	name   string
}

func (c *serveCommand) startRedis(ctx context.Context, rules []ringfence.Rule, logger *slog.Logger) (backend, error) {
	if len(c.Cluster.Join) > 0 {
		return nil, errors.New("--redis forms no cluster, so it cannot go with --join")
	}
	client, err := openRedis(c.Redis)
	if err != nil {
		return nil, err
	}
	l, err := redislimit.New(client, redislimit.Config{Rules: rules, Instances: c.Cluster.Expect, Timeout: c.Timeout, Logger: logger})
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	if err := client.Ping(ctx).Err(); err != nil {
		logger.Warn("no answer from Redis yet; answers are degraded until there is", "error", err)
	}
	return redisBackend{l, client, cmp.Or(c.Cluster.Name, "redis")}, nil
}

func (b redisBackend) Status() node.Status { return b.status(b.Failure()) }

func (b redisBackend) status(failure error) node.Status {
	s := node.Status{Name: b.name, Ready: true, Answering: true, Settled: failure == nil, Members: []node.Member{{Name: b.name, Version: version.String(), Holder: true}}}
	if failure != nil {
		s.Waiting = "answers are degraded, as Redis fails: " + failure.Error()
	}
	return s
}

func (b redisBackend) Reports(ctx context.Context) []node.Report {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	return []node.Report{{Status: b.status(cmp.Or(b.client.Ping(ctx).Err(), b.Failure())), Stats: b.Stats(), Rules: b.Rules()}}
}

func (redisBackend) Holders(_, _ string) (owner, backup string) { return "Redis", "" }

func (b redisBackend) Forget(string) error { return b.AcceptLosses() }
func (redisBackend) AcceptLosses() error   { return request.Invalid("there is no cluster in Redis mode") }
func (redisBackend) DropCounts(context.Context, string) error {
	return request.Invalid("Redis holds keys under a digest, so a rule's cannot be told apart")
}

func (b redisBackend) Close() error { return errors.Join(b.Limiter.Close(), b.client.Close()) }
