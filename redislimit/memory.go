package redislimit

import (
	"math/rand/v2"
	"sync"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/degraded"
	"github.com/ringfence-go/ringfence/internal/engine"
	"github.com/ringfence-go/ringfence/window"
)

const (
	// maxTableBytes is where each table stops taking new keys.
	maxTableBytes = 256 << 20
	sweepEvery    = 50 * time.Millisecond
	sweepBudget   = 4096
)

// memory holds what never goes to Redis: rules of local scope, and what was
// admitted while Redis was down.
type memory struct {
	mu           sync.Mutex
	local, share *window.Table
}

func (m *memory) init() {
	m.local, m.share = window.NewTable(rand.Uint64()), window.NewTable(rand.Uint64())
}

func refusesNew(table *window.Table, q *window.Query) bool {
	return table.Bytes() > maxTableBytes && !q.Op.Frees() && !table.Has(q.Rule, q.Key)
}

func (m *memory) decideLocal(now window.Micros, rule *engine.Rule, q window.Query) engine.Answer {
	m.mu.Lock()
	defer m.mu.Unlock()
	if refusesNew(m.local, &q) {
		return engine.Answer{Verdict: degraded.Blind(rule.Policy), Degraded: true}
	}
	return engine.Answer{Verdict: m.local.Apply(now, &q, nil)}
}

func (m *memory) degrade(now window.Micros, rule *engine.Rule, q window.Query, instances int64) engine.Answer {
	m.mu.Lock()
	defer m.mu.Unlock()
	answer := engine.Answer{Verdict: degraded.Blind(rule.Policy), Degraded: true, Unreached: true}
	if rule.Policy == ringfence.Share && !refusesNew(m.share, &q) {
		q.Limits = degraded.Share(q.Limits, instances, q.Cost)
		answer.Verdict = m.share.Apply(now, &q, nil)
	}
	return answer
}

// amend settles a receipt that was given while Redis was down.
func (m *memory) amend(now window.Micros, q window.Query) (answer engine.Answer, done bool) {
	if q.Receipt == "" && q.Op != window.Reset {
		return answer, false
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if done = m.share.Holds(now, &q); done || q.Op == window.Reset {
		answer = engine.Answer{Verdict: m.share.Apply(now, &q, nil), Degraded: true}
	}
	return answer, done
}

func (m *memory) sweep(now window.Micros) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.local.Sweep(now, sweepBudget)
	m.share.Sweep(now, sweepBudget)
}
