// Package invariant checks a history of calls against the promises, from the
// callers' side alone. The simulator, the chaos tests and the demo all use it.
package invariant

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sort"
	"time"
)

// A Call is what one caller saw. Times are on one clock that all callers share.
type Call struct {
	Key        string
	Cost       int64
	Start, End time.Duration
	Allowed    bool
	Degraded   bool
	// Failed means that no decision came back.
	Failed bool
	// Doubts is how many more times than its outcome shows the call may have been
	// charged, because it was in flight during a fault.
	Doubts int
}

func (c *Call) certain() bool { return c.Allowed && !c.Degraded && !c.Failed }

func (c *Call) possibleCharges() int64 {
	charges := int64(c.Doubts)
	if c.Allowed || c.Failed {
		charges++
	}
	// An owner may have charged a call that its caller gave up on.
	if c.Degraded {
		charges++
	}
	return charges
}

// A Limit is what every key of a history was held to.
type Limit struct {
	Count  int64
	Window time.Duration
	// Slack is how much longer than Window a charge may hold a key back: a
	// bucket, or the transit of a copy.
	Slack time.Duration
}

// A Report sums up a history.
type Report struct {
	Calls, Admitted, Denied, Degraded, Failed int
	// Peak is the most cost that one key was certainly and exactly admitted
	// within one window, and Over is how far keys went past the limit, in all.
	Peak, Over int64
	// Needless counts exact denials that nothing which may have been charged explains.
	Needless int
	Slowest  time.Duration
	// Example describes the first violation.
	Example string
}

// Check holds each key of the history to the limit.
func Check(limit Limit, history []Call) Report {
	r := Tally(history)
	byKey := map[string][]Call{}
	for _, c := range history {
		byKey[c.Key] = append(byKey[c.Key], c)
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		peak, at := peakOf(limit.Window, byKey[key])
		if r.Peak = max(r.Peak, peak); peak > limit.Count {
			r.Over += peak - limit.Count
			r.Example = cmp.Or(r.Example, fmt.Sprintf("key %s was admitted %d of %d in the window from %s", key, peak, limit.Count, at))
		}
		for _, c := range needlessDenials(limit, byKey[key]) {
			r.Needless++
			r.Example = cmp.Or(r.Example, fmt.Sprintf("key %s was denied at %s with room to spare", key, c.Start))
		}
	}
	return r
}

// Tally counts outcomes, and checks nothing.
func Tally(history []Call) (r Report) {
	for _, c := range history {
		r.Calls++
		r.Slowest = max(r.Slowest, c.End-c.Start)
		switch {
		case c.Failed:
			r.Failed++
		case c.Degraded:
			r.Degraded++
		case c.Allowed:
			r.Admitted++
		default:
			r.Denied++
		}
	}
	return r
}

// Add includes the report on other keys.
func (r *Report) Add(o Report) {
	*r = Report{
		Calls: r.Calls + o.Calls, Admitted: r.Admitted + o.Admitted, Denied: r.Denied + o.Denied,
		Degraded: r.Degraded + o.Degraded, Failed: r.Failed + o.Failed, Peak: max(r.Peak, o.Peak), Over: r.Over + o.Over,
		Needless: r.Needless + o.Needless, Slowest: max(r.Slowest, o.Slowest), Example: cmp.Or(r.Example, o.Example),
	}
}

// Safe is an error if a key went over its limit, or was denied for nothing.
func (r Report) Safe() error {
	if r.Over > 0 || r.Needless > 0 {
		return fmt.Errorf("%d over the limit and %d needless denials: %s", r.Over, r.Needless, r.Example)
	}
	return nil
}

// Exact is Safe, and also an error unless every call got an exact answer.
// Without that, always degrading would pass.
func (r Report) Exact() error {
	if r.Degraded > 0 || r.Failed > 0 || r.Calls == 0 {
		return errors.Join(r.Safe(), fmt.Errorf("of %d calls, %d were degraded and %d failed", r.Calls, r.Degraded, r.Failed))
	}
	return r.Safe()
}

type step struct {
	at   time.Duration
	cost int64
}

// sums answers how much cost lies at or before a time.
func sums(steps []step) func(time.Duration) int64 {
	slices.SortFunc(steps, func(a, b step) int { return cmp.Compare(a.at, b.at) })
	totals := make([]int64, len(steps)+1)
	for i, s := range steps {
		totals[i+1] = totals[i] + s.cost
	}
	return func(t time.Duration) int64 {
		return totals[sort.Search(len(steps), func(i int) bool { return steps[i].at > t })]
	}
}

// peakOf finds the window that holds the most admissions from call to return.
// A call fits the windows that begin after End-window and no later than Start.
func peakOf(window time.Duration, calls []Call) (peak int64, at time.Duration) {
	var fitsFrom, fitsUntil []step
	for _, c := range calls {
		if c.certain() && c.End-c.Start < window {
			fitsFrom, fitsUntil = append(fitsFrom, step{c.End - window + 1, c.Cost}), append(fitsUntil, step{c.Start, c.Cost})
		}
	}
	entered, left := sums(fitsFrom), sums(fitsUntil)
	for _, s := range fitsUntil {
		if inside := entered(s.at) - left(s.at-1); inside > peak {
			peak, at = inside, s.at
		}
	}
	return peak, at
}

func needlessDenials(limit Limit, calls []Call) (needless []Call) {
	var from, until []step
	for _, c := range calls {
		charges := c.possibleCharges()
		from = append(from, step{c.Start, charges * c.Cost})
		until = append(until, step{c.End + limit.Window + limit.Slack, charges * c.Cost})
	}
	begun, ended := sums(from), sums(until)
	for _, c := range calls {
		if !c.Allowed && !c.Degraded && !c.Failed && begun(c.End)-ended(c.Start) <= limit.Count-c.Cost {
			needless = append(needless, c)
		}
	}
	return needless
}
