package engine

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/window"
)

// An override made at run time is kept with its key. A store refuses a call that was made without
// it, and sends it along. The engine then remembers it, and makes the call again.

// maxRetries allows for an override that changes while a call is on its way.
const maxRetries = 4

type overridden struct {
	text   string
	limits *limits
	until  time.Time
}

// knownOverrides only saves round trips, and gives degraded answers the right limits.
type knownOverrides struct {
	any   atomic.Bool
	byKey *xsync.Map[name, *overridden]
	// kept is how many were left by the last sweep. The next is due at twice that.
	kept atomic.Int64
}

func (k *knownOverrides) find(q *window.Query, wall func() time.Time) *overridden {
	if !k.any.Load() {
		return nil
	}
	o, _ := k.byKey.Load(name{rule: q.Rule, key: q.Key})
	if o != nil && !wall().Before(o.until) {
		k.byKey.Delete(name{rule: q.Rule, key: q.Key})
		return nil
	}
	return o
}

func (k *knownOverrides) learn(q *window.Query, text string, now time.Time, left time.Duration) (*overridden, error) {
	key := name{rule: strings.Clone(q.Rule), key: strings.Clone(q.Key)}
	if text == "" {
		k.byKey.Delete(key)
		return nil, nil
	}
	given, err := decodeLimits(text)
	if err != nil {
		return nil, fmt.Errorf("%w: this node cannot read the key's override: %w", ringfence.ErrUnavailable, err)
	}
	if k.byKey.Size() > 2*int(k.kept.Load()) {
		k.sweep(now)
	}
	o := &overridden{text, convert(given), now.Add(left)}
	k.byKey.Store(key, o)
	k.any.Store(true)
	return o, nil
}

func (k *knownOverrides) sweep(now time.Time) {
	k.byKey.DeleteMatching(func(_ name, o *overridden) (drop, stop bool) { return !now.Before(o.until), false })
	if k.byKey.Size() > 2*ringfence.MaxOverrides { // many were ended early, through other nodes
		k.byKey.Clear()
	}
	k.kept.Store(int64(k.byKey.Size()))
}

// Again follows each answer of the store, and reports whether the call is to be put to it once more.
func (e *Engine) Again(c *Call) (again bool) { return c.Outdated && e.update(c) }

func (e *Engine) update(c *Call) bool {
	o, err := e.overrides.learn(&c.Query, c.Detail, e.wall(), c.ResetAfter.Duration())
	if c.retries++; err == nil && c.retries > maxRetries {
		err = fmt.Errorf("%w: the key's override keeps changing", ringfence.ErrUnavailable)
	}
	if c.Verdict, c.refusal = (window.Verdict{}), err; err != nil {
		return false
	}
	c.putUnder(o, e.wall)
	return true
}

// decide is the store's Decide under whatever override the key has.
func (e *Engine) decide(ctx context.Context, c *Call) error {
	for {
		if err := e.store.Decide(ctx, c); err != nil || !e.Again(c) {
			return err
		}
	}
}

func (e *Engine) decideAll(ctx context.Context, calls []*Call) {
	for len(calls) > 0 {
		e.store.DecideAll(ctx, calls)
		var again []*Call
		for _, c := range calls {
			if c.Err == nil && e.Again(c) {
				again = append(again, c)
			}
		}
		calls = again
	}
}
