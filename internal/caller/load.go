package caller

import (
	"sync"
	"sync/atomic"

	"github.com/ringfence-go/ringfence/window"
)

const (
	// The bound on open calls is reconsidered after each round.
	loadRound = 25 * window.Millisecond
	leastOpen = 32
	// So many calls that give up, with hardly an answer between them, may be what keeps the node from hearing any.
	mostGivenUp = 512
	// One answer in time shows that it does hear, though most calls may be for a busy key whose owner is silent.
	answerOutweighs = 64
	// calmAfter is how long a bound stays once nothing is shed or late.
	calmAfter = window.Second
)

// Load is shared by a node's partitions. It follows the calls that have deadlines. When
// their answers come too late, it bounds how many are open, so that those are in time and
// the rest are shed before they are charged. A silent owner gives no late answers, so it
// causes no shedding while others answer.
type Load struct {
	open, inTime, late, givenUp atomic.Int64
	// bound is zero while there is none. It is for calls of no more than the given patience.
	bound, patience atomic.Int64
	shed            atomic.Bool
	roundEnds       atomic.Int64

	funnel funnel
	// awaited counts the open calls that somebody waits for, with a deadline or without.
	awaited atomic.Int32

	mu       sync.Mutex
	strainAt window.Micros
	// unanswered counts the calls given up that no answer has outweighed. It spans rounds, since on a slow machine each has few calls.
	unanswered int64
}

// Sheds reports whether a call that can wait so long should not be sent.
func (l *Load) Sheds(now, patience window.Micros) bool {
	if int64(now) >= l.roundEnds.Load() && l.mu.TryLock() {
		l.endRound(now)
		l.mu.Unlock()
	}
	if bound := l.bound.Load(); bound == 0 || l.open.Load() < bound || int64(patience) > l.patience.Load() {
		return false
	}
	if !l.shed.Load() {
		l.shed.Store(true)
	}
	return true
}

// Strained reports whether calls have lately been shed or late.
func (l *Load) Strained(now window.Micros) bool {
	return l.bound.Load() > 0 && int64(now-calmAfter) < l.roundEnds.Load()
}

func (l *Load) endRound(now window.Micros) {
	l.roundEnds.Store(int64(now + loadRound))
	inTime, late, shed, bound := l.inTime.Swap(0), l.late.Swap(0), l.shed.Swap(false), l.bound.Load()
	if l.unanswered = max(0, l.unanswered+l.givenUp.Swap(0)-answerOutweighs*inTime); bound > 0 {
		l.unanswered = 0
	}
	switch {
	case bound == 0 && (late > max(leastOpen, inTime/2) || l.unanswered > mostGivenUp):
		bound = max(leastOpen, min(l.open.Load()/2, inTime+4*leastOpen))
	case bound > 0 && late > inTime/8:
		bound = max(leastOpen, bound*3/4)
	case shed && inTime > 0:
		bound += bound / 8
	case !shed && now-l.strainAt > calmAfter:
		bound = 0
		l.patience.Store(0)
		fallthrough
	default:
		l.bound.Store(bound)
		return
	}
	l.strainAt = now
	l.bound.Store(bound)
}

func (l *Load) ended(call *Call, answered bool) {
	switch l.open.Add(-1); {
	case !answered:
	case !call.orphan:
		l.inTime.Add(1)
	default:
		l.late.Add(1)
	}
}

func (l *Load) gaveUp(call *Call) {
	l.givenUp.Add(1)
	l.patience.Store(max(l.patience.Load(), int64(2*call.Patience)))
}
