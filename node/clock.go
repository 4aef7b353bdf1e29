package node

import (
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/window"
)

// A clock reads the date once, so that buckets start on round times, and from
// then on counts monotonic time only.
type clock struct {
	started time.Time
	origin  window.Micros
	test    ringfence.Clock
}

func newClock(test ringfence.Clock) clock {
	c := clock{started: time.Now(), test: test}
	c.origin = window.Micros(max(1, c.started.UnixMicro()))
	if test != nil {
		c.origin = window.Micros(max(1, test.Wall().UnixMicro())) - window.Span(test.Elapsed())
	}
	return c
}

func (c *clock) wall() time.Time {
	if c.test != nil {
		return c.test.Wall()
	}
	return time.Now()
}

func (c *clock) now() peer.Now {
	elapsed := window.Span(time.Since(c.started))
	now := peer.Now{Timers: window.Second + elapsed, Windows: c.origin + elapsed}
	if c.test != nil {
		now.Windows = c.origin + window.Span(c.test.Elapsed())
	}
	return now
}
