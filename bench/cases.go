package main

import (
	"cmp"
	"fmt"
	"os"
	"testing"

	"github.com/gubernator-io/gubernator/v2"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/node"
)

type benchCase struct {
	name string
	run  func(*bench)
}

func cases() []benchCase {
	return []benchCase{
		{"memory", memory}, // first, since the heap holds a closed cluster until its timers have run out
		{"cluster", cluster}, {"few-callers", fewCallers}, {"skewed", skewed}, {"new-keys", newKeys}, {"total", total}, {"pair", pair},
		{"exhausted", exhausted}, {"far", far}, {"client", remote}, {"fixed-rate", fixedRate}, {"envoy", envoy}, {"http", overHTTP}, {"resp", overRESP}, {"wide", wide},
		{"local", local}, {"journal", journal}, {"nodes", nodes}, {"arrival", arrival}, {"idle", idle}, {"size", size},
	}
}

func keyed(callers int) load {
	return load{Limit: perKey(), Callers: callers, Keys: 10_000, TimeEvery: 16}
}

func totalAlone(callers int) load {
	return load{Limit: roomy(), Callers: callers, Keys: 1, TimeEvery: 16}
}

func paired(callers int) load {
	l := keyed(callers)
	l.Pair = true
	return l
}

func cluster(b *bench) {
	redis := b.startRedis(3, false)
	b.chart(b.compare("512 callers, 10,000 keys", keyed(512), redis.log(), redis.fixedWindow(),
		b.gubernator(gubernator.Behavior_BATCHING), b.gubernator(gubernator.Behavior_GLOBAL), b.embedded(3), b.processes()))
}

func fewCallers(b *bench) {
	redis, embedded := b.redis(3), b.embedded(3)
	b.chart(b.compare("16 callers, 10,000 keys", keyed(16), redis, embedded))
	b.compare("One caller, 10,000 keys", keyed(1), redis, b.gubernator(gubernator.Behavior_NO_BATCHING), embedded)
}

func skewed(b *bench) {
	l := keyed(512)
	l.Keys, l.Skewed = 100_000, true
	b.compare("512 callers, 100,000 skewed keys", l, b.redis(3), b.embedded(3))
}

// afresh starts a contender anew for each run, since each keeps the keys of earlier ones.
func (b *bench) afresh(start func() contender) (c contender) {
	b.within(func(*bench) { c.name = start().name })
	c.start = start
	return c
}

func newKeys(b *bench) {
	l := keyed(512)
	l.Keys, l.Fresh = 1, true
	b.compare("512 callers, a new key each call", l, b.afresh(func() contender { return b.redis(3) }), b.afresh(func() contender { return b.embedded(3) }))
}

func total(b *bench) {
	b.chart(b.compare("512 callers, the total alone", totalAlone(512), b.redis(3), b.embedded(3)))
}

func pair(b *bench) {
	redis, embedded := b.redis(3), b.embedded(3)
	b.chart(b.compare("512 callers, a key inside the total", paired(512), redis, embedded))
	b.compare("One caller, a key inside the total", paired(1), redis, embedded)
}

func exhausted(b *bench) {
	flood := load{Limit: tight(), Callers: 512, Keys: 1, TimeEvery: 64}
	redis, embedded := b.redis(3), b.embedded(3)
	b.compare("512 callers, one exhausted key", flood, redis, embedded)
	b.compare("512 callers, one key that stays at 1,000 a second", load{Limit: perSecond(), Callers: 512, Keys: 1, TimeEvery: 64}, redis, embedded)
	flooded := func(c contender) contender {
		c.name += ", beside that flood"
		c.drive = func(l load) (*sample, error) {
			flood.Duration, flood.Run = l.Duration, l.Run+1<<15
			flooding := make(chan error)
			go func() { _, err := drive(b.ctx, flood, c.allow); flooding <- err }()
			s, err := drive(b.ctx, l, c.allow)
			return s, cmp.Or(<-flooding, err)
		}
		return c
	}
	b.compare("Other keys meanwhile: 512 callers, 10,000 keys", keyed(512), redis, flooded(redis), embedded, flooded(embedded))
}

func far(b *bench) {
	for _, size := range []int{3, 10} {
		b.within(func(b *bench) {
			redis, embedded := b.startRedis(size, true).log(), on(fmt.Sprintf("Ringfence, %d embedded nodes", size), b.startNodes(size, node.Config{}, true)...)
			title := fmt.Sprintf("Far, %d nodes: 16 callers, ", size)
			b.compare(title+"10,000 keys", keyed(16), redis, embedded)
			b.compare(title+"a key inside the total", paired(16), redis, embedded)
			b.compare(title+"the total alone", totalAlone(16), redis, embedded)
		})
	}
}

func remote(b *bench) {
	redis, client := b.redis(1), b.daemons().remote()
	for _, callers := range []int{512, 16, 1} {
		b.compare(fmt.Sprintf("One client, callers: %d, 10,000 keys", callers), keyed(callers), redis, client)
	}
}

func fixedRate(b *bench) {
	l := keyed(512)
	l.Rate = 30_000
	b.compare("A fixed 30,000 calls a second, timed from when each was due", l, b.redis(3), b.embedded(3), b.daemons().remote())
}

func local(b *bench) {
	l := load{Limit: roomy(), Callers: 1, Keys: 1, TimeEvery: 1024}
	scoped, single := b.single("Ringfence, local scope", ringfence.Local), b.single("Ringfence, a single node", ringfence.Global)
	b.compare("In process, one caller, one key", l, tokenBucket(), scoped, single)
	l.Keys = 100_000
	b.compare("In process, one caller, 100,000 keys", l, b.afresh(shardedTokenBuckets),
		b.afresh(func() contender { return b.single(scoped.name, ringfence.Local) }), b.afresh(func() contender { return b.single(single.name, ringfence.Global) }))
	fmt.Printf("\nAllocations per decision: %.0f.\n", testing.AllocsPerRun(100_000, func() {
		_, _ = scoped.allow(b.ctx, call{limit: l.Limit, key: "key"})
		_, _ = single.allow(b.ctx, call{limit: l.Limit, key: "key"})
	}))
}

func journal(b *bench) {
	dir := must(os.MkdirTemp("", "ringfence-bench-"))
	b.atEnd(func() error { return os.RemoveAll(dir) })
	journaled, embedded := on("The same, with a journal", b.startNodes(3, node.Config{DataDir: dir}, false)...), b.embedded(3)
	b.compare("With a journal: 512 callers, 10,000 keys", keyed(512), embedded, journaled)
	b.compare("With a journal: 512 callers, 200,000 keys", load{Limit: perKey(), Callers: 512, Keys: 200_000, TimeEvery: 16}, embedded, journaled)
	b.compare("With a journal: in process, one caller, 10,000 keys", load{Limit: roomy(), Callers: 1, Keys: 10_000, TimeEvery: 1024},
		b.single("Ringfence, a single node", ringfence.Global), on("The same, with a journal", b.startNode(node.Config{DataDir: dir})))
}
