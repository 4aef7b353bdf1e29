package main

import (
	"cmp"
	"fmt"
	"os"
	"testing"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/node"
)

type benchCase struct {
	name string
	run  func(*bench)
}

func cases() []benchCase {
	return []benchCase{
		{"cluster", cluster}, {"fixed-rate", fixedRate}, {"hot-key", hotKey}, {"exhausted", exhausted}, {"one-caller", oneCaller},
		{"local", local}, {"journal", journal}, {"nodes", nodes}, {"arrival", arrival}, {"idle", idle}, {"memory", memory}, {"size", size},
	}
}

func busy() load { return load{Limit: roomy(), Callers: 512, Keys: 10_000, TimeEvery: 8} }

func cluster(b *bench) {
	b.chart(b.compare("512 callers, 10,000 keys, all admitted", busy(), b.redis(), b.gubernator(true), b.embedded(3), b.processes(), b.remote()))
}

func fixedRate(b *bench) {
	l := busy()
	l.Rate = 30_000
	b.compare("A fixed 30,000 calls a second, timed from when each was due", l, b.redis(), b.embedded(3), b.remote())
}

func hotKey(b *bench) {
	b.chart(b.compare("512 callers, one key, all admitted", load{Limit: roomy(), Callers: 512, Keys: 1, TimeEvery: 8}, b.redis(), b.embedded(3)))
}

func exhausted(b *bench) {
	flood := load{Limit: tight(), Callers: 512, Keys: 1, TimeEvery: 64}
	redis, embedded := b.redis(), b.embedded(3)
	b.chart(b.compare("512 callers, one exhausted key", flood, redis, embedded))

	flooded := func(c contender) contender {
		c.name += ", beside that flood"
		c.drive = func(l load) (*sample, error) {
			flood.Duration, flood.Run = l.Duration, l.Run
			flooding := make(chan error)
			go func() { _, err := drive(b.ctx, flood, c.allow); flooding <- err }()
			l.Run += 1 << 15
			s, err := drive(b.ctx, l, c.allow)
			return s, cmp.Or(<-flooding, err, verify(b.ctx, l, s, c.allow))
		}
		c.uncounted = true
		return c
	}
	b.compare("Other keys meanwhile: 512 callers, 10,000 keys", busy(), embedded, flooded(embedded), redis, flooded(redis))
}

func oneCaller(b *bench) {
	b.chart(b.compare("One caller, 10,000 keys", load{Limit: roomy(), Callers: 1, Keys: 10_000}, b.redis(), b.gubernator(false), b.embedded(3), b.remote()))
}

func local(b *bench) {
	l := load{Limit: roomy(), Callers: 1, Keys: 1, TimeEvery: 1024}
	scoped, single := b.single("Ringfence, local scope", ringfence.Local), b.single("Ringfence, a single node", ringfence.Global)
	b.compare("In process, one caller, one key", l, tokenBucket(), scoped, single)
	// Every contender keeps the keys of earlier runs, so each run gets a new one.
	fresh := func(start func() contender) contender {
		c := start()
		c.uncounted, c.drive = true, func(l load) (s *sample, err error) {
			b.within(func(*bench) {
				c := start()
				if s, err = drive(b.ctx, l, c.allow); err == nil && !c.uncounted {
					err = verify(b.ctx, l, s, c.allow)
				}
			})
			return s, err
		}
		return c
	}
	l.Keys = 100_000
	b.compare("In process, one caller, 100,000 keys", l, fresh(shardedTokenBuckets),
		fresh(func() contender { return b.single(scoped.name, ringfence.Local) }), fresh(func() contender { return b.single(single.name, ringfence.Global) }))
	fmt.Printf("\nAllocations per decision: %.0f.\n", testing.AllocsPerRun(100_000, func() {
		_, _, _ = scoped.allow(b.ctx, 0, l.Limit, "key")
		_, _, _ = single.allow(b.ctx, 0, l.Limit, "key")
	}))
}

func journal(b *bench) {
	dir := must(os.MkdirTemp("", "ringfence-bench-"))
	b.atEnd(func() error { return os.RemoveAll(dir) })
	b.compare("With a journal: 512 callers, 10,000 keys", busy(), b.embedded(3), b.embeddedAs("The same, with a journal", 3, node.Config{DataDir: dir}))
	b.compare("With a journal: in process, one caller, 10,000 keys", load{Limit: roomy(), Callers: 1, Keys: 10_000, TimeEvery: 1024},
		b.single("Ringfence, a single node", ringfence.Global), contender{name: "The same, with a journal", allow: allowOn(b.startNode(node.Config{DataDir: dir}))})
}
