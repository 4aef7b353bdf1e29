package invariant

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// A Bucket is a token bucket that one key was held to.
type Bucket struct {
	Burst, PerSecond int64
	// Drift is by what part the clocks' rates may differ.
	Drift float64
	// Slack is how much later than its call a charge may count.
	Slack time.Duration
}

// CheckBucket is Check for the calls on one token bucket.
func CheckBucket(b Bucket, history []Call) Report {
	r, calls := Tally(history), slices.Clone(history)
	slices.SortStableFunc(calls, func(a, b Call) int { return cmp.Compare(a.End, b.End) })
	for i := range calls {
		if c := &calls[i]; c.certain() {
			if over := b.excessFrom(c.Start, calls); over > r.Over {
				r.Over, r.Example = over, cmp.Or(r.Example, fmt.Sprintf("bucket %s gave %d too many from %s", c.Key, over, c.Start))
			}
		} else if !c.Allowed && !c.Degraded && !c.Failed && b.mostOwed(c, calls)+float64(c.Cost) < float64(b.Burst) {
			r.Needless++
			r.Example = cmp.Or(r.Example, fmt.Sprintf("bucket %s denied at %s with room to spare", c.Key, c.Start))
		}
	}
	return r
}

func (b Bucket) excessFrom(start time.Duration, calls []Call) (excess int64) {
	var admitted int64
	for i := range calls {
		if c := &calls[i]; c.Start >= start && c.certain() {
			admitted += c.Cost
			excess = max(excess, admitted-b.Burst-int64(float64(b.PerSecond)*(1+b.Drift)*(c.End-start+2*time.Microsecond).Seconds()))
		}
	}
	return excess
}

// mostOwed takes every charge that may have come before a denial, as late as it can have been.
func (b Bucket) mostOwed(denial *Call, calls []Call) (owed float64) {
	var at time.Duration
	drainTo := func(later time.Duration) {
		owed, at = max(0, owed-float64(b.PerSecond)*(1-b.Drift)*(later-at).Seconds()), later
	}
	for i := range calls {
		if c := &calls[i]; c.Start <= denial.End {
			drainTo(min(c.End+b.Slack, denial.Start))
			owed += float64(c.possibleCharges() * c.Cost)
		}
	}
	drainTo(denial.Start)
	return owed
}
