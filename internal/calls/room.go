package calls

import (
	"container/list"
	"sync"
	"time"

	"github.com/ringfence-go/ringfence"
)

const maxWaitersInAll = 10 * ringfence.MaxWaiters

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
}

type waiter struct {
	arrival uint64
	turn    chan struct{} // has a value when the waiter should ask
	queue   *queue
	element *list.Element
	cost    uint64
}

// A place is where a waiter stands in a queue.
type place struct {
	blocker   int // which of its requests the queue is for
	denial    ringfence.Decision
	costAhead int64
}

// arrive puts a waiter behind those who already wait for one of its keys, if any.
func (r *room) arrive(w *waiter, reqs []ringfence.Request) (*place, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.arrivals++
	w.arrival = r.arrivals
	for i, req := range reqs {
		// A cost that is wrong should fail now, not at the head of the queue.
		if q := r.queues[name{req.Rule, req.Key}]; q != nil && req.Cost >= 0 && req.Cost <= q.denial.Limit {
			return r.enter(w, q, i, req.Cost)
		}
	}
	return nil, nil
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
	q.denial, q.deniedAt = denial, time.Now()
	if w.queue == q {
		return &place{blocker: blocker, denial: denial}, nil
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
	w.queue, w.cost, at.costAhead = q, uint64(max(cost, 1)), int64(min(ahead, 1<<62))
	q.cost += w.cost
	r.waiting++
	r.queues[q.name] = q
	return at, nil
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

func (q *queue) wakeFirst() {
	select {
	case q.waiters.Front().Value.(*waiter).turn <- struct{}{}:
	default:
	}
}
