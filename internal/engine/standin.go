package engine

import (
	"time"

	"github.com/ringfence-go/ringfence"
)

// leaveStandIn is for a waiter that would go back and forth between two busy keys for
// ever, because later arrivals take each one while it waits for the other.
func (r *room) leaveStandIn(w *waiter) {
	r.withdrawStandIn(w)
	w.uncall()
	standIn := *w
	w.element.Value, w.standIn, w.heldAt, w.queue = &standIn, &standIn, time.Now(), nil
}

func (r *room) withdrawStandIn(w *waiter) {
	if w.standIn != nil {
		r.remove(w.standIn)
		w.standIn = nil
	}
}

// slower orders limits so that of any two, one may be held for a window of the other.
// A total is never held for a vendor's limit over the same window.
func slower(a, b ringfence.Decision) bool {
	return a.Window > b.Window || a.Window == b.Window && a.Limit <= b.Limit
}
