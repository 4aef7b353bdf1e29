package redislimit

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/time/rate"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/engine"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/window"
)

//go:embed decide.lua
var decideScript string

const (
	// maxPending bounds the commands that are left with a silent Redis.
	maxPending = 10_000
	// Redis expires keys by its own clock, which a test clock may lag far behind.
	testClockTTL = time.Hour
	pingEvery    = 250 * time.Millisecond
)

type store struct {
	cfg        Config
	client     redis.UniversalClient
	script     *redis.Script
	clock      func() window.Micros
	memory     memory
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

func (s *store) Decide(ctx context.Context, rule *engine.Rule, q window.Query) (engine.Answer, error) {
	if rule.Local {
		return s.memory.decideLocal(s.clock(), rule, q), nil
	}
	if answer, done := s.memory.amend(s.clock(), q); done {
		return answer, nil
	}
	v, err := s.ask(ctx, &q)
	switch {
	case err == nil:
		return engine.Answer{Verdict: v}, nil
	case errors.Is(ctx.Err(), context.Canceled):
		return engine.Answer{}, ctx.Err()
	case errors.Is(err, ringfence.ErrClosed):
		return engine.Answer{}, err
	}
	s.complaints.Do(func() { s.cfg.Logger.Warn("no answer from Redis; answers are degraded", "error", err) })
	if q.Op.Frees() || q.Op == window.Renew {
		return engine.Answer{}, fmt.Errorf("%w: Redis did not confirm the call", ringfence.ErrUnavailable)
	}
	s.degraded.Add(1)
	return s.memory.degrade(s.clock(), rule, q, int64(s.cfg.Instances)), nil
}

// ask runs the script on a goroutine of its own, because a client ignores
// deadlines unless its owner has told it otherwise.
func (s *store) ask(ctx context.Context, q *window.Query) (v window.Verdict, err error) {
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
	replies, once, keys, args := make(chan *redis.Cmd, 1), q.Op.OnceOnly(), s.keys(q), s.args(q)
	if err := s.start(ctx, func() { replies <- s.run(ctx, once, keys, args) }); err != nil {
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
func (s *store) run(ctx context.Context, once bool, keys []string, args []any) *redis.Cmd {
	if !once {
		return s.script.Run(ctx, s.client, keys, args...)
	}
	cmd := redis.NewCmd(ctx, append([]any{"eval", decideScript, len(keys), keys[0], keys[1]}, args...)...)
	cmd.SetFirstKeyPos(3)
	cmd.SetErr(s.client.Process(ctx, unrepeatable{cmd}))
	return cmd
}

type unrepeatable struct{ *redis.Cmd }

func (unrepeatable) NoRetry() bool { return true }

// keys share a hash slot. They hold a digest, as a key is often a secret.
func (s *store) keys(q *window.Query) []string {
	digest := sha256.Sum256([]byte(strconv.Itoa(len(q.Rule)) + ":" + q.Rule + q.Key))
	name := s.cfg.Prefix + "{" + base64.RawURLEncoding.EncodeToString(digest[:16]) + "}"
	return []string{name + "m", name + "e"}
}

func (s *store) args(q *window.Query) []any {
	op := [...]string{
		window.Take: "take", window.Peek: "peek", window.Renew: "renew", window.Record: "record",
		window.Release: "release", window.Refund: "refund", window.Undo: "undo", window.Reset: "reset",
	}[q.Op]
	now, leastTTL := "", int64(0)
	if s.cfg.Clock != nil {
		now, leastTTL = strconv.FormatInt(int64(s.clock()), 10), testClockTTL.Milliseconds()
	}
	args := []any{op, q.Cost, now, leastTTL, q.Undoable, q.Receipt, strconv.FormatUint(rand.Uint64(), 36)}
	for i := range q.Limits {
		l := &q.Limits[i]
		args = append(args, l.Count, int64(l.Window), int64(l.Tick), int64(l.Log()))
	}
	return args
}

func verdictOf(reply *redis.Cmd, q *window.Query) (v window.Verdict, err error) {
	items, err := reply.Slice()
	if err != nil {
		return v, err
	}
	var numbers [5]int64
	ok := len(items) == len(numbers)+1
	for i := 0; ok && i < len(numbers); i++ {
		numbers[i], ok = items[i].(int64)
	}
	if !ok || uint64(numbers[1]) >= uint64(len(q.Limits)) {
		return v, errors.New("the script's reply has the wrong shape")
	}
	receipt, _ := items[len(numbers)].(string)
	return window.Verdict{
		Allowed: numbers[0] == 1, Crowded: numbers[0] == 2, Tightest: uint8(numbers[1]), Remaining: numbers[2],
		RetryAfter: window.Micros(numbers[3]), ResetAfter: window.Micros(numbers[4]), Receipt: receipt,
	}, nil
}

func (s *store) sweep() { s.every(sweepEvery, func() { s.memory.sweep(s.clock()) }) }

// watch notices that Redis is back while nobody calls. Otherwise all but one of the
// first calls after an outage would be degraded, however much later they came.
func (s *store) watch() {
	s.every(pingEvery, func() {
		if s.down.Load() {
			ctx, cancel := context.WithTimeout(context.Background(), s.cfg.Timeout)
			defer cancel()
			if s.client.Ping(ctx).Err() == nil {
				s.note(nil)
			}
		}
	})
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
