package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/window"
)

// Nothing says when a slot is released on another node, answers are exact again, or
// a key is reset there. For those, the first waiter of a queue asks on a timer.
const (
	askForSlotEvery    = 100 * time.Millisecond
	askIfDegradedEvery = time.Second
	askAtLeastEvery    = 5 * time.Second
)

// A try that is broken off can stay charged, so it gets this long to end by itself.
const cancelledTryGrace = 500 * time.Millisecond

func (l *limiter) Wait(ctx context.Context, req ringfence.Request) (ringfence.Decision, error) {
	ds, err := l.wait(ctx, []ringfence.Request{req}, func(ctx context.Context) (ringfence.Decisions, error) {
		d, err := l.backend.Do(ctx, window.Take, req)
		return ringfence.Decisions{d}, err
	})
	return ds.Tightest(), err
}

func (l *limiter) WaitAll(ctx context.Context, reqs ...ringfence.Request) (ringfence.Decisions, error) {
	if err := request.CheckBatch(len(reqs)); err != nil {
		return nil, err
	}
	return l.wait(ctx, reqs, func(ctx context.Context) (ringfence.Decisions, error) { return l.backend.All(ctx, reqs) })
}

// tries makes the contexts on which a waiter asks. They outlast its own by a grace.
type tries struct{ hurried, unhurried context.Context }

func newTries(ctx context.Context) (t tries, end func()) {
	unhurried, breakOff := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(cancelledTryGrace, breakOff) })
	hurried, cancel := unhurried, breakOff
	if deadline, ok := ctx.Deadline(); ok {
		hurried, cancel = context.WithDeadline(unhurried, deadline)
	}
	return tries{hurried, unhurried}, func() { stop(); cancel(); breakOff() }
}

// next picks the context of a try. With its deadline near, a waiter that has been denied
// would get a degraded answer and might pass over the limit, so that try has no deadline.
func (t tries) next(queued bool) context.Context {
	if deadline, ok := t.hurried.Deadline(); queued && ok && time.Until(deadline) < request.LeastPatience {
		return t.unhurried
	}
	return t.hurried
}

// wait queues on the key that holds the requests back. Only the first waiter of a
// queue asks, and only when its denial has run out.
func (l *limiter) wait(ctx context.Context, reqs []ringfence.Request, ask func(context.Context) (ringfence.Decisions, error)) (ringfence.Decisions, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	tries, end := newTries(ctx)
	defer end()
	if most, ok := request.MaxWait(ctx); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, most)
		defer cancel()
	}
	w := &waiter{reqs: reqs, turn: make(chan struct{}, 1)}
	defer l.room.leave(w)
	ds := make(ringfence.Decisions, len(reqs))
	at, err := l.arrive(tries.hurried, w, ds)
	if at == nil && err != nil {
		return nil, err
	}
	// A backlog moves whenever another of its keys is the tighter, and an estimate costs a peek.
	estimated := make([]bool, len(reqs))
	for {
		queued := at != nil
		for ; at != nil; at, err = l.room.giveWay(w) {
			if estimated[at.blocker] {
				at.costAhead = 0
			}
			estimated[at.blocker] = true
			if ds[at.blocker] = at.denial; err == nil {
				err = l.awaitTurn(ctx, w, at, reqs[at.blocker], &ds[at.blocker])
			}
			if err != nil {
				return ds, err
			}
		}
		next, failure := ask(tries.next(queued))
		switch {
		case !queued:
		case failure == nil && next.Allowed():
			l.room.admitted(w, next)
		case errors.Is(failure, ringfence.ErrUnavailable):
			l.room.fail(w, failure)
		case errors.Is(failure, context.DeadlineExceeded), errors.Is(failure, context.Canceled) && errors.Is(ctx.Err(), context.DeadlineExceeded):
			return ds, ringfence.ErrWaitTooLong
		}
		if failure != nil {
			return nil, failure
		} else if ds = next; ds.Allowed() {
			return ds, nil
		}
		at, err = l.room.denied(w, ds)
	}
}

// arrive gives no place if nobody waits for any of the keys. A waiter that one of its
// other keys would deny waits there instead, and is not in the way of those who can pass.
func (l *limiter) arrive(ctx context.Context, w *waiter, ds ringfence.Decisions) (*place, error) {
	queued := l.room.arrive(w)
	if queued < 0 {
		return nil, nil
	}
	errs := make([]error, len(ds))
	request.Together(len(ds), func(i int) {
		if len(ds) > 1 || w.reqs[i].Cost > 1 { // a cost may be too high for any of the limits
			ds[i], errs[i] = l.backend.Do(ctx, window.Peek, w.reqs[i])
		}
	})
	if err := cmp.Or(errs...); err != nil {
		return nil, err
	}
	others := slices.Clone(ds)
	if others[queued] = (ringfence.Decision{Allowed: true}); !others.Allowed() {
		return l.room.denied(w, others)
	}
	return l.room.giveWay(w)
}

func (l *limiter) awaitTurn(ctx context.Context, w *waiter, at *place, req ringfence.Request, denial *ringfence.Decision) error {
	pause := min(at.denial.RetryAfter, askAtLeastEvery)
	switch deadline, limited := ctx.Deadline(); {
	case denial.InFlight:
		pause = min(pause, askForSlotEvery)
	case denial.Degraded:
		pause = min(pause, askIfDegradedEvery)
	case limited:
		if denial.RetryAfter = l.estimate(ctx, at, req); denial.RetryAfter >= time.Until(deadline) {
			return ringfence.ErrWaitTooLong
		}
	}
	var paused <-chan time.Time
	if at.first {
		timer := time.NewTimer(pause)
		defer timer.Stop()
		paused = timer.C
	}
	select {
	case <-paused:
	case <-w.turn:
	case <-l.room.closed:
		return ringfence.ErrClosed
	case <-ctx.Done():
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return ringfence.ErrWaitTooLong
	}
	return cmp.Or(ctx.Err(), l.room.failure(w))
}

// estimate is the least that a waiter will wait if those ahead of it stay: a
// window for each whole limit of cost, and whatever the rest needs now.
func (l *limiter) estimate(ctx context.Context, at *place, req ringfence.Request) time.Duration {
	d := at.denial
	if at.costAhead == 0 {
		return d.RetryAfter
	}
	total := at.costAhead + max(req.Cost, 1)
	windows := min((total-1)/d.Limit, int64(100*ringfence.MaxWindow/d.Window))
	req.Cost = (total-1)%d.Limit + 1
	if peeked, err := l.backend.Do(ctx, window.Peek, req); err == nil && !peeked.Degraded && !peeked.InFlight {
		if d.RetryAfter = peeked.RetryAfter; peeked.Shadow || peeked.Limit > d.Limit && peeked.Window == d.Window || peeked.Limit == ringfence.Unlimited {
			windows = 0 // the rule has been relaxed since the denial
		}
	}
	return d.RetryAfter + time.Duration(windows)*d.Window
}
