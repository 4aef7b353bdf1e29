package ringfence

import (
	"fmt"
	"time"
)

// A Limit admits at most Count in any span of one Window.
type Limit struct {
	Count int64
	// Window is a whole number of milliseconds, from MinWindow to MaxWindow.
	Window time.Duration
	// Buckets, if set, keeps about that many entries per key rather than one
	// per millisecond of use. An admission then counts up to Window/Buckets
	// longer, never shorter.
	Buckets int
}

// String spells the count and window as ParseLimit reads them.
func (l Limit) String() string {
	return fmt.Sprintf("%d/%s", l.Count, formatWindow(l.Window))
}

// Validate reports the first thing that is wrong with the limit.
func (l Limit) Validate() error {
	switch {
	case l.Count < 1 || l.Count > MaxCount:
		return fmt.Errorf("count %d is not between 1 and %d", l.Count, int64(MaxCount))
	case l.Window < MinWindow || l.Window > MaxWindow:
		return fmt.Errorf("window %s is not between 1ms and 366d", formatWindow(l.Window))
	case l.Window%time.Millisecond != 0:
		return fmt.Errorf("window %s is not a whole number of milliseconds", l.Window)
	case l.Buckets < 0 || l.Buckets > MaxBuckets:
		return fmt.Errorf("buckets %d is not between 1 and %d", l.Buckets, MaxBuckets)
	case int64(l.Buckets) > l.Window.Milliseconds():
		return fmt.Errorf("%d buckets would each be shorter than a millisecond", l.Buckets)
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
			if earlier.Window == l.Window {
				return fmt.Errorf("limits %s and %s have the same window; keep one", earlier, l)
			}
		}
	}
	return nil
}
