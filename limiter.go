// Package ringfence defines the rules, requests and decisions that every
// Ringfence limiter shares. To run a limiter inside a program, see package
// [github.com/ringfence-go/ringfence/node].
package ringfence

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"
)

// A Limiter decides whether calls fit their limits. It is safe for concurrent
// use. A denial is a Decision; an error means that none was reached.
type Limiter interface {
	// Allow charges the request if every limit has room, and nothing otherwise.
	// Under a limit on calls in flight it acquires a slot: see Release.
	Allow(ctx context.Context, req Request) (Decision, error)
	// AllowAll charges all the requests or none, whichever nodes own their keys.
	AllowAll(ctx context.Context, reqs ...Request) (Decisions, error)
	// AllowEach is Allow for a batch of independent requests.
	AllowEach(ctx context.Context, reqs ...Request) ([]Outcome, error)

	// Wait is Allow that queues instead of denying, in arrival order across the
	// cluster. It fails at once with ErrWaitTooLong if ctx's deadline cannot be
	// met. A waiter that fails takes nothing.
	Wait(ctx context.Context, req Request) (Decision, error)
	// WaitAll is Wait for AllowAll.
	WaitAll(ctx context.Context, reqs ...Request) (Decisions, error)

	// Peek answers whether Allow would pass, and charges nothing.
	Peek(ctx context.Context, req Request) (Decision, error)
	// Settle sets the true cost of the admission that req.Receipt names, as of the time
	// that it was made. Here a Cost of zero is zero. Doing so again changes nothing.
	Settle(ctx context.Context, req Request) (Decision, error)
	// Record charges a cost that was known only afterwards, even past the limit.
	// Like Settle, Refund, Reset and Release, it answers as a Peek at cost 1 would next.
	Record(ctx context.Context, req Request) (Decision, error)
	// Refund takes the cost off the key's oldest admissions.
	Refund(ctx context.Context, req Request) (Decision, error)
	// Reset makes the key's limits whole: those of req.Limits if it has any, and otherwise
	// all of them, which also ends a pause or a block. Any reset ends a lockout. An override stays.
	Reset(ctx context.Context, req Request) (Decision, error)
	// Pause denies the key for req.For from now, or until a Reset. It never shortens a pause.
	Pause(ctx context.Context, req Request) (Decision, error)

	// Release frees the slot of req.Lease. Doing so twice is harmless.
	Release(ctx context.Context, req Request) (Decision, error)
	// Renew trades req.Lease for a fresh one, or, if it has run out, asks for a
	// slot again. KeepSlot does both for you.
	Renew(ctx context.Context, req Request) (Decision, error)
}

// A Request asks to spend some of one key's quota under one rule.
type Request struct {
	Rule string
	// Key says whose quota it is: a vendor, a user, an address.
	Key string
	// Cost is how much to spend. Zero means 1, and Free means nothing.
	Cost int64
	// Limits, if given, replace the rule's limits and overrides for this call.
	// The rule then need not be declared.
	Limits []Limit
	// Shadow treats the rule as a shadow for this call.
	Shadow bool
	// Reserve asks for a receipt, because Cost is an estimate.
	Reserve bool
	// Receipt, for Settle, and Lease, for Release and Renew, are those that a Decision gave.
	Receipt, Lease string
	// For is the length of a Pause, a Block or an Override.
	For time.Duration
}

// Free is the Cost of a request that spends nothing.
const Free = math.MinInt64

// A Decision describes the tightest of a request's limits: the one with the
// longest wait on a denial, otherwise the one with the least left.
// The zero Decision is a denial.
type Decision struct {
	Allowed bool
	// Limit and Window are the tightest limit's: for a token bucket, its burst and the
	// time in which that comes back. For a key without limits,
	// Limit and Remaining are Unlimited.
	Limit  int64
	Window time.Duration
	// Remaining is the cost that would still be admitted now. In an admission on a
	// busy key, it and ResetAfter may be up to a second old; a Peek's are exact.
	Remaining int64
	// RetryAfter is the least wait after which a denied call would pass.
	RetryAfter time.Duration
	// ResetAfter is the wait until the limit is whole again.
	ResetAfter time.Duration
	// Degraded means that no exact answer was to be had, so the rule's
	// OnDegraded policy gave this one. Cause then says why.
	Degraded bool
	Cause    Cause
	// Shadow means that the rule only watches, and WouldDeny that the call passed
	// for that reason alone.
	Shadow, WouldDeny bool
	// InFlight means that the tightest limit is on calls in flight. Its waits
	// then assume that no slot is released before its lease runs out.
	InFlight bool
	// Lease names the slot that an admission under such a limit holds, and
	// LeaseFor is how long it lasts unless it is renewed.
	Lease    string
	LeaseFor time.Duration
	// Receipt names the admission, if the request had Reserve.
	Receipt string
	// LimitName is the Name of the tightest limit, if it has one.
	LimitName string
	// Blocked means that the key is denied whatever it has used: by Block, by Pause, or by its rule's BlockFor.
	Blocked bool
}

// A Cause says why an answer is degraded. It is empty for an exact one.
type Cause string

// The causes.
const (
	CauseTimeout    Cause = "timeout"     // no exact answer came in time
	CauseNoMajority Cause = "no_majority" // the node is cut off, or there is no cluster yet
	CauseLost       Cause = "lost"        // some of the window's admissions are gone
	CauseMemory     Cause = "memory"      // memory is short, and the rule has to give way
	CauseRedis      Cause = "redis"       // Redis did not answer
)

// Decisions answer several requests that stand or fall together, in their order.
// If any is a denial, nothing was charged, and the others say what Peek would.
type Decisions []Decision

// Allowed reports whether the requests were admitted.
func (ds Decisions) Allowed() bool { return ds.Tightest().Allowed }

// Tightest is the denial with the longest wait, or else the admission with the
// least left. A shadow rule's decision counts only if there is no other.
func (ds Decisions) Tightest() (tightest Decision) {
	for i, d := range ds {
		switch {
		case d.Shadow && i > 0:
		case i == 0, tightest.Shadow, tightest.Allowed && !d.Allowed,
			!d.Allowed && d.RetryAfter > tightest.RetryAfter,
			tightest.Allowed && d.Remaining < tightest.Remaining:
			tightest = d
		}
	}
	return tightest
}

// An Outcome is the decision on one request of a batch, or why there is none.
type Outcome struct {
	Decision
	Err error
}

// Errors match with errors.Is, across the network too.
var (
	ErrInvalidRequest = errors.New("invalid request")
	ErrUnknownRule    = errors.New("unknown rule")
	// ErrCostTooHigh means that no wait could admit the cost. Such an error
	// also matches ErrInvalidRequest.
	ErrCostTooHigh = errors.New("cost is above the limit")
	ErrClosed      = errors.New("limiter is closed")
	// ErrUnavailable means that a call which has no degraded answer got no
	// answer. It may have taken effect, so think before repeating a Refund.
	ErrUnavailable = errors.New("limiter is unavailable")
	// ErrWaitTooLong and ErrQueueFull come with the denial that was being waited
	// out. The first also matches context.DeadlineExceeded.
	ErrWaitTooLong = fmt.Errorf("the wait would outlast the deadline: %w", context.DeadlineExceeded)
	ErrQueueFull   = errors.New("too many calls are waiting")
)

// Bounds on what rules and requests may hold.
const (
	MaxKeyBytes  = 1024
	MaxNameBytes = 256
	MaxLimits    = 8
	MaxBatch     = 100    // requests in one AllowAll or AllowEach
	MaxWaiters   = 10_000 // in one queue; ten times as many in all
	MaxBuckets   = 100_000
	MinWindow    = time.Millisecond
	MaxWindow    = 366 * 24 * time.Hour
	// MaxCount keeps sums exact in JSON and Lua, whose numbers are floats.
	MaxCount = 1_000_000_000_000_000
	// Unlimited is reported as the limit of a key that has none.
	Unlimited = 1<<53 - 1
)
