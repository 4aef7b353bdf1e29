package engine

import (
	"math/rand/v2"
	"sync"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/internal/line"
	"github.com/ringfence-go/ringfence/internal/request"
)

const (
	maxWaitersInAll = 10 * ringfence.MaxWaiters
	// maxTogether is how many may ask at once, where the store keeps no order.
	maxTogether = 256
	// soon is too near for waking a waiter to be of use.
	soon = 100 * time.Millisecond
)

// A room holds one Limiter's waiters, in a queue for each key. A key's owner orders the waiters
// of all rooms. Where it does not, as in Redis or while answers are degraded, the queue does.
type room struct {
	behalf.Room
	mu      sync.Mutex
	waiters map[uint64]*waiter
	queues  map[name]*queue
	serial  uint64
	queued  int
}

// A name tells queues apart. Requests that bring different limits for one key have
// room at different times, so neither waits behind the other.
type name struct {
	rule, key, limits string
}

func nameOf(req *ringfence.Request) name {
	n := name{rule: req.Rule, key: req.Key}
	for _, l := range req.Limits {
		n.limits += l.String() + ";"
	}
	return n
}

type queue struct {
	line.Line[*waiter]
	// Members who are asking may have been charged already, and would count twice in an estimate.
	asking   int
	answered time.Time
	failedAt time.Time
}

type waiter struct {
	serial uint64
	reqs   []ringfence.Request
	names  []name
	signal chan struct{}

	// The room's lock guards these.
	queues  []*queue // by request, where it is a member
	asking  bool
	ordered bool      // by an owner
	called  bool      // there is room for it, so it need not mind those ahead
	due     time.Time // when it will ask by itself, if ever
}

func (w *waiter) position() line.Position { return line.Position{Serial: w.serial} }

func (w *waiter) wake() {
	select {
	case w.signal <- struct{}{}:
	default:
	}
}

func newRoom(closed <-chan struct{}) *room {
	r := &room{waiters: map[uint64]*waiter{}, queues: map[name]*queue{}}
	r.Room = behalf.Room{ID: rand.Uint64() | 1, Wake: r.wake, Gone: closed}
	return r
}

func (r *room) wake(serial uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if w := r.waiters[serial]; w != nil {
		w.wake()
	} else if serial == behalf.Everyone {
		for _, q := range r.queues {
			q.wakeAll()
		}
		for _, w := range r.waiters {
			if w.asking {
				w.wake()
			}
		}
	}
}

func (q *queue) wakeAll() {
	for w := range q.All {
		w.wake()
	}
}

// nudge follows a call that freed quota.
func (r *room) nudge(req *ringfence.Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.queues) == 0 {
		return
	}
	if q := r.queues[nameOf(req)]; q != nil && !q.First().ordered {
		q.First().wake()
	}
}

func (r *room) arrive(reqs []ringfence.Request) *waiter {
	w := &waiter{reqs: reqs, signal: make(chan struct{}, 1), names: make([]name, len(reqs)), queues: make([]*queue, len(reqs))}
	for i := range reqs {
		w.names[i] = nameOf(&reqs[i])
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.serial++
	w.serial, r.waiters[r.serial] = r.serial, w
	return w
}

// beginTry asks for a place at each key that the waiter queues for. One key alone gets it at once.
func (r *room) beginTry(w *waiter, age, patience time.Duration) *behalf.Try {
	try := &behalf.Try{Room: &r.Room, Serial: w.serial, Age: age, Claims: make([]behalf.Claim, len(w.reqs))}
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, member := range w.queues {
		if member != nil || len(w.reqs) == 1 {
			try.Claims[i].Patience = patience
		}
		if q := r.queues[w.names[i]]; q != nil && (member == nil || !w.called) {
			try.Claims[i].Ahead = q.CostBefore(w.position())
		}
		if member != nil {
			member.asking++
		}
	}
	select {
	case <-w.signal:
	default:
	}
	w.asking, w.due = true, time.Time{}
	return try
}

// endTry reports whether the waits in a denial can be trusted not to be too long.
func (r *room) endTry(w *waiter, try *behalf.Try, began time.Time) (trusted bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	w.asking, w.called, w.ordered, trusted = false, false, try.Ordered, true
	for i, member := range w.queues {
		q := r.queues[w.names[i]]
		if try.Claims[i].Ahead > 0 && (q == nil || q.asking > 0 || !q.answered.Before(began)) {
			trusted = false
		}
		if member != nil {
			member.asking, member.answered = member.asking-1, time.Now()
		}
	}
	return trusted || try.Ordered
}

// join makes the waiter a member of one queue, and leaves those that it is not to keep.
func (r *room) join(w *waiter, index int, keep func(int) bool) (moved bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, q := range w.queues {
		if q != nil && i != index && !keep(i) {
			r.remove(w, i)
			moved = true
		}
	}
	if w.queues[index] != nil {
		return moved, nil
	}
	q := r.queues[w.names[index]]
	if q == nil {
		q = &queue{}
	}
	if q.Len() >= ringfence.MaxWaiters || r.queued >= maxWaitersInAll {
		return moved, ringfence.ErrQueueFull
	}
	q.Add(w.position(), request.CostOf(&w.reqs[index]), w)
	w.queues[index], r.queues[w.names[index]], r.queued = q, q, r.queued+1
	return true, nil
}

// schedule says when a waiter is to ask again unless it is woken. That depends on whether it
// is the first of its queue, and may be never.
func (r *room) schedule(w *waiter, index int, due func(first bool) time.Time) time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	w.due = due(w.queues[index].First() == w)
	return w.due
}

func (r *room) remove(w *waiter, index int) {
	q := w.queues[index]
	wasFirst := q.First() == w
	q.Remove(w.position())
	if w.queues[index], r.queued = nil, r.queued-1; q.Len() == 0 {
		delete(r.queues, w.names[index])
	} else if next := q.First(); wasFirst && (!next.ordered || time.Until(next.due) > soon) {
		next.wake()
	}
}

// leave takes the decisions of a waiter that has passed. Those for whom it left room ask together.
func (r *room) leave(w *waiter, passed ringfence.Decisions) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.waiters, w.serial)
	for i, member := range w.queues {
		if member != nil {
			r.remove(w, i)
		}
		q := r.queues[w.names[i]]
		if q == nil || passed == nil || q.First().ordered {
			continue
		}
		left, called := passed[i].Remaining, 0
		for next, cost := range q.All {
			if left, called = left-cost, called+1; left < 0 || called > maxTogether {
				break
			} else if !next.called && !next.asking {
				next.called = true
				next.wake()
			}
		}
	}
}

// fail has a waiter's queues find out together that nobody answers. Otherwise each member would
// wait out a timeout in turn.
func (r *room) fail(w *waiter) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, q := range w.queues {
		if q != nil && time.Since(q.failedAt) > time.Second {
			q.failedAt = time.Now()
			q.wakeAll()
		}
	}
}
