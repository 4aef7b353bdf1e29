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
	// Special names a log that does not slide. It is InFlight, whose Window is a
	// lease, or a lower number for one calendar period, of which Window is what is
	// left and Tick what has passed.
	Special Micros
}

// InFlight is the log of slots, each an entry of its own until it is released.
const InFlight Micros = -1

// periodGrace keeps a period's log for callers whose wall clocks are behind.
const periodGrace = 3600 * Second

// Log is the name of the limit's log within its key.
func (l *Limit) Log() Micros {
	if l.Special != 0 {
		return l.Special
	}
	return l.Window
}

// Calendar reports whether the limit is for one calendar period.
func (l *Limit) Calendar() bool { return l.Special < InFlight }

// Reach is how far back admissions count.
func (l *Limit) Reach() Micros {
	if l.Calendar() {
		return l.Tick
	}
	return l.Window
}

// expiry is when an admission made at the given time stops counting.
func (l *Limit) expiry(admitted Micros) Micros {
	if l.Calendar() {
		return admitted + l.Window + periodGrace
	}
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
	Peek             // answer as Take would, and charge nothing
	Charge           // charge whether or not there is room
	Renew            // trade the slot of a receipt for a new one

	// These answer as a Peek at cost 1 would afterwards.
	Record  // charge all but slots, whether or not there is room
	Release // cancel the slot of a receipt
	Refund  // cancel the cost of the newest admissions
	Undo    // cancel the cost of the admission that gave a receipt
	Reset   // cancel everything
	opCount
)

// Frees reports whether the operation gives quota back.
func (op Op) Frees() bool { return op >= Release }

// OnceOnly reports whether applying the operation twice would create quota.
func (op Op) OnceOnly() bool { return op >= Refund }

// A Query is one step on one key. Its limits have distinct logs, and there
// is at least one.
type Query struct {
	Op        Op
	Rule, Key string
	Cost      int64
	Limits    []Limit
	// Undoable asks for a receipt of all that is charged. A slot always gets one. On a
	// Peek it says that such a charge is to follow, so new windows are started for good.
	Undoable bool
	Receipt  string
}

// AsPeek returns the query as a Peek that changes nothing.
func (q *Query) AsPeek() Query {
	peek := *q
	peek.Op, peek.Undoable = Peek, false
	return peek
}

func (q *Query) onlyLooks() bool { return q.Op == Peek && !q.Undoable }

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
	// Receipt names the entries that were charged.
	Receipt string
}

// Bounds on one query and on one key.
const (
	MaxLimits  = 8
	MaxWindows = 32
)

func (op Op) String() string {
	return [...]string{"allow", "peek", "charge", "renew", "record", "release", "refund", "undo", "reset"}[op]
}
