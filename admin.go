package ringfence

import (
	"context"
	"time"
)

// An Admin looks into single keys, and makes exceptions for them. A node, the remote client
// and the Redis mode are each an Admin as well as a Limiter.
type Admin interface {
	// Usage reports on every limit of a key, and charges nothing.
	Usage(ctx context.Context, req Request) (Usage, error)
	// Override gives a key req.Limits for req.For, in place of its rule's and of any in a
	// request. What it has used stays used under a limit of the same kind. A For of zero ends an override.
	Override(ctx context.Context, req Request) (Decision, error)
	// Block denies a key for req.For, in place of any earlier block, pause or lockout. A For
	// of zero ends those. Like Override, it answers as a Peek at cost 1 would next.
	Block(ctx context.Context, req Request) (Decision, error)
	// Exceptions lists the overrides and blocks in force. If they are not empty,
	// req.Rule picks one rule, and req.Key the keys that start with it.
	Exceptions(ctx context.Context, req Request) (Exceptions, error)
}

// Usage is where a key stands.
type Usage struct {
	// Limits are those in force, in their order. An unlimited key has none.
	Limits []LimitUsage
	// BlockedFor and OverriddenFor are what is left of a block and of an override.
	BlockedFor, OverriddenFor time.Duration
	// Degraded means that some of the key's admissions may be missing.
	Degraded bool
	Cause    Cause
}

// LimitUsage is where a key stands under one limit.
type LimitUsage struct {
	Limit Limit
	// Capacity and Window are as Limit and Window in a Decision.
	Capacity int64
	Window   time.Duration
	// Used can be above Capacity, after a Record or when a limit was lowered.
	Used, Remaining int64
	// ResetAfter is the wait until the limit is whole again.
	ResetAfter time.Duration
}

// An Exception is an override or a block. A pause and a lockout count as blocks.
type Exception struct {
	Rule, Key string
	// Limits are an override's. A block has none.
	Limits []Limit
	Left   time.Duration
}

// Exceptions are sorted by rule and key.
type Exceptions struct {
	List []Exception
	// More means that there are too many to list. Ask for one rule, or for the start of a key.
	More bool
}

// Bounds on exceptions.
const (
	// MaxOverrides can be in force at once. A cluster takes somewhat more, if their keys spread evenly.
	MaxOverrides = 100_000
	MaxListed    = 1000
)
