package redislimit

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ringfence-go/ringfence/internal/degraded"
	"github.com/ringfence-go/ringfence/internal/engine"
	"github.com/ringfence-go/ringfence/window"
)

const (
	// maxBytes is where memory stops taking new keys.
	maxBytes    = 512 << 20
	sweepEvery  = 50 * time.Millisecond
	sweepBudget = 4096
)

// memory holds what never goes to Redis: rules of local scope, and what was
// admitted while Redis was down.
type memory struct {
	mu    sync.Mutex
	local *window.Table
	share degraded.Share
	bytes atomic.Int64
}

func (m *memory) init() {
	table := func() *window.Table { return window.NewTable(rand.Uint32()).Account(&m.bytes) }
	m.local, m.share = table(), degraded.Share{Admitted: table(), Unsent: table(), Known: table()}
}

func (m *memory) full() bool { return m.bytes.Load() > maxBytes }

func (m *memory) decideLocal(now window.Micros, c *engine.Call) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if c.Degraded = m.full() && degraded.IsNew(m.local, &c.Query); c.Degraded {
		c.Verdict = degraded.Blind(c.Rule.Policy)
	} else {
		c.Verdict = m.local.Apply(now, &c.Query, nil)
	}
}

func (m *memory) degrade(now window.Micros, c *engine.Call, instances int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	c.Verdict, c.Degraded, c.Unreached = m.share.Decide(now, c.Query, c.Rule.Policy, instances, m.full()), true, true
}

// amend answers for a receipt that was given while Redis was down, and reports whether it has.
func (m *memory) amend(now window.Micros, c *engine.Call) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	c.Verdict, _, c.Degraded = m.share.Amend(now, &c.Query)
	return c.Degraded
}

func (m *memory) sweep(now window.Micros) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, t := range []*window.Table{m.local, m.share.Admitted, m.share.Unsent} {
		t.Sweep(now, sweepBudget)
	}
}
