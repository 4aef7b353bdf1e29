package request

import (
	"context"
	"time"
)

// LeastPatience is the time in which a healthy store surely answers. Where a caller
// could gain by a degraded answer, a nearer deadline does not hurry the decision.
const LeastPatience = 100 * time.Millisecond

// Patience is how much of the time left before a caller's deadline may go on
// waiting for an exact answer, so that the policy's still arrives in time.
func Patience(left time.Duration) time.Duration { return left - min(left/4, 50*time.Millisecond) }

type cutOffKey struct{}

// InSteps is for work that asks several times in a row. Each step would take its
// part of what the last left in hand, so together they stop short of most of that.
func InSteps(ctx context.Context) context.Context {
	deadline, ok := ctx.Deadline()
	if !ok || ctx.Value(cutOffKey{}) != nil {
		return ctx
	}
	left := time.Until(deadline)
	return context.WithValue(ctx, cutOffKey{}, deadline.Add(-(left-Patience(left))*2/3))
}

// PatienceOf is Patience for a call whose context may come from InSteps.
func PatienceOf(ctx context.Context, deadline time.Time) time.Duration {
	patience := Patience(time.Until(deadline))
	if cutOff, ok := ctx.Value(cutOffKey{}).(time.Time); ok {
		return min(patience, time.Until(cutOff))
	}
	return patience
}
