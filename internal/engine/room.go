package engine

import (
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

// A room holds a queue for each key that has waiters.
type room struct {
	closed   <-chan struct{}
	mu       sync.Mutex
	queues   map[name]*queue
	arrivals uint64
	entries  uint64
	waiting  int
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

// giveWay moves a waiter behind those who are ahead of it, if any are.
func (r *room) giveWay(w *waiter) (*place, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if blocker := r.ahead(w); blocker >= 0 {
		q := r.queues[nameOf(&w.reqs[blocker])]
		if w.queue == nil && time.Since(q.deniedAt) > trustDenialFor {
			q.first().wake()
		}
		r.remove(w)
		return r.enter(w, q, blocker)
	}
	if q := w.queue; q != nil && q.first() != w && !w.called {
		// An earlier arrival has come over from another queue, and has the turn.
		r.withdrawStandIn(w)
		q.first().wake()
		return w.place(), nil
	}
	return nil, nil
}

// denied moves a waiter to the queue of the key that denied it, so that it never
// holds up those who wait for another.
func (r *room) denied(w *waiter, ds ringfence.Decisions) (*place, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	blocker := blockerOf(ds)
	q := r.queues[nameOf(&w.reqs[blocker])]
	if q == nil {
		q = &queue{name: nameOf(&w.reqs[blocker])}
	}
	q.denial, q.deniedAt, q.passing = ds[blocker], time.Now(), time.Time{}
	if w.queue == q {
		w.uncall()
		if w.blocker = blocker; time.Since(w.heldAt) > q.denial.Window {
			r.withdrawStandIn(w)
		}
		return w.place(), nil
	}
	if w.queue != nil {
		w.bounces++
	}
	if w.bounces > 1 && slower(w.queue.denial, q.denial) && (q.waiters.Len() == 0 || q.first().arrival > w.arrival) {
		r.leaveStandIn(w)
	} else {
		r.remove(w)
	}
	return r.enter(w, q, blocker)
}

// blockerOf prefers a denial with a known end to that of a slot, which may be
// released at any moment.
func blockerOf(ds ringfence.Decisions) int {
	timed := slices.DeleteFunc(slices.Clone(ds), func(d ringfence.Decision) bool { return d.Allowed || d.InFlight })
	if len(timed) == 0 {
		timed = ds
	}
	return slices.Index(ds, timed.Tightest())
}

func (r *room) enter(w *waiter, q *queue, blocker int) (*place, error) {
	denial, runOut := q.denialNow()
	at := &place{blocker: blocker, denial: denial}
	if q.waiters.Len() >= ringfence.MaxWaiters || r.waiting >= maxWaitersInAll {
		return at, ringfence.ErrQueueFull
	}
	ahead, behind := q.cost, q.waiters.Back()
	for ; behind != nil && behind.Value.(*waiter).arrival > w.arrival; behind = behind.Prev() {
		ahead -= behind.Value.(*waiter).cost
	}
	// Those who are being charged just now would be counted twice.
	if !q.passing.IsZero() {
		ahead = 0
	} else if runOut && behind != nil {
		ahead -= q.first().cost
	}
	if behind == nil {
		w.element = q.waiters.PushFront(w)
	} else {
		w.element = q.waiters.InsertAfter(w, behind)
	}
	select {
	case <-w.turn: // from the queue that it has left
	default:
	}
	r.entries++
	w.queue, w.entry, w.blocker, w.cost = q, r.entries, blocker, uint64(max(w.reqs[blocker].Cost, 1))
	at.first, at.costAhead = behind == nil, int64(min(ahead, 1<<62))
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

// fail ends every wait in a waiter's queue, or each would wait out a timeout of its own.
func (r *room) fail(w *waiter, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	w.queue.failure, w.queue.failedThrough = err, r.entries
}

func (r *room) failure(w *waiter) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if w.entry <= w.queue.failedThrough {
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
	r.withdrawStandIn(w)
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
