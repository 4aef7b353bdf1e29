package invariant

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"
)

// A Named is a limit as one call named it. A sliding one has no Period.
type Named struct {
	Limit
	Period int64
}

// A NamingCall is a call together with the limits that were in force for it.
type NamingCall struct {
	Call
	Limits []Named
	// Undone means that an admission may have been given back.
	Undone bool
}

func (c *NamingCall) certain() bool { return c.Call.certain() && !c.Undone }

func (c *NamingCall) names(l Named) bool {
	return slices.ContainsFunc(c.Limits, func(n Named) bool { return n.Period == l.Period && n.Window == l.Window })
}

// CheckChanging holds each call to its own limits, in a history whose limits change.
// A window that was named before forgotten may be unknown to the key.
func CheckChanging(history []NamingCall, forgotten time.Duration) (r Report) {
	byKey := map[string][]NamingCall{}
	for _, c := range history {
		byKey[c.Key] = append(byKey[c.Key], c)
		r.Add(Tally([]Call{c.Call}))
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		calls := byKey[key]
		for i := range calls {
			c := &calls[i]
			for _, l := range c.Limits {
				if !c.certain() {
					break
				}
				if held := certainlyHeld(calls, c, l, forgotten); held+c.Cost > l.Count {
					r.Over += held + c.Cost - l.Count
					r.Example = cmp.Or(r.Example, fmt.Sprintf("key %s was admitted at %s with %d of %d per %s used", key, c.Start, held, l.Count, l.Window))
				}
			}
			full := func(l Named) bool { return possiblyHeld(calls, c, l)+c.Cost > l.Count }
			if !c.Allowed && !c.Degraded && !c.Failed && !slices.ContainsFunc(c.Limits, full) {
				r.Needless++
				r.Example = cmp.Or(r.Example, fmt.Sprintf("key %s was denied at %s with room to spare", key, c.Start))
			}
		}
	}
	return r
}

// certainlyHeld sums the admissions before a call that its limit must count: those made
// under that window, and those made under others within a window of one that was.
func certainlyHeld(calls []NamingCall, c *NamingCall, l Named, forgotten time.Duration) (held int64) {
	for i := range calls {
		b := &calls[i]
		if b.End >= c.Start || l.Period == 0 && c.End-b.Start >= l.Window || !b.certain() {
			continue
		}
		if b.names(l) || l.Period == 0 && slices.ContainsFunc(calls, func(a NamingCall) bool {
			return a.End < b.Start && b.End-a.Start < l.Window && a.Start > forgotten && a.certain() && a.names(l)
		}) && slices.ContainsFunc(b.Limits, func(n Named) bool { return n.Period == 0 }) {
			held += b.Cost
		}
	}
	return held
}

func possiblyHeld(calls []NamingCall, c *NamingCall, l Named) (held int64) {
	for i := range calls {
		b := &calls[i]
		if b.Start <= c.End && (l.Period == 0 && b.End+l.Window+l.Slack >= c.Start || l.Period != 0 && b.names(l)) {
			held += b.possibleCharges() * b.Cost
		}
	}
	return held
}
