package main

import (
	"context"
	"net"
	"os/exec"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"

	"github.com/ringfence-go/ringfence/internal/testkit/fleet"
)

// The usual sorted-set log, at its leanest: the caller gives the time and an integer
// member, and nothing works out a retry-after. Each key comes with its window and count.
const redisLog = `
for i, key in ipairs(KEYS) do
  redis.call('ZREMRANGEBYSCORE', key, '-inf', ARGV[1] - ARGV[2*i+1])
  if redis.call('ZCARD', key) >= ARGV[2*i+2] + 0 then return 0 end
end
for i, key in ipairs(KEYS) do
  redis.call('ZADD', key, ARGV[1], ARGV[2])
  redis.call('PEXPIRE', key, ARGV[2*i+1])
end
return 1`

const redisFixedWindow = `
local used = redis.call('INCR', KEYS[1])
if used == 1 then redis.call('PEXPIRE', KEYS[1], ARGV[1]) end
return used <= ARGV[2] + 0 and 1 or 0`

// A redisServer has no replica and no persistence.
type redisServer struct {
	addr    string
	pid     int
	clients []rueidis.Client
}

// redis gives each instance of a service its own client, which pipelines by itself.
func (b *bench) redis(instances int) contender { return b.startRedis(instances, false).log() }

func (b *bench) startRedis(instances int, far bool) *redisServer {
	s := &redisServer{addr: freeAddr(), clients: make([]rueidis.Client, instances)}
	_, port, _ := net.SplitHostPort(s.addr)
	server := exec.Command("redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", "--appendonly", "no")
	check(server.Start())
	b.atEnd(func() error { defer server.Wait(); return server.Process.Kill() }) //nolint:errcheck // it reports the kill
	if s.pid = server.Process.Pid; far {
		s.addr = b.far(s.addr)
	}
	for i := range s.clients {
		check(fleet.Until(b.ctx, func() (err error) {
			s.clients[i], err = rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{s.addr}, DisableCache: true, ForceSingleClient: true, PipelineMultiplex: -1})
			return err
		}))
		b.atEnd(func() error { s.clients[i].Close(); return nil })
	}
	return s
}

func digits(n int64) string { return strconv.FormatInt(n, 10) }

func (s *redisServer) log() contender {
	var member atomic.Int64
	script, first := rueidis.NewLuaScript(redisLog), s.clients[0]
	return contender{
		name: "Redis, Lua log", pids: []int{s.pid},
		allow: func(ctx context.Context, c call) (bool, error) {
			keys, args := []string{c.key}, []string{digits(time.Now().UnixMilli()), digits(member.Add(1)), digits(c.limit.Window.Milliseconds()), digits(c.limit.Count)}
			if c.total != "" {
				keys, args = append(keys, c.total), append(args, digits(roomy().Window.Milliseconds()), digits(roomy().Count))
			}
			return script.Exec(ctx, s.clients[c.instance%len(s.clients)], keys, args).AsBool()
		},
		used: func(ctx context.Context, c call) (int64, error) {
			return first.Do(ctx, first.B().Zcard().Key(c.key).Build()).AsInt64()
		},
	}
}

func (s *redisServer) fixedWindow() contender {
	script, first := rueidis.NewLuaScript(redisFixedWindow), s.clients[0]
	return contender{
		name: "Redis, fixed window", pids: []int{s.pid},
		allow: func(ctx context.Context, c call) (bool, error) {
			return script.Exec(ctx, s.clients[c.instance%len(s.clients)], []string{c.key}, []string{digits(c.limit.Window.Milliseconds()), digits(c.limit.Count)}).AsBool()
		},
		used: func(ctx context.Context, c call) (int64, error) {
			n, err := first.Do(ctx, first.B().Incrby().Key(c.key).Increment(0).Build()).AsInt64()
			return min(n, c.limit.Count), err // it counts denials too
		},
	}
}
