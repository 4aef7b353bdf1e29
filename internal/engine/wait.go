package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/internal/request"
)

// Only an owner says when quota is freed, and its word may be lost. So the first of a queue
// also asks on a timer.
const (
	askForSlotEvery    = 100 * time.Millisecond
	askIfDegradedEvery = time.Second
	askAtLeastEvery    = 5 * time.Second
	// An owner keeps a turn for a second.
	askIfHoldingEvery = 400 * time.Millisecond
)

const (
	// A try that is broken off is charged for a moment, so it gets this long to end by itself.
	cancelledTryGrace = 500 * time.Millisecond
	// leaveWithin is enough to send the word. A place that stays is dropped when its turn comes.
	leaveWithin = 20 * time.Millisecond
	endless     = 100 * ringfence.MaxWindow
)

func (l *limiter) Wait(ctx context.Context, req ringfence.Request) (ringfence.Decision, error) {
	ds, err := l.WaitAll(ctx, req)
	return ds.Tightest(), err
}

// A wait is one call of WaitAll. It queues for one key at a time, its blocker. If that keeps
// changing, it also keeps its turn at the slower keys, or two busy ones could starve it.
type wait struct {
	*limiter
	*waiter
	began          time.Time
	blocker, moves int
	holdingSince   time.Time
	placed         bool // an owner may have a place for it
}

func (l *limiter) WaitAll(ctx context.Context, reqs ...ringfence.Request) (passed ringfence.Decisions, err error) {
	if err := cmp.Or(request.CheckBatch(len(reqs)), ctx.Err()); err != nil {
		return nil, err
	}
	tries, end := newTries(ctx)
	defer end()
	if most, ok := request.MaxWait(ctx); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, most)
		defer cancel()
	}
	w := &wait{limiter: l, waiter: l.room.arrive(reqs), began: time.Now(), blocker: -1}
	ds, err := w.run(ctx, tries)
	if err == nil {
		l.room.leave(w.waiter, ds)
		return ds, nil
	}
	if l.room.leave(w.waiter, nil); w.placed {
		w.giveUpPlaces(ctx)
	}
	return ds, err
}

func (w *wait) run(ctx context.Context, tries tries) (ds ringfence.Decisions, err error) {
	for age := time.Duration(0); ; age = max(time.Since(w.began), time.Microsecond) {
		asked, patience := time.Now(), endless
		if deadline, ok := ctx.Deadline(); ok {
			patience = max(0, deadline.Sub(asked))
		}
		try := w.room.beginTry(w.waiter, age, patience)
		next, err := w.backend.All(behalf.With(tries.next(age > 0), &behalf.Call{Try: try}), w.reqs)
		trusted := w.room.endTry(w.waiter, try, asked)
		switch {
		case err == nil && next.Allowed():
			return next, nil
		case err == nil:
		case errors.Is(err, ringfence.ErrUnavailable):
			w.room.fail(w.waiter)
			return nil, err
		case age > 0 && (errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) && errors.Is(ctx.Err(), context.DeadlineExceeded)):
			return ds, ringfence.ErrWaitTooLong
		default:
			return nil, err
		}
		ds = next
		hopeless := trusted && slices.ContainsFunc(ds, func(d ringfence.Decision) bool { return hasEnd(d) && d.RetryAfter >= patience })
		if w.placed = try.Ordered && (!hopeless || len(ds) == 1 && ds[0].InFlight || len(ds) > 1 && age > 0); hopeless {
			return ds, ringfence.ErrWaitTooLong
		}
		if err := w.queueUp(ctx, ds, asked); err != nil {
			return ds, err
		}
	}
}

// hasEnd is false for an admission, and for a denial that may end at any moment.
func hasEnd(d ringfence.Decision) bool { return !d.Allowed && !d.InFlight && !d.Degraded }

func (w *wait) queueUp(ctx context.Context, ds ringfence.Decisions, asked time.Time) error {
	if w.blocker < 0 || ds[w.blocker].Allowed {
		timed := slices.DeleteFunc(slices.Clone(ds), func(d ringfence.Decision) bool { return !hasEnd(d) })
		if len(timed) == 0 {
			timed = ds
		}
		w.blocker, w.moves, w.holdingSince = slices.Index(ds, timed.Tightest()), w.moves+1, asked
	}
	denial, holding := ds[w.blocker], false
	if asked.Sub(w.holdingSince) > 2*denial.Window {
		w.moves = 0
	}
	moved, err := w.room.join(w.waiter, w.blocker, func(i int) bool {
		// If the blocker has room, its turn is being kept by another, who may be waiting for this one's.
		keep := w.moves > 2 && denial.RetryAfter <= ds[i].Window && denial.Remaining < request.CostOf(&w.reqs[w.blocker])
		holding = holding || keep
		return keep
	})
	if err != nil || moved && w.ordered && len(ds) > 1 {
		return cmp.Or(err, whyOver(ctx)) // the owners must hear of the move
	}
	// Timed from the question, the next one reaches the owner just as there is room.
	return w.sleep(ctx, w.room.schedule(w.waiter, w.blocker, func(first bool) time.Time {
		pause := denial.RetryAfter
		switch {
		case holding:
			pause = min(pause, askIfHoldingEvery)
		case !first && !w.ordered:
			return time.Time{}
		case !first:
		case denial.Degraded:
			pause = min(pause, askIfDegradedEvery)
		default:
			pause = min(pause, askAtLeastEvery)
		}
		if denial.InFlight && !w.ordered {
			pause = min(pause, askForSlotEvery)
		}
		return asked.Add(pause)
	}))
}

func (w *wait) sleep(ctx context.Context, until time.Time) error {
	var due <-chan time.Time
	if !until.IsZero() {
		timer := time.NewTimer(time.Until(until))
		defer timer.Stop()
		due = timer.C
	}
	select {
	case <-due:
	case <-w.signal:
	case <-w.room.Gone:
		return ringfence.ErrClosed
	case <-ctx.Done():
	}
	return whyOver(ctx)
}

func whyOver(ctx context.Context) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return ringfence.ErrWaitTooLong
	}
	return ctx.Err()
}

func (w *wait) giveUpPlaces(ctx context.Context) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer time.AfterFunc(leaveWithin, cancel).Stop()
	try := &behalf.Try{Room: &w.room.Room, Serial: w.serial, Claims: make([]behalf.Claim, len(w.reqs)), Leaving: true}
	_, _ = w.backend.All(behalf.With(ctx, &behalf.Call{Try: try}), w.reqs)
}

// tries makes the contexts on which a waiter asks. They outlast its own by a grace.
type tries struct{ hurried, unhurried context.Context }

func newTries(ctx context.Context) (t tries, end func()) {
	if ctx.Done() == nil {
		return tries{ctx, ctx}, func() {}
	}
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
