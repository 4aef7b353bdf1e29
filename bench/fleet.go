package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/internal/testkit/fleet"
	"github.com/ringfence-go/ringfence/node"
)

func nodes(b *bench) {
	for _, size := range []int{10, 30} {
		b.within(func(b *bench) {
			redis, embedded := b.redis(size), b.embedded(size)
			b.compare(fmt.Sprintf("%d nodes: 512 callers, 10,000 keys", size), keyed(512), redis, embedded)
			b.compare(fmt.Sprintf("%d nodes: 512 callers, the total alone", size), totalAlone(512), redis, embedded)
		})
	}
}

// A crowd is a fleet in this process, with mutual TLS.
type crowd struct {
	*bench
	cfg   node.Config
	nodes []*node.Node
}

func (b *bench) crowd() *crowd {
	c := &crowd{bench: b, cfg: node.Config{Bind: "127.0.0.1:0", Secret: rand.Text(), Rules: rulesOf(ringfence.Global), Logger: slog.New(slog.DiscardHandler)}}
	c.add(1)
	c.cfg.Join = []string{c.nodes[0].Addr()}
	b.atEnd(func() error {
		errs := make([]error, len(c.nodes))
		request.Together(len(c.nodes), func(i int) { errs[i] = c.nodes[i].Close() })
		return errors.Join(errs...)
	})
	return c
}

// add starts so many at once.
func (c *crowd) add(n int) []*node.Node {
	added := make([]*node.Node, n)
	request.Together(n, func(i int) { added[i] = must(node.Start(c.ctx, c.cfg)) })
	c.nodes = append(c.nodes, added...)
	return added
}

func (c *crowd) settle() { awaitSettled(c.ctx, len(c.nodes), c.nodes...) }

func arrival(b *bench) {
	var (
		callers         sync.WaitGroup
		calls, degraded atomic.Int64
	)
	c := b.crowd()
	ctx, stop := context.WithCancel(b.ctx)
	defer callers.Wait()
	defer stop()
	fmt.Print("\n| Nodes, arriving 40 at a time | Settled in | Epoch | Calls at ready nodes | Degraded |\n|---|--:|--:|--:|--:|\n")
	for _, size := range []int{40, 80, 100} {
		began := time.Now()
		for _, n := range c.add(size - len(c.nodes)) {
			callers.Go(func() {
				for i := 0; n.WaitReady(ctx) == nil && fleet.Sleep(ctx, 20*time.Millisecond) == nil; i++ {
					if _, err := allowOn(n)(b.ctx, call{limit: roomy(), key: strconv.Itoa(i)}); err != nil {
						degraded.Add(1)
					}
					calls.Add(1)
				}
			})
		}
		c.settle()
		fmt.Printf("| %d | %.1f s | %d | %d | %d |\n", size, time.Since(began).Seconds(), c.nodes[0].Status().Epoch, calls.Load(), degraded.Load())
	}
	began := time.Now()
	check(c.add(1)[0].WaitReady(ctx))
	fmt.Printf("\nOne more is ready in %d ms, in epoch %d.\n", time.Since(began).Milliseconds(), c.nodes[0].Status().Epoch)
}

func loopbackBytes() int {
	_, counters, _ := strings.Cut(string(must(os.ReadFile("/proc/net/dev"))), "lo:")
	return must(strconv.Atoi(strings.Fields(counters)[0]))
}

// runTime is finer than cpuTime, but leaves out threads that have ended.
func runTime(pid int) (total time.Duration) {
	for _, path := range must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))) {
		total += time.Duration(must(strconv.ParseInt(strings.Fields(string(must(os.ReadFile(path))))[0], 10, 64)))
	}
	return total
}

func sockets(pid int) (n int) {
	for _, path := range must(filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))) {
		if target, _ := os.Readlink(path); strings.HasPrefix(target, "socket:") {
			n++
		}
	}
	return n
}

// idle watches one caller in a process of its own. Traffic is the whole fleet's, by member.
func idle(b *bench) {
	const linksClose = 7 * time.Second
	fmt.Print("\n| An idle caller among | Sockets | CPU | Traffic |\n|---|--:|--:|--:|\n")
	c := b.crowd()
	c.add(8)
	c.settle()
	worker, _, _ := b.startWorker("-worker", c.nodes[0].Addr(), c.cfg.Secret)
	for _, size := range []int{10, 200} {
		for len(c.nodes)+1 < size {
			c.add(min(40, size-1-len(c.nodes)))
			awaitSettled(b.ctx, len(c.nodes)+1, c.nodes...)
		}
		time.Sleep(linksClose)
		span, cpu, sent := 5*b.duration, runTime(worker), loopbackBytes()
		time.Sleep(span)
		fmt.Printf("| %d members | %d | %.2f%% of a core | %.1f KB/s |\n", size, sockets(worker),
			100*(runTime(worker)-cpu).Seconds()/span.Seconds(), float64(loopbackBytes()-sent)/1e3/span.Seconds()/float64(size))
	}
}
