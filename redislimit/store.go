package redislimit

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/time/rate"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/internal/engine"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/window"
)

const (
	// maxPending bounds the commands that are left with a silent Redis.
	maxPending = 10_000
	pingEvery  = 250 * time.Millisecond
)

type store struct {
	cfg    Config
	client redis.UniversalClient
	source string
	script *redis.Script
	clock  func() window.Micros
	memory memory
	// backfiller is the client number under which admissions from an outage are sent.
	backfiller uint64
	complaints rate.Sometimes

	// While Redis is down, one call at a time finds out whether it is back.
	down, probing atomic.Bool
	failure       atomic.Pointer[error] // of the last command
	degraded      atomic.Int64

	pending chan struct{}
	mu      sync.RWMutex // orders the start of goroutines before close
	closed  chan struct{}
	running sync.WaitGroup
}

func newClock(test ringfence.Clock) func() window.Micros {
	if test == nil {
		started := time.Now()
		return func() window.Micros { return window.Micros(started.UnixMicro()) + window.Span(time.Since(started)) }
	}
	origin := window.Micros(test.Wall().UnixMicro()) - window.Span(test.Elapsed())
	return func() window.Micros { return origin + window.Span(test.Elapsed()) }
}

func (s *store) close() {
	s.mu.Lock()
	close(s.closed)
	s.mu.Unlock()
	s.running.Wait()
}

func (s *store) Usable() error {
	select {
	case <-s.closed:
		return ringfence.ErrClosed
	default:
		return nil
	}
}

func (s *store) Decide(ctx context.Context, c *engine.Call) (err error) {
	amends := c.Query.Op.Traits().Amends
	if c.Rule.Local {
		s.memory.decideLocal(s.clock(), c)
		return nil
	} else if amends && s.memory.amend(s.clock(), c) {
		return nil
	}
	q := c.Query
	q.Revocable = q.Op == window.Take && (q.Revocable || ctx.Done() != nil)
	madeAt := s.clock()
	c.Verdict, err = s.ask(ctx, &q, c.Behalf.Origin)
	switch c.Cause, c.Unreached = "", false; {
	case err == nil:
		s.memory.learn(madeAt, c)
		return nil
	case errors.Is(err, ringfence.ErrClosed):
		return err
	case errors.Is(ctx.Err(), context.Canceled):
		return ctx.Err()
	}
	s.complaints.Do(func() { s.cfg.Logger.Warn("no answer from Redis; answers are degraded", "error", err) })
	if amends {
		return fmt.Errorf("%w: Redis did not confirm the call", ringfence.ErrUnavailable)
	}
	s.degraded.Add(1)
	s.memory.degrade(s.clock(), c, int64(s.cfg.Instances))
	return nil
}

// ask runs the script on a goroutine of its own, because a client ignores
// deadlines unless its owner has told it otherwise.
func (s *store) ask(ctx context.Context, q *window.Query, origin behalf.Origin) (v window.Verdict, err error) {
	if s.down.Load() {
		if !s.probing.CompareAndSwap(false, true) {
			return v, errors.New("it is down")
		}
		defer s.probing.Store(false)
	}
	patience := s.cfg.Timeout
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, request.PatienceOf(ctx, deadline))
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	replies := make(chan *redis.Cmd)
	if err := s.start(ctx, func() { s.deliver(ctx, q, origin, replies) }); err != nil {
		return v, err
	}
	select {
	case reply := <-replies:
		v, err = verdictOf(reply, q)
	case <-ctx.Done():
		err = ctx.Err()
	}
	// A caller's own haste says nothing of Redis.
	if err == nil || ctx.Err() == nil || patience == s.cfg.Timeout && !errors.Is(ctx.Err(), context.Canceled) {
		s.note(err)
	}
	return v, err
}

// deliver hands over Redis's reply. If the caller has gone by then, it takes an admission back.
func (s *store) deliver(caller context.Context, q *window.Query, origin behalf.Origin, replies chan<- *redis.Cmd) {
	ctx := caller
	if q.Revocable {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(caller), 2*s.cfg.Timeout)
		defer cancel()
	}
	reply := s.runIndexed(ctx, q, origin)
	select {
	case replies <- reply:
	case <-caller.Done():
		if v, err := verdictOf(reply, q); err == nil && q.Revocable && v.Receipt != "" {
			revoke := q.TakingBack(window.Revoke, v.Receipt)
			s.run(ctx, &revoke, origin)
		}
	}
}

// note records how a command ended. An error reply may be about one key only, so
// Redis is not down.
func (s *store) note(err error) {
	_, replied := errors.AsType[redis.Error](err)
	if err == nil {
		s.failure.Store(nil)
	} else {
		s.failure.Store(new(err))
	}
	if down := err != nil && !replied; s.down.Swap(down) && err == nil {
		s.cfg.Logger.Info("Redis answers again")
	}
}

func (s *store) start(ctx context.Context, command func()) error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if err := errors.Join(s.Usable(), ctx.Err()); err != nil {
		return err
	}
	select {
	case s.pending <- struct{}{}:
	default:
		return errors.New("too many commands are pending")
	}
	s.running.Go(func() {
		command()
		<-s.pending
	})
	return nil
}

// run loads the script again if Redis has lost it. A client repeats a command
// whose reply was lost, which for a refund would create quota, so those are
// sent in a form that it does not repeat.
func (s *store) run(ctx context.Context, q *window.Query, origin behalf.Origin) *redis.Cmd {
	keys, args := s.keys(q, origin), s.args(q, origin)
	if !q.Op.Traits().OnceOnly {
		return s.script.Run(ctx, s.client, keys, args...)
	}
	words := []any{"eval", s.source, len(keys)}
	for _, key := range keys {
		words = append(words, key)
	}
	cmd := redis.NewCmd(ctx, append(words, args...)...)
	cmd.SetFirstKeyPos(3)
	cmd.SetErr(s.client.Process(ctx, unrepeatable{cmd}))
	return cmd
}

type unrepeatable struct{ *redis.Cmd }

func (unrepeatable) NoRetry() bool { return true }

func (s *store) sweep() { s.every(sweepEvery, func() { s.memory.sweep(s.clock()) }) }

// watch notices that Redis is back while nobody calls. Otherwise all but one of the
// first calls after an outage would be degraded, however much later they came.
// It then sends what was admitted meanwhile.
func (s *store) watch() {
	unsent := backfill{store: s, client: s.backfiller}
	round := func() {
		ctx, cancel := context.WithTimeout(context.Background(), s.cfg.Timeout)
		defer cancel()
		if s.down.Load() && s.client.Ping(ctx).Err() == nil {
			s.note(nil)
		}
		unsent.send(ctx)
	}
	s.every(pingEvery, round)
	if !s.down.Load() {
		round()
	}
}

func (s *store) every(period time.Duration, job func()) {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			job()
		case <-s.closed:
			return
		}
	}
}

func (s *store) DecideAll(ctx context.Context, calls []*engine.Call) {
	request.Together(len(calls), func(i int) { calls[i].Err = s.Decide(ctx, calls[i]) })
}

func (*store) HasCredit(*engine.Call) bool { return false }
