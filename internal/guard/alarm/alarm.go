// Package alarm tells the operator of a set-up that limits nothing, or the wrong
// thing. Such faults show only in traffic, so each is counted and seldom logged.
package alarm

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// A Cause is one kind of fault in a set-up.
type Cause uint8

// The causes.
const (
	BadToken Cause = iota
	BadRequest
	UnknownDomain
	UntrustedProxy
	NoClientAddress
	NoKey
	Causes // how many there are
)

func (c Cause) String() string {
	return [...]string{"bad_token", "bad_request", "unknown_domain", "untrusted_proxy", "no_client_address", "no_key"}[c]
}

const logEvery = 10 * time.Minute

// A Board holds the alarms of one server or middleware. A nil Board ignores them.
type Board struct {
	// AtGateway says that every peer is a proxy, and none a client.
	AtGateway bool

	logger *slog.Logger
	counts [Causes]atomic.Int64
	logs   [Causes]rate.Sometimes
}

// NewBoard logs each cause when it first happens, and then every ten minutes at most.
func NewBoard(logger *slog.Logger) *Board {
	b := &Board{logger: logger}
	for i := range b.logs {
		b.logs[i].Interval = logEvery
	}
	return b
}

// Raise reports one request. Neither the message nor the attributes may hold a key.
func (b *Board) Raise(cause Cause, message string, attrs ...slog.Attr) {
	if b != nil {
		b.counts[cause].Add(1)
		b.logs[cause].Do(func() { b.logger.LogAttrs(context.Background(), slog.LevelWarn, message, attrs...) })
	}
}

// Count is how many requests have had the cause.
func (b *Board) Count(cause Cause) int64 { return b.counts[cause].Load() }

type boardKey struct{}

// With lets a board reach the functions that find a request's key.
func With(ctx context.Context, b *Board) context.Context {
	return context.WithValue(ctx, boardKey{}, b)
}

// From undoes With.
func From(ctx context.Context) *Board {
	b, _ := ctx.Value(boardKey{}).(*Board)
	return b
}
