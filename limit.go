package ringfence

import (
	"cmp"
	"errors"
	"fmt"
	"time"
)

// A Limit admits at most Count in any span of one Window, unless it is a token
// bucket, a calendar quota or a limit on calls in flight.
type Limit struct {
	Count int64
	// Window is a whole number of milliseconds, from MinWindow to MaxWindow.
	Window time.Duration
	// Buckets, if set, keeps about that many entries per key rather than one
	// per millisecond of use. An admission then counts up to Window/Buckets
	// longer, never shorter.
	Buckets int

	// Burst, if set, makes a token bucket that holds so many, and gets Count back
	// in each Window, evenly.
	Burst int64

	// Per, in place of Window, makes a quota that starts afresh with each
	// calendar period. These alone follow the wall clock.
	Per Period
	// Zone is where the period's days begin. Nil means UTC.
	Zone *time.Location

	// InFlight counts an admission until it is released. Window is then the lease,
	// after which a holder that has crashed loses its slot. Zero means DefaultLease.
	InFlight bool
	// FromDay is the day of the month on which a monthly quota starts afresh, or the last day
	// of a month that is shorter. Zero means the first.
	FromDay int
	// Name, if set, comes back as the LimitName of a Decision. It has no effect on the count.
	Name string
}

// DefaultLease is how long a slot lasts unless it is released or renewed.
const DefaultLease = 30 * time.Second

// String spells the limit as ParseLimit reads it, without its name, buckets or lease.
func (l Limit) String() string {
	switch {
	case l.InFlight:
		return fmt.Sprintf("%d in flight", l.Count)
	case l.FromDay != 0:
		return fmt.Sprintf("%d per calendar %s from day %d in %s", l.Count, l.Per, l.FromDay, cmp.Or(l.Zone, time.UTC))
	case l.Per != 0:
		return fmt.Sprintf("%d per calendar %s in %s", l.Count, l.Per, cmp.Or(l.Zone, time.UTC))
	case l.Burst != 0:
		return fmt.Sprintf("%d/%s burst %d", l.Count, formatWindow(l.Window), l.Burst)
	}
	return fmt.Sprintf("%d/%s", l.Count, formatWindow(l.Window))
}

// Validate reports the first thing that is wrong with the limit.
func (l Limit) Validate() error {
	if err := ValidateName(l.Name); err != nil {
		return err
	}
	switch {
	case l.Count < 1 || l.Count > MaxCount:
		return fmt.Errorf("count %d is not between 1 and %d", l.Count, int64(MaxCount))
	case l.Burst < 0 || l.Burst > MaxCount:
		return fmt.Errorf("burst %d is not between 1 and %d", l.Burst, int64(MaxCount))
	case l.Burst != 0 && (l.Per != 0 || l.InFlight || l.Buckets != 0):
		return errors.New("a burst goes with a count and a window only")
	case l.FromDay < 0 || l.FromDay > 31:
		return fmt.Errorf("from_day %d is not between 1 and 31", l.FromDay)
	case l.FromDay != 0 && l.Per != Month:
		return errors.New("only a quota per calendar month has a from_day")
	case l.Per > Month:
		return fmt.Errorf("period %d is none of Day, Week and Month", l.Per)
	case l.Per != 0 && (l.Window != 0 || l.Buckets != 0 || l.InFlight):
		return errors.New("a calendar quota has no window, buckets or lease")
	case l.Per != 0 && l.Zone.String() == "Local":
		return errors.New("the local time zone may differ between nodes; name one")
	case l.Per != 0 && l.Zone.String() == "":
		return errors.New("the time zone has no name; take one from time.LoadLocation")
	case l.Per == 0 && l.Zone != nil:
		return errors.New("only a calendar quota has a time zone")
	case l.InFlight && l.Buckets != 0:
		return errors.New("a limit on calls in flight has no buckets")
	case l.Per != 0, l.InFlight && l.Window == 0:
		return nil
	case l.Window < MinWindow || l.Window > MaxWindow:
		return fmt.Errorf("window %s is not between 1ms and 366d", formatWindow(l.Window))
	case l.Window%time.Millisecond != 0:
		return fmt.Errorf("window %s is not a whole number of milliseconds", l.Window)
	case l.Buckets < 0 || l.Buckets > MaxBuckets:
		return fmt.Errorf("buckets %d is not between 1 and %d", l.Buckets, MaxBuckets)
	case int64(l.Buckets) > l.Window.Milliseconds():
		return fmt.Errorf("%d buckets would each be shorter than a millisecond", l.Buckets)
	case float64(l.Burst)/float64(l.Count) > float64(MaxWindow)/float64(l.Window):
		return fmt.Errorf("a burst of %d would take more than 366d to come back", l.Burst)
	}
	return nil
}

// ValidateLimits checks limits that are to apply together.
func ValidateLimits(limits []Limit) error {
	if len(limits) > MaxLimits {
		return fmt.Errorf("%d limits on one key; the most is %d", len(limits), MaxLimits)
	}
	for i, l := range limits {
		if err := l.Validate(); err != nil {
			return err
		}
		for _, earlier := range limits[:i] {
			if l.Name != "" && l.Name == earlier.Name {
				return fmt.Errorf("two limits are named %q", l.Name)
			}
			if earlier.InFlight == l.InFlight && (l.InFlight || earlier.Window == l.Window && earlier.Per == l.Per && (earlier.Burst == 0) == (l.Burst == 0)) {
				return fmt.Errorf("limits %s and %s have the same window; keep one", earlier, l)
			}
		}
	}
	return nil
}
