// Package ringfence defines the rules, requests and decisions that every
// Ringfence limiter shares. To run a limiter inside a program, see package
// [github.com/ringfence-go/ringfence/node].
package ringfence

import (
	"context"
	"errors"
	"time"
)

// A Limiter decides whether calls fit their limits. It is safe for concurrent
// use. A denial is a Decision; an error means that none was reached.
type Limiter interface {
	// Allow charges the request if every limit has room, and nothing otherwise.
	Allow(ctx context.Context, req Request) (Decision, error)
}

// A Request asks to spend some of one key's quota under one rule.
type Request struct {
	Rule string
	// Key says whose quota it is: a vendor, a user, an address.
	Key string
	// Cost is how much to spend. Zero means 1.
	Cost int64
	// Limits, if given, replace the rule's limits and overrides for this call.
	// The rule then need not be declared.
	Limits []Limit
}

// A Decision describes the tightest of a request's limits: the one with the
// longest wait on a denial, otherwise the one with the least left.
// The zero Decision is a denial.
type Decision struct {
	Allowed bool
	// Limit and Window are the tightest limit's. For a key without limits,
	// Limit and Remaining are Unlimited.
	Limit  int64
	Window time.Duration
	// Remaining is the cost that would still be admitted now.
	Remaining int64
	// RetryAfter is the least wait after which a denied call would pass.
	RetryAfter time.Duration
	// ResetAfter is the wait until the limit is whole again.
	ResetAfter time.Duration
	// Degraded means that no exact answer was to be had, so the rule's
	// OnDegraded policy gave this one.
	Degraded bool
	// WouldDeny means that the call passed only because the rule is a shadow.
	WouldDeny bool
}

// Errors match with errors.Is, across the network too.
var (
	ErrInvalidRequest = errors.New("invalid request")
	ErrUnknownRule    = errors.New("unknown rule")
	// ErrCostTooHigh means that no wait could admit the cost. Such an error
	// also matches ErrInvalidRequest.
	ErrCostTooHigh = errors.New("cost is above the limit")
	ErrClosed      = errors.New("limiter is closed")
)

// Bounds on what rules and requests may hold.
const (
	MaxKeyBytes  = 1024
	MaxNameBytes = 256
	MaxLimits    = 8
	MaxBuckets   = 100_000
	MinWindow    = time.Millisecond
	MaxWindow    = 366 * 24 * time.Hour
	// MaxCount keeps sums exact in JSON and Lua, whose numbers are floats.
	MaxCount = 1_000_000_000_000_000
	// Unlimited is reported as the limit of a key that has none.
	Unlimited = 1<<53 - 1
)
