package main

import (
	"context"
	"fmt"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/ringfence-go/ringfence"
)

// redisBucket keeps the time at which a bucket is full, as redis-cell does, and gives the same five numbers.
const redisBucket = `
local time = redis.call('TIME')
local now, each, burst = time[1] + time[2] / 1e6, ARGV[3] / ARGV[2], ARGV[1] + 1
local full = math.max(tonumber(redis.call('GET', KEYS[1])) or now, now)
if full + each - now > burst * each then return {1, burst, 0, math.ceil(full + each - now - burst * each), math.ceil(full - now)} end
redis.call('SET', KEYS[1], full + each, 'EX', math.ceil(full + each - now))
return {0, burst, math.floor(burst - (full + each - now) / each), -1, math.ceil(full + each - now)}`

// A token comes back only after the run has ended, so that the counts can be read back.
const throttleBurst, throttlePeriod = 10_000, 3000

// throttled has redis-benchmark make a fixed number of calls, and then checks that as many were counted.
func (b *bench) throttled(name, addr string, pids []int, pipeline int, options, command []string, used func(key string) int64) contender {
	host, port, _ := net.SplitHostPort(addr)
	return contender{name: name, pids: pids, drive: func(l load) (*sample, error) {
		calls, prefix := int64(l.Duration.Seconds()*float64(min(20*pipeline+20, 160)*1000))/800*800, fmt.Sprint(l.Run, ":")
		args := append([]string{"-h", host, "-p", port, "--csv", "-c", "50", "-P", strconv.Itoa(pipeline), "-r", strconv.Itoa(l.Keys), "-n", digits(calls)}, options...)
		args = append(append(args, command...), prefix+"__rand_int__", digits(throttleBurst-1), "1", digits(throttlePeriod))
		output, err := exec.CommandContext(b.ctx, "redis-benchmark", args...).Output()
		if err != nil {
			return &sample{}, err
		}
		// The last line has the name, calls a second, and the mean, least, median, p95, p99 and most in ms.
		fields := strings.Split(strings.Trim(string(output), "\"\n"), `","`)
		number := func(fromEnd int) float64 { return must(strconv.ParseFloat(fields[len(fields)-fromEnd], 64)) }
		s := &sample{Calls: calls, Elapsed: time.Duration(float64(calls) / number(7) * float64(time.Second))}
		for _, fromEnd := range []int{4, 2} {
			s.Latency.add(time.Duration(number(fromEnd) * float64(time.Millisecond)))
		}
		s.check = func() error {
			for i := range l.Keys {
				s.Admitted += used(fmt.Sprintf("%s%012d", prefix, i))
			}
			if s.Admitted < calls || s.Admitted > calls+int64(50*pipeline) { // it may overshoot by what is in flight
				return fmt.Errorf("made %d calls, and counted %d", calls, s.Admitted)
			}
			return nil
		}
		return s, nil
	}}
}

func overRESP(b *bench) {
	redis, d := b.startRedis(1, false), b.daemons()
	first := redis.clients[0]
	script := must(first.Do(b.ctx, first.B().ScriptLoad().Script(redisBucket).Build()).ToString())
	inRedis := func(key string) int64 {
		return (must(first.Do(b.ctx, first.B().Ttl().Key(key).Build()).AsInt64()) + throttlePeriod/2) / throttlePeriod
	}
	inRingfence := func(key string) int64 {
		bucket := ringfence.Limit{Count: 1, Window: throttlePeriod * time.Second, Burst: throttleBurst}
		return must(usedOn(d.client, bucket)(context.Background(), call{limit: limit{Name: "cl.throttle"}, key: key}))
	}
	for _, keys := range []int{10_000, 100} {
		for _, pipeline := range []int{16, 1} {
			b.compare(fmt.Sprintf("redis-benchmark, 50 connections, pipelines of %d, keys: %d", pipeline, keys), load{Keys: keys},
				b.throttled("Redis, Lua token bucket", redis.addr, []int{redis.pid}, pipeline, nil, []string{"EVALSHA", script, "1"}, inRedis),
				b.throttled("CL.THROTTLE on 3 limiterd", d.processes[0].RESP, d.pids, pipeline, []string{"-a", d.token}, []string{"CL.THROTTLE"}, inRingfence))
		}
	}
}
