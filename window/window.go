// Package window keeps each key's admissions, and decides calls against them.
//
// A key has one log per kind of limit. A log is a list of (time, cost) entries, in
// which each admission stands once: a sliding window is only a way of reading it.
//
// One table at a time writes a log, and its copies repeat each change. Every copy
// knows how much each writer has done, so two copies that meet can tell whether one
// holds all of the other. If neither does, one takes the admissions that it lacks.
//
// The package has no clock, lock or I/O. Time is an argument, and must not run
// backwards by more than a caller is willing to wait extra.
package window

import "time"

// Micros is an instant on one clock, or a span, in microseconds.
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

// floor rounds down to a multiple of step, also below zero.
func (m Micros) floor(step Micros) Micros { return m - (m%step+step)%step }

// A Kind is a way of counting.
type Kind uint8

// The kinds of limit.
const (
	Sliding  Kind = iota // an admission counts for one window
	Calendar             // until its period ends
	Slots                // until it is released, or its lease ends
	Tokens               // until the bucket has refilled by as much
	pauses               // no limit has this kind of log, or the next
	overrides
	kindCount
)

// A Limit is what one call is held to.
type Limit struct {
	Kind  Kind
	Count int64
	// Window is the length of a sliding window or of a lease, what is left of a calendar
	// period, or the time in which Count tokens come back.
	Window Micros
	// Grain is the width of a sliding window's buckets. Zero keeps exact times.
	Grain Micros
	// Elapsed is how much of a calendar period has passed, and Following is the length of the next month.
	Elapsed, Following Micros
	// Burst is how many tokens a bucket holds.
	Burst int64
	// Name tells apart the token buckets of one key, and its calendar periods: see PeriodName.
	Name int64
}

// IsBucket reports whether the limit is a token bucket.
func (l Limit) IsBucket() bool { return l.Kind == Tokens }

// SameRule reports whether two limits are the same, but for the date.
func (l Limit) SameRule(o Limit) bool {
	return l == o || l.Kind == Calendar && o.Kind == Calendar && l.Count == o.Count && l.Name&3 == o.Name&3
}

// Capacity is the most that the limit admits at once.
func (l *Limit) Capacity() int64 {
	if l.Kind == Tokens {
		return l.Burst
	}
	return l.Count
}

// Length is the time over which Capacity is admitted.
func (l *Limit) Length() Micros {
	if l.Kind == Tokens {
		return l.refill().timeFor(l.Burst)
	}
	return l.Window + l.Elapsed
}

// Reach is how far back admissions count.
func (l *Limit) Reach() Micros {
	if l.Kind == Calendar {
		return l.Elapsed
	}
	return l.Length()
}

// A Query is one step on one key. It has at least one limit, and no two that are the
// same but for their counts.
type Query struct {
	Op Op
	// Reserve asks for a receipt. A slot always gets one. On a Peek it says that such a
	// charge is to follow, so the key learns of the windows.
	Reserve bool
	// OnlyNamed keeps a Reset from the key's other limits.
	OnlyNamed bool
	// Revocable asks for a receipt that is good for Revoke, and takes no memory.
	Revocable bool
	// Glance says that a Peek need not be exact about what is left, if the cost fits.
	Glance bool
	// Tentative means that any receipt is only for taking it back at once, so a loan will do. It is not encoded.
	Tentative bool
	// DespitePause is for a look by the table's own holder. It is not encoded.
	DespitePause bool
	Rule, Key    string
	Cost         int64
	// Ahead is cost that must fit as well, for others who have waited longer.
	Ahead int64
	// For is the length of a Pause, a Block or an Override. On a call that judges, it is that of
	// the pause which follows a denial, unless the wait would be shorter than Patience.
	For, Patience Micros
	// Override is the text of the one that the limits come from, or of the one to be made.
	Override string
	Limits   []Limit
	Receipt  string
	Credit   *Credit
}

// AsPeek returns the query as a Peek that changes nothing.
func (q *Query) AsPeek() Query {
	peek := *q
	peek.Op, peek.Reserve, peek.For = Peek, false, 0
	return peek
}

// TakingBack returns the query as an Undo or a Revoke of the admission that it got.
func (q *Query) TakingBack(op Op, receipt string) Query {
	back := *q
	back.Op, back.Reserve, back.Receipt, back.Credit, back.For = op, false, receipt, nil, 0
	return back
}

// ListQuery asks one partition, whose number is its Cost, for the exceptions of a rule or of all, on keys with a prefix.
func ListQuery(partition int, rule, prefix string) Query {
	return Query{Op: List, Rule: rule, Key: prefix, Cost: int64(partition), Limits: NoLimits()}
}

// NoLimits is for an operation that reads none, since every query must have one.
func NoLimits() []Limit { return []Limit{{Count: 1, Window: 1}} }

// A Verdict describes the tightest limit of a query, after the step.
type Verdict struct {
	Allowed bool
	// Crowded means that nothing was decided, because the key would have had
	// more than MaxWindows windows, or the table too many overrides.
	Crowded bool
	// Paused means that the key is, so the wait has a known end even under a limit on slots.
	Paused bool
	// Outdated means that nothing was decided, because the key's override is not the query's. It is in Detail, and lasts for ResetAfter.
	Outdated bool
	// FromCredit means that the caller has admitted it from a loan, so any receipt is only good for Revoke. It is not encoded.
	FromCredit bool
	// Tightest is an index into the query's limits.
	Tightest               uint8
	Remaining              int64
	RetryAfter, ResetAfter Micros
	// Receipt names the admission.
	Receipt string
	// Detail is the answer to a Usage or a List.
	Detail string
}

// FitTo makes a verdict describe one of the query's limits. A call that is repeated through
// another node gets its first answer, which may have been under other rules.
func (v *Verdict) FitTo(q *Query) {
	if int(v.Tightest) >= len(q.Limits) {
		v.Tightest = 0
	}
	v.Remaining = min(v.Remaining, q.Limits[v.Tightest].Capacity())
}

// Bounds on one query and on one key.
const (
	MaxLimits  = 8
	MaxWindows = 32

	// maxCost leaves room to add a few such sums in 64 bits.
	maxCost = 1 << 60
	// maxSpan is far above the longest window, and maxTime above any clock's reading.
	maxSpan = 1 << 50
	maxTime = 1 << 58
)
