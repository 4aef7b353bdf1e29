package engine

import (
	"context"
	"sync/atomic"

	"github.com/ringfence-go/ringfence"
)

// A Tally is for a caller that makes one decision out of several calls. The engine
// leaves those calls out of its statistics, and the caller counts the outcome.
type Tally struct{ engine atomic.Pointer[Engine] }

type tallyKey struct{}

// WithTally is heeded only by requests that bring their own limits, so that no
// other call pays for the look-up.
func WithTally(ctx context.Context) (context.Context, *Tally) {
	t := &Tally{}
	return context.WithValue(ctx, tallyKey{}, t), t
}

// Count does nothing unless a call has been made.
func (t *Tally) Count(rule, key string, d ringfence.Decision) {
	if e := t.engine.Load(); e != nil {
		e.count(e.rules.Load().rule(rule), &ringfence.Request{Rule: rule, Key: key}, &d)
	}
}

// tallied reports whether the caller counts this request itself.
func (e *Engine) tallied(ctx context.Context, req *ringfence.Request) bool {
	if len(req.Limits) == 0 {
		return false
	}
	t, ok := ctx.Value(tallyKey{}).(*Tally)
	if ok {
		t.engine.Store(e)
	}
	return ok
}
