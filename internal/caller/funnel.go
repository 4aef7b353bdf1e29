package caller

import (
	"sync"
	"sync/atomic"

	"github.com/ringfence-go/ringfence/window"
)

const (
	// One call in funnelSample is timed, and the route is reconsidered after funnelRound of those.
	funnelSample, funnelRound = 8, 16
	// After so many rounds through one holder, one goes without, to see how long that takes.
	funnelRounds = 32
	// At fewer calls than one in this time, there would be nothing to batch.
	funnelGap = 2 * window.Millisecond
)

// A funnel sends all of a caller's calls through one holder. That is two more hops, but
// a fifth as many streams, with five times the batches. It pays when calls spend most of
// their time in queues, which they do once the holders are short of CPU.
type funnel struct {
	on atomic.Bool

	mu                    sync.Mutex
	fastest, sum, beganAt window.Micros
	samples, roundsLeft   int
}

func (f *funnel) note(now, took window.Micros) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.fastest == 0 || took < f.fastest {
		f.fastest = max(1, took)
	}
	f.sum += took
	if f.samples++; f.samples < funnelRound {
		return
	}
	switch {
	case now-f.beganAt > funnelSample*funnelRound*funnelGap:
		f.roundsLeft = 0
	case f.roundsLeft > 0:
		f.roundsLeft--
	case f.sum/funnelRound > max(3*f.fastest, window.Millisecond):
		f.roundsLeft = funnelRounds
	}
	f.on.Store(f.roundsLeft > 0)
	f.sum, f.samples, f.beganAt = 0, 0, now
}
