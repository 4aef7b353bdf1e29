package redislimit

import (
	"math/rand/v2"
	"sync"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/budget"
	"github.com/ringfence-go/ringfence/internal/degraded"
	"github.com/ringfence-go/ringfence/internal/engine"
	"github.com/ringfence-go/ringfence/ring"
	"github.com/ringfence-go/ringfence/window"
)

const (
	maxBytes    = 768 << 20
	sweepEvery  = 50 * time.Millisecond
	sweepBudget = 4096
)

// memory holds what Redis does not: rules of local scope, and what was admitted while it was down.
type memory struct {
	mu    sync.Mutex
	local [ring.Partitions]*window.Table // so that each is quick to search, as at a node
	share degraded.Share
	// sentThrough is how far the taking of unsent admissions has come.
	sentThrough window.Position
}

func (m *memory) init() {
	b := budget.New(maxBytes)
	table := func() *window.Table { return window.NewTable(rand.Uint32()).ReportTo(b) }
	for i := range m.local {
		m.local[i] = table()
	}
	m.share = degraded.Share{Admitted: table(), Unsent: table(), Known: table(), Budget: b}
}

func (m *memory) decideLocal(now window.Micros, c *engine.Call) {
	m.mu.Lock()
	defer m.mu.Unlock()
	c.Verdict = window.Verdict{}
	c.Cause = degraded.Decide(&c.Verdict, m.local[degraded.NameOf(&c.Query)%ring.Partitions], m.share.Budget, now, &c.Query, c.Fallback, nil)
}

func (m *memory) degrade(now window.Micros, c *engine.Call, instances int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	c.Verdict, c.Cause, c.Unreached = m.share.Decide(now, c.Query, c.Fallback, instances), ringfence.CauseRedis, true
}

// learn takes Redis's answer to a call that was made at the given time.
func (m *memory) learn(madeAt window.Micros, c *engine.Call) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !c.Outdated && c.Query.Op != window.Usage {
		m.share.Learn(madeAt, &c.Query, &c.Verdict, 1)
	}
}

func (m *memory) list(now window.Micros, rule, prefix string) (found []window.Exception, more bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, table := range m.local {
		v := table.Apply(now, new(window.ListQuery(0, rule, prefix)), nil)
		found, more = append(found, window.ReadExceptions(v.Detail)...), more || v.Crowded
	}
	return found, more
}

// amend answers for a receipt that was given while Redis was down, and reports whether it has.
func (m *memory) amend(now window.Micros, c *engine.Call) (done bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if c.Verdict, _, done = m.share.Amend(now, &c.Query); done {
		c.Cause = ringfence.CauseRedis
	}
	return done
}

// takeUnsent returns some of what was admitted while Redis was down, and whether there may be more.
func (m *memory) takeUnsent(now window.Micros) (charges []window.Charges, more bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	charges, m.sentThrough = m.share.Unsent.TakeCharges(now, m.sentThrough, backfillBatch)
	return charges, m.sentThrough != 0
}

func (m *memory) sweep(now window.Micros) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, rule := range m.share.Budget.ShadowsInTheWay() {
		for _, table := range m.local {
			table.DropRule(rule)
		}
		m.share.DropRule(rule)
	}
	for _, table := range m.local {
		table.Sweep(now, sweepBudget/ring.Partitions)
	}
	m.share.Sweep(now, sweepBudget)
}
