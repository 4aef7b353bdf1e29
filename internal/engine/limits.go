package engine

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/wire"
	"github.com/ringfence-go/ringfence/window"
)

// limits are converted once, but for calendar quotas, which depend on the date.
type limits struct {
	given     []ringfence.Limit // none for a key that is unlimited
	converted []window.Limit
	dated     bool
}

// convert gives an unlimited key a bucket that cannot run out, and that no real limit shares. Its
// calls still go to the owner, which may have a block or an override for it.
func convert(given []ringfence.Limit) *limits {
	if len(given) == 0 {
		return &limits{converted: []window.Limit{{Kind: window.Tokens, Name: window.MaxLimits, Count: ringfence.MaxCount, Burst: ringfence.MaxCount, Window: window.Second}}}
	}
	ls := &limits{given: slices.Clone(given), converted: make([]window.Limit, len(given))}
	for i, l := range given {
		c := window.Limit{Count: l.Count, Window: window.Span(l.Window)}
		switch {
		case l.InFlight:
			c.Kind, c.Window = window.Slots, window.Span(cmp.Or(l.Window, ringfence.DefaultLease))
		case l.Per != 0:
			c.Kind, ls.dated = window.Calendar, true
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

// recentLimits spares most requests that bring their own limits the conversion.
type recentLimits [64]atomic.Pointer[limits]

func (r *recentLimits) convert(given []ringfence.Limit) *limits {
	last := &given[len(given)-1]
	slot := &r[uint64(given[0].Count+last.Count+last.Burst+int64(last.Window)+int64(last.FromDay))*0x9e3779b97f4a7c15>>58]
	ls := slot.Load()
	if ls == nil || !slices.Equal(ls.given, given) {
		ls = convert(given)
		slot.Store(ls)
	}
	return ls
}

// on names each calendar quota's log after the period that holds the date.
func (ls *limits) on(date time.Time) []window.Limit {
	converted := slices.Clone(ls.converted)
	for i, l := range ls.given {
		if l.Per != 0 {
			start, end := l.Around(date)
			c := &converted[i]
			c.Elapsed = window.Span(date.Sub(start))
			c.Window = window.Span(end.Sub(start)) - c.Elapsed
			c.Name = window.PeriodName(int64(l.Per), start.Unix()/60, int64(l.FromDay))
			if l.Per == ringfence.Month {
				_, next := l.Around(end)
				c.Following = window.Span(next.Sub(end))
			}
		}
	}
	return converted
}

// encodeLimits gives the text of an override. Stores keep it, so it may only grow, by fields at the end of a limit.
func encodeLimits(given []ringfence.Limit) string {
	var b wire.Buffer
	for _, l := range given {
		start := b.Open()
		b.Text(l.Name)
		for _, n := range []int64{l.Count, int64(l.Window), int64(l.Buckets), l.Burst, int64(l.Per), int64(l.FromDay)} {
			b.Int(n)
		}
		if b.Bool(l.InFlight); l.Per != 0 {
			b.Text(l.Zone.String())
		}
		b.Close(start)
	}
	return string(b)
}

func decodeLimits(text string) (given []ringfence.Limit, err error) {
	all := wire.NewReader([]byte(text))
	for all.More() && err == nil {
		r := wire.NewReader(all.Bytes())
		l := ringfence.Limit{
			Name: r.Text(), Count: r.Int(), Window: time.Duration(r.Int()), Buckets: int(r.Int()), Burst: r.Int(),
			Per: ringfence.Period(r.Int()), FromDay: int(r.Int()), InFlight: r.Bool(),
		}
		if l.Per != 0 {
			if zone := r.Text(); zone != time.UTC.String() {
				l.Zone, err = ringfence.ParseZone(zone)
			}
		}
		given, err = append(given, l), cmp.Or(err, r.Err())
	}
	return given, cmp.Or(err, all.Err(), ringfence.ValidateLimits(given))
}
