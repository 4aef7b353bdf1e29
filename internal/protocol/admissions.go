package protocol

import (
	"sync/atomic"

	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/window"
)

// admissions has when this node last had a part in one, for a few groups of partitions.
type admissions [8]atomic.Int64

// note seldom writes, since every core would fight over the word.
func (a *admissions) note(partition int, now window.Micros) {
	if at := &a[partition%len(a)]; int64(now-peer.TickEvery) > at.Load() {
		at.Store(int64(now))
	}
}

// Admitting reports whether this node has lately had a part in admissions on keys far from a query's.
func (c *Core) Admitting(now peer.Now, q *window.Query) bool {
	own := c.partitionOf(q).index % len(c.admissions)
	for group := range c.admissions {
		if group != own && int64(now.Timers-3*peer.TickEvery) < c.admissions[group].Load() {
			return true
		}
	}
	return false
}
