// Package behalf says for whom a call is made, where that is more than its Request says: a
// waiter that keeps a place in line, or a remote client that may repeat or cancel the call.
package behalf

import (
	"context"
	"time"

	"github.com/ringfence-go/ringfence/window"
)

// An Origin names a remote client's call. The holders remember it by that name, so it is
// charged once whichever nodes pass it on.
type Origin struct {
	Client uint64 // zero if there is none
	// Stream counts the client's connections. What an earlier one still sends is refused.
	Stream uint64
	// ID has room for the position of a request in a batch. Calls below Floor have ended.
	ID, Floor uint64
	// Repeated means that an earlier stream may have carried the call too.
	Repeated bool
	// Voids means that this is not that call, but gives back what it took.
	Voids bool
}

// BatchBits is how many low bits of an Origin's ID are for the position in a batch.
const BatchBits = 7

// A Turn is a waiter's claim on one key.
type Turn struct {
	Room, Serial uint64 // the room is zero unless the call is a waiter's
	// Age is how long it has waited. The oldest goes first.
	Age window.Micros
	// Patience is the longest wait for which it wants a place. Zero gives up its place.
	Patience window.Micros
}

// A Step is for one key.
type Step struct {
	Origin Origin
	Turn   Turn
}

// A Room is where the waiters of one Limiter sleep.
type Room struct {
	ID uint64
	// Wake has one waiter ask again, or Everyone. It does not block.
	Wake func(serial uint64)
	Gone <-chan struct{}
}

// Everyone is the serial of no waiter.
const Everyone = 0

// A Try is one attempt of a waiter, which has a Claim for each of its requests.
type Try struct {
	Room   *Room
	Serial uint64
	Age    time.Duration // zero on the first
	Claims []Claim
	// Leaving means that it only gives up its places.
	Leaving bool
	// Ordered is set with a denial if the owners keep the order, and will wake the waiter.
	Ordered bool
}

// A Claim is what a Try says of one key.
type Claim struct {
	Patience time.Duration // as in a Turn
	// Ahead is the cost of earlier waiters in the same room, for a store that keeps no order.
	Ahead int64
}

// A Call is what a context can carry.
type Call struct {
	Origin Origin
	// Revocable asks for a receipt that can only take the admission back, at once.
	Revocable bool
	Try       *Try
}

type contextKey struct{}

// With is for the context of one call.
func With(ctx context.Context, c *Call) context.Context {
	return context.WithValue(ctx, contextKey{}, c)
}

// From is nil for most calls.
func From(ctx context.Context) *Call {
	c, _ := ctx.Value(contextKey{}).(*Call)
	return c
}

// TryOf is nil unless the call is a waiter's.
func TryOf(ctx context.Context) *Try {
	if c := From(ctx); c != nil {
		return c.Try
	}
	return nil
}
