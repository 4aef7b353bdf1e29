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

func nameOf(req *ringfence.Request) name { return name{req.Rule, req.Key} }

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
	called   int    // how many of them ask together
	denial   ringfence.Decision
	deniedAt time.Time
	passing  time.Time // since when waiters have been admitted, if the last was
	// failure ends the waits of all who had arrived by failedThrough.
	failure       error
	failedThrough uint64
}

type waiter struct {
	reqs    []ringfence.Request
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

// arrive numbers a waiter, and returns what ahead does.
func (r *room) arrive(w *waiter) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.arrivals++
	w.arrival = r.arrivals
	return r.ahead(w)
}

// ahead returns the first of a waiter's requests for whose key an earlier arrival waits
// in another queue than its own, or -1.
func (r *room) ahead(w *waiter) int {
	return slices.IndexFunc(w.reqs, func(req ringfence.Request) bool {
		q := r.queues[nameOf(&req)]
		return q != nil && q != w.queue && q.first().arrival < w.arrival && q.holdsBack(&req)
	})
}

// holdsBack is false for a queue that is asking to the last. It leaves out a request
// that is not under the limit which the queue waits for, and one whose cost is wrong:
// that should fail now, not at the head.
func (q *queue) holdsBack(req *ringfence.Request) bool {
	sameLimit := func(l ringfence.Limit) bool { return l.Count == q.denial.Limit }
	return q.called < q.waiters.Len() && !req.Shadow && req.Cost >= 0 && req.Cost <= q.denial.Limit &&
		(len(req.Limits) == 0 || slices.ContainsFunc(req.Limits, sameLimit))
}

// giveWay moves a waiter behind those who are ahead of it, if any are.
func (r *room) giveWay(w *waiter) (*place, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	blocker := r.ahead(w)
	if blocker < 0 {
		return nil, nil
	}
	q := r.queues[nameOf(&w.reqs[blocker])]
	if w.queue == nil && time.Since(q.deniedAt) > trustDenialFor {
		q.first().wake()
	}
	r.remove(w)
	return r.enter(w, q, blocker)
}

// denied moves a waiter to the queue of the key that denied it, so that it never
// holds up those who wait for another.
func (r *room) denied(w *waiter, ds ringfence.Decisions) (*place, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	blocker := slices.Index(ds, ds.Tightest())
	q := r.queues[nameOf(&w.reqs[blocker])]
	if q == nil {
		q = &queue{name: nameOf(&w.reqs[blocker])}
	}
	q.denial, q.deniedAt, q.passing = ds[blocker], time.Now(), time.Time{}
	if w.queue == q {
		w.uncall()
		return &place{blocker: blocker, denial: q.denial, first: q.first() == w}, nil
	}
	r.remove(w)
	return r.enter(w, q, blocker)
}

func (r *room) enter(w *waiter, q *queue, blocker int) (*place, error) {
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
	if !q.passing.IsZero() {
		ahead = 0 // they are being charged just now, and would be counted twice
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
	w.queue, w.cost, at.first, at.costAhead = q, uint64(max(w.reqs[blocker].Cost, 1)), behind == nil, int64(min(ahead, 1<<62))
	q.cost += w.cost
	r.waiting++
	r.queues[q.name] = q
	return at, nil
}

// admitted notes that a waiter in a queue has passed, and what it left.
func (r *room) admitted(w *waiter, ds ringfence.Decisions) {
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
	left := map[name]int64{}
	for i, d := range ds {
		if left[nameOf(&w.reqs[i])] = d.Remaining; d.Shadow {
			left[nameOf(&w.reqs[i])] = ringfence.Unlimited
		}
	}
	for i, e := 0, q.waiters.Front(); i < maxTogether && e != nil && left[q.name] > 0; i, e = i+1, e.Next() {
		if next := e.Value.(*waiter); next.claim(left) && !next.called {
			next.called = true
			q.called++
			next.wake()
		}
	}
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
	first := q.first() == w
	w.uncall()
	q.waiters.Remove(w.element)
	q.cost -= w.cost
	r.waiting--
	if w.queue = nil; q.waiters.Len() == 0 {
		delete(r.queues, q.name)
	} else if first {
		q.first().wake()
	}
}

// nudge tells the first waiter that quota was freed.
func (r *room) nudge(key name) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if q := r.queues[key]; q != nil {
		q.first().wake()
	}
}

func (q *queue) first() *waiter { return q.waiters.Front().Value.(*waiter) }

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
