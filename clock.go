package ringfence

import "time"

// A Clock stands in for real time in tests. It is safe for concurrent use.
type Clock interface {
	// Elapsed is the time since any fixed moment, and never steps back.
	// Sliding windows follow it.
	Elapsed() time.Duration
	// Wall is the date, which may be set to anything.
	Wall() time.Time
}
