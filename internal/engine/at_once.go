package engine

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/degraded"
	"github.com/ringfence-go/ringfence/window"
)

// chargeAtOnce charges all the parts that need an owner in one round trip, and then those
// that have credit. It does nothing if more than one needs an owner and any of those is scarce:
// a key that is over its limit must not keep taking from the others, even for a moment.
func (e *Engine) chargeAtOnce(ctx context.Context, parts []Call, ds ringfence.Decisions) (tried bool, err error) {
	order, remote := make([]*Call, len(parts)), 0
	for i := range parts {
		p := &parts[i]
		if order[i] = p; !e.store.HasCredit(p) {
			order[i], order[remote], remote = order[remote], p, remote+1
		}
	}
	if remote > 1 {
		if !e.scarcity.hold(e.wall, order[:remote]) {
			return false, nil
		}
		defer e.scarcity.release(order[:remote])
	}
	for i, p := range order {
		if !p.wantsReceipt && (i < len(order)-1 || remote == len(order)) {
			p.keepUndoable()
		}
	}
	decided := remote
	e.decideAll(ctx, order[:remote])
	for _, p := range order[:remote] {
		err = cmp.Or(err, p.Err)
	}
	for passing := !slices.ContainsFunc(order[:remote], (*Call).stops); err == nil && passing && decided < len(order); decided++ {
		err = e.decide(ctx, order[decided])
		passing = !order[decided].stops()
	}
	var charged, denied []int
	for i := range parts {
		if p := &parts[i]; decided == len(order) || slices.Contains(order[:decided], p) {
			if err = cmp.Or(err, p.report(&ds[i])); p.stops() {
				denied = append(denied, i)
			}
		}
	}
	if err == nil && len(denied) == 0 {
		return true, nil
	}
	for i := range parts {
		if parts[i].Allowed && !parts[i].lookingOnly {
			charged = append(charged, i)
		}
	}
	if e.undo(ctx, parts, charged); err != nil {
		return true, err
	}
	return true, e.peekAll(ctx, parts, ds, denied, false)
}

// stops reports whether the answer keeps the other parts from passing.
func (c *Call) stops() bool { return c.refusal != nil || !c.Allowed && !c.Rule.Shadow }

const (
	scarcitySlots = 1 << 12
	// scarceFor is how long a key is looked at first, after an answer that left it little room.
	scarceFor = 2 * time.Second
)

// scarcity knows which keys should not be charged on the off chance. Keys share its slots, which can only cost a look.
type scarcity struct {
	once  sync.Once
	slots *[scarcitySlots]scarcitySlot
}

type scarcitySlot struct {
	// until is in Unix seconds, beside a part of the key's hash.
	until atomic.Uint64
	// held is the cost of the calls that are out now.
	held atomic.Int64
}

func (s *scarcity) slotOf(c *Call) (slot *scarcitySlot, tag uint64) {
	s.once.Do(func() { s.slots = new([scarcitySlots]scarcitySlot) })
	name := degraded.NameOf(&c.Query)
	return &s.slots[name%scarcitySlots], name >> 40 << 40
}

func leastCapacity(q *window.Query) int64 {
	least := q.Limits[0].Capacity()
	for i := range q.Limits {
		least = min(least, q.Limits[i].Capacity())
	}
	return least
}

// hold refuses if a key is scarce, or if the calls that are out have a sixteenth of its limit. It
// also refuses two small limits, on which racing callers would each hold what the other needs.
func (s *scarcity) hold(wall func() time.Time, calls []*Call) bool {
	small := 0
	for i, c := range calls {
		slot, tag := s.slotOf(c)
		held, until, capacity := slot.held.Add(c.Query.Cost), slot.until.Load(), leastCapacity(&c.Query)
		if capacity/8 < c.Query.Cost {
			small++
		}
		if small > 1 || held > c.Query.Cost && held > capacity/16 || until>>40<<40 == tag && int64(until-tag) >= wall().Unix() {
			s.release(calls[:i+1])
			return false
		}
	}
	return true
}

func (s *scarcity) release(calls []*Call) {
	for _, c := range calls {
		slot, _ := s.slotOf(c)
		slot.held.Add(-c.Query.Cost)
	}
}

func (s *scarcity) note(wall func() time.Time, c *Call, d *ringfence.Decision) {
	if !d.Shadow && (!d.Allowed || d.Degraded || d.Remaining <= d.Limit/4) {
		slot, tag := s.slotOf(c)
		slot.until.Store(tag | uint64(max(0, wall().Add(scarceFor+d.RetryAfter).Unix())))
	}
}
