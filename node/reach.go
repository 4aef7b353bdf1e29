package node

import (
	"sync/atomic"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/engine"
	"github.com/ringfence-go/ringfence/internal/protocol"
	"github.com/ringfence-go/ringfence/window"
)

// lossShownFor keeps a loss in the status for a while after the last answer that it marked.
const lossShownFor = 60 * window.Second

// reach is how far back this node's calls count, and so for how long a loss matters.
type reach struct {
	global, local atomic.Int64 // of the declared rules
	markedAt      atomic.Int64
}

func (r *reach) declare(rules []ringfence.Rule) {
	var longest [ringfence.Local + 1]window.Micros
	if len(rules) == 0 {
		longest[ringfence.Global] = window.Span(ringfence.MaxWindow)
	}
	for _, rule := range rules {
		longest[rule.Scope] = max(longest[rule.Scope], engine.LongestReach(rule))
	}
	r.global.Store(int64(longest[ringfence.Global]))
	r.local.Store(int64(longest[ringfence.Local]))
}

// status is the protocol's, without the losses that no window reaches any more.
func (n *Node) status() protocol.Status {
	s, now, r := n.core.Status(), n.clock.now().Windows, &n.reach
	if now > max(s.LostUntil+max(window.Micros(r.global.Load()), lossShownFor), window.Micros(r.markedAt.Load())+lossShownFor) {
		s.Lost, s.Awaited = 0, nil
	}
	if local := window.Micros(r.local.Load()); local == 0 || now > s.LocalLostUntil+local {
		s.LocalLostUntil = 0
	}
	return s
}
