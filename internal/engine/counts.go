package engine

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/ringfence-go/ringfence"
)

// counters outlive a reload for as long as their rule keeps its name.
type counters struct {
	allowed                     *xsync.Counter // which every core writes all the time
	denied, wouldDeny, degraded atomic.Int64
}

func newCounters() *counters { return &counters{allowed: xsync.NewCounter()} }

// count adds the answer to an Allow to the statistics.
func (e *Engine) count(rule *Rule, req *ringfence.Request, d *ringfence.Decision) {
	c := rule.counters
	switch {
	case d.WouldDeny:
		e.denied.note(c.wouldDeny.Add(1), req)
	case d.Allowed:
		c.allowed.Inc()
	default:
		e.denied.note(c.denied.Add(1), req)
	}
	if d.Degraded {
		c.degraded.Add(1)
	}
}

// RuleStats lists the declared rules by name, and then any others as one.
func (e *Engine) RuleStats() (stats []ringfence.RuleStats) {
	set := e.rules.Load()
	for _, name := range append(slices.Sorted(maps.Keys(set.byName)), "") {
		c := set.rule(name).counters
		stats = append(stats, ringfence.RuleStats{
			Rule: name, Allowed: c.allowed.Value(), Denied: c.denied.Load(), WouldDeny: c.wouldDeny.Load(), Degraded: c.degraded.Load(),
		})
	}
	return stats
}

// MostDenied lists keys by their recent denials.
func (e *Engine) MostDenied() []ringfence.DeniedKey { return e.denied.top() }

const (
	maxTracked, maxListed = 256, 20
	generation            = time.Minute
	// Each second, this many denials are counted one by one. Of the rest, one in
	// sampleEvery stands for the others, which keeps a flood off the lock.
	exactPerSecond, sampleEvery = 2000, 61
)

type deniedName struct{ rule, key string }

// deniedKeys finds the frequent keys in bounded memory, by Misra and Gries's
// method: a key that finds no room takes as much off each of the others.
type deniedKeys struct {
	sampling          atomic.Bool
	mu                sync.Mutex
	current, previous map[deniedName]int64
	began, second     time.Time
	inSecond          int
}

func (k *deniedKeys) note(serial int64, req *ringfence.Request) {
	weight := int64(1)
	if k.sampling.Load() {
		if weight = sampleEvery; serial%sampleEvery != 0 {
			return
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.advance()
	if k.inSecond++; k.inSecond == exactPerSecond {
		k.sampling.Store(true)
	}
	if name := (deniedName{req.Rule, req.Key}); k.current[name] > 0 || len(k.current) < maxTracked {
		k.current[name] += weight
		return
	}
	for name := range k.current {
		if k.current[name] -= weight; k.current[name] <= 0 {
			delete(k.current, name)
		}
	}
}

func (k *deniedKeys) advance() {
	now := time.Now()
	if now.Sub(k.second) >= time.Second {
		k.second, k.inSecond = now, 0
		k.sampling.Store(false)
	}
	if age := now.Sub(k.began); age >= generation {
		if k.began, k.current, k.previous = now, map[deniedName]int64{}, k.current; age >= 2*generation {
			k.previous = nil
		}
	}
}

func (k *deniedKeys) top() []ringfence.DeniedKey {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.advance()
	var keys []ringfence.DeniedKey
	for _, counts := range []map[deniedName]int64{k.current, k.previous} {
		for name, n := range counts {
			keys = append(keys, ringfence.DeniedKey{Rule: name.rule, Key: name.key, Denied: n})
		}
	}
	return SumDenied(keys)
}

// SumDenied adds up the counts of each key, and keeps the highest.
func SumDenied(keys []ringfence.DeniedKey) []ringfence.DeniedKey {
	sums := map[deniedName]int64{}
	for _, k := range keys {
		sums[deniedName{k.Rule, k.Key}] += k.Denied
	}
	top := make([]ringfence.DeniedKey, 0, len(sums))
	for name, n := range sums {
		top = append(top, ringfence.DeniedKey{Rule: name.rule, Key: name.key, Denied: n})
	}
	slices.SortFunc(top, func(a, b ringfence.DeniedKey) int {
		return cmp.Or(cmp.Compare(b.Denied, a.Denied), strings.Compare(a.Rule, b.Rule), strings.Compare(a.Key, b.Key))
	})
	return top[:min(len(top), maxListed)]
}
