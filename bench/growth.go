package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/testkit/fleet"
	"github.com/ringfence-go/ringfence/internal/testkit/limitertest"
	"github.com/ringfence-go/ringfence/node"
)

// heapBytes collects several times, as pools and finalizers keep garbage through the first.
func heapBytes() float64 {
	var m runtime.MemStats
	for range 4 {
		runtime.GC()
	}
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

// A stillNode is a single node whose clock moves only when told to.
type stillNode struct {
	*node.Node
	clock *limitertest.Clock
	allow allowFunc
}

func (b *bench) stillNode(window time.Duration) stillNode {
	clock := limitertest.NewClock(limitertest.Start())
	n := b.startNode(node.Config{Clock: clock, MaxMemory: 16 << 30, Rules: []ringfence.Rule{
		{Name: roomy().Name, Limits: []ringfence.Limit{{Count: roomy().Count, Window: window}}},
	}})
	return stillNode{n, clock, allowOn(n)}
}

// fill gives each key more entries, 100 ms apart.
func (n stillNode) fill(ctx context.Context, keys, entries int) {
	for range entries {
		n.clock.Advance(100 * time.Millisecond)
		for i := range keys {
			if allowed, err := n.allow(ctx, call{limit: roomy(), key: load{}.key(i)}); !allowed {
				check(errors.Join(errors.New("a key was denied"), err))
			}
		}
	}
}

func memory(b *bench) {
	fmt.Print("\n### Heap per copy of a 16-byte key\n\n| Entries | Bytes | Per further entry |\n|--:|--:|--:|\n")
	const keys = 100_000
	n := b.stillNode(time.Hour)
	empty, held, first := heapBytes(), 0, 0.0
	for _, entries := range []int{1, 10, 100, 1000} {
		n.fill(b.ctx, keys, entries-held)
		perKey, further := (heapBytes()-empty)/keys, ""
		if held = entries; entries == 1 {
			first = perKey
		} else {
			further = fmt.Sprintf("%.1f", (perKey-first)/float64(entries-1))
		}
		fmt.Printf("| %d | %.0f | %s |\n", entries, perKey, further)
	}
}

func size(b *bench) {
	l := load{Limit: roomy(), Callers: 1, Keys: 1, TimeEvery: 1024}
	// Each call adds an entry and expires one.
	sliding := func(entries int) contender {
		n := b.stillNode(time.Duration(entries) * time.Millisecond)
		return contender{name: fmt.Sprintf("A log of %d entries", entries), allow: func(ctx context.Context, c call) (bool, error) {
			n.clock.Advance(time.Millisecond)
			return n.allow(ctx, c)
		}}
	}
	b.compare("A long log against a short one", l, sliding(10), sliding(100_000))

	var (
		contenders []contender
		filled     []stillNode
		growth     string
	)
	empty := heapBytes()
	for _, keys := range []int{1_000_000, 10_000_000} {
		n, before := b.stillNode(time.Hour), heapBytes()
		n.fill(b.ctx, keys, 1)
		growth += fmt.Sprintf("%d million keys take %.0f MB. ", keys/1e6, (heapBytes()-before)/1e6)
		filled, contenders = append(filled, n), append(contenders, contender{
			name: fmt.Sprintf("%d million keys", keys/1e6),
			drive: func(l load) (*sample, error) {
				l.Keys, l.Run = keys, 0
				return drive(b.ctx, l, n.allow)
			},
		})
	}
	b.within(func(b *bench) { b.compare("10 million keys against 1 million", l, contenders...) })
	for _, n := range filled {
		n.clock.Advance(2 * time.Hour)
		check(fleet.Until(b.ctx, func() error {
			if n.Status().MemoryBytes > 0 {
				return errors.New("expired keys are still held")
			}
			return nil
		}))
	}
	fmt.Printf("\n%sAfter expiry, %.1f MB of the two is left.\n", growth, max(0, heapBytes()-empty)/1e6)
}
