package engine

import (
	"container/list"
	"time"

	"github.com/ringfence-go/ringfence"
)

// A name tells queues apart. Requests that bring different limits for one key have
// room at different times, so neither waits behind the other.
type name struct {
	rule, key string
	limits    uint64 // a fingerprint: two that collide only share a queue
}

func nameOf(req *ringfence.Request) name {
	n := name{rule: req.Rule, key: req.Key}
	for _, l := range req.Limits {
		n.limits += uint64(l.Count)*0x9e3779b97f4a7c15 ^ uint64(l.Window)
	}
	return n
}

// A queue holds its waiters in order of arrival.
type queue struct {
	name     name
	waiters  list.List
	cost     uint64 // of them all
	called   int    // how many of them ask together
	denial   ringfence.Decision
	deniedAt time.Time
	passing  time.Time // since when waiters have been admitted, if the last was
	// failure ends the waits of all who had entered by failedThrough.
	failure       error
	failedThrough uint64
}

func (q *queue) first() *waiter { return q.waiters.Front().Value.(*waiter) }

// holdsBack is false for a queue that is asking to the last. It leaves out a request
// in shadow, and one whose cost is wrong: that should fail now, not at the head.
func (q *queue) holdsBack(req *ringfence.Request) bool {
	return q.called < q.waiters.Len() && !req.Shadow && req.Cost >= 0 && req.Cost <= q.denial.Limit
}

// denialNow is the last denial, with what is left of its wait.
func (q *queue) denialNow() (d ringfence.Decision, runOut bool) {
	d = q.denial
	d.RetryAfter -= time.Since(q.deniedAt).Truncate(time.Millisecond)
	if runOut = d.RetryAfter <= 0 || !q.passing.IsZero(); runOut {
		d.RetryAfter = time.Microsecond
	}
	return d, runOut
}

type waiter struct {
	reqs    []ringfence.Request
	arrival uint64
	turn    chan struct{} // has a value when the waiter should ask
	called  bool          // to ask together with others
	queue   *queue
	entry   uint64
	blocker int // which of its requests the queue is for
	element *list.Element
	cost    uint64

	bounces int     // how often its turn came, and another key denied it
	standIn *waiter // keeps its place in the queue that it has left
	heldAt  time.Time
}

// A place is where a waiter stands in a queue.
type place struct {
	blocker   int
	denial    ringfence.Decision
	first     bool
	costAhead int64 // or less
}

func (w *waiter) place() *place {
	denial, _ := w.queue.denialNow()
	return &place{blocker: w.blocker, denial: denial, first: w.queue.first() == w}
}

// claim takes a waiter's costs off what is left, and reports whether all fit. A key
// of which nothing is known has room for one waiter.
func (w *waiter) claim(left map[name]int64) (fits bool) {
	fits = true
	for i := range w.reqs {
		key, cost := nameOf(&w.reqs[i]), max(w.reqs[i].Cost, 1)
		room, known := left[key]
		left[key], fits = max(0, room-cost), fits && (!known || cost <= room)
	}
	return fits
}

func (w *waiter) uncall() {
	if w.called {
		w.called = false
		w.queue.called--
	}
}

func (w *waiter) wake() {
	select {
	case w.turn <- struct{}{}:
	default:
	}
}
