// Package window keeps sliding-window logs and decides calls against them.
//
// A log is a run of (expiry, cost) entries, named by rule, key and window. It
// is made of segments, each appended to by one table only, so copies merge
// without conflict: different segments add up, and within a segment an entry
// is known by its index. Merging twice changes nothing.
//
// The package has no clock, lock or I/O. Time is an argument, and must not run
// backwards by more than a caller is willing to wait extra.
package window

import "time"

// Micros is an instant on one table's clock, or a span, in microseconds.
type Micros int64

// Common spans.
const (
	Millisecond Micros = 1000
	Second             = 1000 * Millisecond
)

// Span converts a duration, rounding toward zero.
func Span(d time.Duration) Micros { return Micros(d.Microseconds()) }

// Duration converts a span.
func (m Micros) Duration() time.Duration { return time.Duration(m) * time.Microsecond }

// A Limit admits at most Count in any span of one Window.
type Limit struct {
	Count  int64
	Window Micros
	// Tick is the width of a bucket. Zero keeps an exact log.
	Tick Micros
}

// expiry is when an admission made at the given time stops counting.
func (l Limit) expiry(admitted Micros) Micros {
	if l.Tick > 0 {
		if past := (admitted%l.Tick + l.Tick) % l.Tick; past > 0 {
			admitted += l.Tick - past
		}
	}
	return admitted + l.Window
}

// Op says what a query does.
type Op uint8

// The operations.
const (
	Take   Op = iota // charge if every limit has room
	Peek             // answer as Take would, and change nothing
	Charge           // charge whether or not there is room
	opCount
)

// A Query is one step on one key. Its limits have distinct windows, and there
// is at least one.
type Query struct {
	Op        Op
	Rule, Key string
	Cost      int64
	Limits    []Limit
}

// A Verdict describes the tightest limit of a query, after the step.
type Verdict struct {
	Allowed bool
	// Crowded means that nothing was decided, because the key would have had
	// more than MaxWindows logs.
	Crowded bool
	// Tightest is an index into the query's limits.
	Tightest               uint8
	Remaining              int64
	RetryAfter, ResetAfter Micros
}

// Bounds on one query and on one key.
const (
	MaxLimits  = 8
	MaxWindows = 32
)
