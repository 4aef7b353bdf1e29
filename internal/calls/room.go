package calls

import (
	"container/list"
	"slices"
	"sync"
	"time"

	"github.com/ringfence-go/ringfence"
)

const (
	maxWaitersInAll = 10 * ringfence.MaxWaiters
	// A queue passes one waiter per round trip, which may be slower than they arrive.
	// After this long without a denial, those for whom there is room ask together.
	singleFileFor = 50 * time.Millisecond
	maxTogether   = 256
	// An arrival has the first waiter ask again if its denial is this old: quota may
	// have been freed on another node, or the rule changed.
	trustDenialFor = 100 * time.Millisecond
)

type name struct{ rule, key string }

// A room holds a queue for each key that has waiters.
type room struct {
	closed   <-chan struct{}
	mu       sync.Mutex
	queues   map[name]*queue
	arrivals uint64
	waiting  int
}

type queue struct {
	name     name
	waiters  list.List
	cost     uint64 // of them all
	denial   ringfence.Decision
	deniedAt time.Time
	passing  time.Time // since when waiters have been admitted, if the last was
	// failure ends the waits of all who had arrived by failedThrough.
	failure       error
	failedThrough uint64
}

type waiter struct {
	arrival uint64
	turn    chan struct{} // has a value when the waiter should ask
	called  bool          // to ask together with others
	queue   *queue
	element *list.Element
	cost    uint64
}

// A place is where a waiter stands in a queue.
type place struct {
	blocker   int // which of its requests the queue is for
	denial    ringfence.Decision
	first     bool
	costAhead int64 // or less
}

// arrive numbers a waiter, and returns the first request for whose key others wait, or -1.
func (r *room) arrive(w *waiter, reqs []ringfence.Request) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.arrivals++
	w.arrival = r.arrivals
	return slices.IndexFunc(reqs, func(req ringfence.Request) bool {
		q := r.waitingOn(&req)
		return q != nil && q.holdsBack(&req)
	})
}

// waitingOn is nil also for a queue that is asking to the last: it has drained.
func (r *room) waitingOn(req *ringfence.Request) *queue {
	if q := r.queues[name{req.Rule, req.Key}]; q != nil && !q.waiters.Back().Value.(*waiter).called {
		return q
	}
	return nil
}

// holdsBack leaves out a request that is not under the limit which the queue waits
// for, and one whose cost is wrong: that should fail now, not at the head.
func (q *queue) holdsBack(req *ringfence.Request) bool {
	sameLimit := func(l ringfence.Limit) bool { return l.Count == q.denial.Limit }
	return !req.Shadow && req.Cost >= 0 && req.Cost <= q.denial.Limit && (len(req.Limits) == 0 || slices.ContainsFunc(req.Limits, sameLimit))
}

// join puts a waiter behind those who wait for a request's key, if any still do.
func (r *room) join(w *waiter, reqs []ringfence.Request, blocker int) (*place, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	q := r.waitingOn(&reqs[blocker])
	if q == nil {
		return nil, nil
	}
	if time.Since(q.deniedAt) > trustDenialFor {
		q.wakeFirst()
	}
	return r.enter(w, q, blocker, reqs[blocker].Cost)
}

// denied moves a waiter to the queue of the key that denied it, so that it never
// holds up those who wait for another.
func (r *room) denied(w *waiter, reqs []ringfence.Request, blocker int, denial ringfence.Decision) (*place, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	key := name{reqs[blocker].Rule, reqs[blocker].Key}
	q := r.queues[key]
	if q == nil {
		q = &queue{name: key}
	}
	q.denial, q.deniedAt, q.passing, w.called = denial, time.Now(), time.Time{}, false
	if w.queue == q {
		return &place{blocker: blocker, denial: denial, first: q.waiters.Front() == w.element}, nil
	}
	r.remove(w)
	return r.enter(w, q, blocker, reqs[blocker].Cost)
}

func (r *room) enter(w *waiter, q *queue, blocker int, cost int64) (*place, error) {
	at := &place{blocker: blocker, denial: q.denial}
	at.denial.RetryAfter = max(time.Microsecond, q.denial.RetryAfter-time.Since(q.deniedAt).Truncate(time.Millisecond))
	if q.waiters.Len() >= ringfence.MaxWaiters || r.waiting >= maxWaitersInAll {
		return at, ringfence.ErrQueueFull
	}
	// Earlier arrivals go ahead of later ones, but not of the first, who may be asking.
	ahead, behind := q.cost, q.waiters.Back()
	for ; behind != q.waiters.Front() && behind.Value.(*waiter).arrival > w.arrival; behind = behind.Prev() {
		ahead -= behind.Value.(*waiter).cost
	}
	if behind == nil {
		w.element = q.waiters.PushBack(w)
	} else {
		w.element = q.waiters.InsertAfter(w, behind)
	}
	select {
	case <-w.turn: // from the queue that it has left
	default:
	}
	w.queue, w.cost, at.first, at.costAhead = q, uint64(max(cost, 1)), behind == nil, int64(min(ahead, 1<<62))
	q.cost += w.cost
	r.waiting++
	r.queues[q.name] = q
	return at, nil
}

// admitted notes that a waiter in a queue has passed, and what it left on that key.
func (r *room) admitted(w *waiter, d ringfence.Decision) {
	r.mu.Lock()
	defer r.mu.Unlock()
	q := w.queue
	r.remove(w)
	if q.passing.IsZero() {
		q.passing = time.Now()
	}
	if time.Since(q.passing) < singleFileFor {
		return
	}
	for i, e, left := 0, q.waiters.Front(), d.Remaining; i < maxTogether && e != nil; i, e = i+1, e.Next() {
		next := e.Value.(*waiter)
		if left -= int64(next.cost); left < 0 && !d.Shadow {
			return
		} else if !next.called {
			next.called = true
			next.wake()
		}
	}
}

// fail ends every wait in a waiter's queue, or each would wait out a timeout of its own.
func (r *room) fail(w *waiter, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	w.queue.failure, w.queue.failedThrough = err, r.arrivals
}

func (r *room) failure(w *waiter) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if w.arrival <= w.queue.failedThrough {
		return w.queue.failure
	}
	return nil
}

func (r *room) leave(w *waiter) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.remove(w)
}

func (r *room) remove(w *waiter) {
	q := w.queue
	if q == nil {
		return
	}
	first := q.waiters.Front() == w.element
	q.waiters.Remove(w.element)
	q.cost -= w.cost
	r.waiting--
	if w.queue = nil; q.waiters.Len() == 0 {
		delete(r.queues, q.name)
	} else if first {
		q.wakeFirst()
	}
}

// nudge tells the first waiter that quota was freed.
func (r *room) nudge(key name) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if q := r.queues[key]; q != nil {
		q.wakeFirst()
	}
}

func (q *queue) wakeFirst() { q.waiters.Front().Value.(*waiter).wake() }

func (w *waiter) wake() {
	select {
	case w.turn <- struct{}{}:
	default:
	}
}
