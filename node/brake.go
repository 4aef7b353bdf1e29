package node

import (
	"container/heap"
	"math"
	"runtime"
	"sync"
	"time"

	"github.com/ringfence-go/ringfence/window"
)

const (
	// releaseAtOnce is about a millisecond of work for the callers.
	releaseAtOnce = 256
	// No call is held for longer, or kept waiting for longer after that.
	maxHold = 50 * window.Millisecond
)

// A brake holds shed calls for as long as they could have waited, or callers that loop would
// only come back sooner. It lets them go a few at a time, and rests as long as those took:
// Go runs goroutines in turn, so thousands at once would keep the sockets from being read.
type brake struct {
	mu    sync.Mutex
	held  heldCalls
	added chan struct{}
	// released means that the node is closed, and holds nothing any more.
	released bool
}

type heldCall struct {
	until   window.Micros
	release chan<- struct{}
}

// heldCalls is a heap, with the first to be due on top.
type heldCalls []heldCall

func (h heldCalls) Len() int           { return len(h) }
func (h heldCalls) Less(i, j int) bool { return h[i].until < h[j].until }
func (h heldCalls) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }

// The brake adds and removes the last item itself, which spares each call an allocation.
func (heldCalls) Push(any) {}
func (heldCalls) Pop() any { return nil }

// hold sends on release, which must have room, once the time has come.
func (b *brake) hold(until window.Micros, release chan<- struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.released {
		release <- struct{}{}
		return
	}
	b.held = append(b.held, heldCall{until, release})
	if heap.Fix(&b.held, len(b.held)-1); len(b.held) == 1 {
		select {
		case b.added <- struct{}{}:
		default:
		}
	}
}

// releaseDue reports whether it still holds any.
func (b *brake) releaseDue(now window.Micros) (holds bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for i := 0; len(b.held) > 0 && (i < releaseAtOnce && b.held[0].until <= now || b.held[0].until+maxHold <= now); i++ {
		b.held[0].release <- struct{}{}
		heap.Pop(&b.held)
		b.held = b.held[:len(b.held)-1]
	}
	return len(b.held) > 0
}

func (n *Node) runBrake() {
	for {
		select {
		case <-n.brake.added:
		case <-n.closed:
			n.brake.mu.Lock()
			n.brake.released = true
			n.brake.mu.Unlock()
			n.brake.releaseDue(math.MaxInt64)
			return
		}
		for began := time.Now(); n.brake.releaseDue(n.clock.now().Timers); began = time.Now() {
			runtime.Gosched()
			time.Sleep(max(2*time.Since(began), 100*time.Microsecond))
		}
	}
}
