package limitertest

import (
	"sync/atomic"
	"time"
)

// A Clock is a ringfence.Clock that moves only when told to.
type Clock struct {
	start            time.Time
	elapsed, stepped atomic.Int64
}

// NewClock starts at the given date.
func NewClock(start time.Time) *Clock { return &Clock{start: start} }

// Start is a midnight in UTC, so that buckets begin with a test.
func Start() time.Time { return time.Date(2030, time.January, 7, 0, 0, 0, 0, time.UTC) }

// Elapsed is the time since the start.
func (c *Clock) Elapsed() time.Duration { return time.Duration(c.elapsed.Load()) }

// Wall is the date.
func (c *Clock) Wall() time.Time { return c.start.Add(c.Elapsed() + time.Duration(c.stepped.Load())) }

// Set lets time pass until the given time after the start.
func (c *Clock) Set(elapsed time.Duration) { c.elapsed.Store(int64(elapsed)) }

// Advance lets time pass.
func (c *Clock) Advance(d time.Duration) { c.elapsed.Add(int64(d)) }

// StepWall changes the date without any time passing.
func (c *Clock) StepWall(d time.Duration) { c.stepped.Add(int64(d)) }
