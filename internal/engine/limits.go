package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/window"
)

// limits are converted once, but for calendar quotas, which depend on the date.
type limits struct {
	converted []window.Limit
	// dated is nil unless there is a calendar quota among them.
	dated []ringfence.Limit
}

func convert(given []ringfence.Limit) limits {
	ls := limits{converted: make([]window.Limit, len(given))}
	for i, l := range given {
		c := window.Limit{Count: l.Count, Window: window.Span(l.Window)}
		switch {
		case l.InFlight:
			c.Kind, c.Window = window.Slots, window.Span(cmp.Or(l.Window, ringfence.DefaultLease))
		case l.Per != 0:
			c.Kind, ls.dated = window.Calendar, slices.Clone(given)
		case l.Burst > 0:
			// Buckets are known by the order of their windows, so that a new rate keeps what is used.
			c.Kind, c.Burst = window.Tokens, l.Burst
			for _, other := range given {
				if other.Burst > 0 && other.Window < l.Window {
					c.Name++
				}
			}
		case l.Buckets > 0:
			c.Grain = c.Window / window.Micros(l.Buckets)
		}
		ls.converted[i] = c
	}
	return ls
}

// on names each calendar quota's log after the period that holds the date.
func (ls limits) on(date time.Time) []window.Limit {
	converted := slices.Clone(ls.converted)
	for i, l := range ls.dated {
		if l.Per != 0 {
			start, end := l.Per.Around(date, l.Zone)
			c := &converted[i]
			c.Elapsed = window.Span(date.Sub(start))
			c.Window = window.Span(end.Sub(start)) - c.Elapsed
			c.Name = max(0, start.Unix()/60)<<2 | int64(l.Per)
		}
	}
	return converted
}
