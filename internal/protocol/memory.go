package protocol

import (
	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/cluster"
)

// A holder's cap stays between these multiples of the configured one.
const leastCap, mostCap = 0.8, 1.5

// Declare says which rules there are, for when memory runs short.
func (c *Core) Declare(rules []ringfence.Rule) { c.budget.Declare(rules) }

// memoryCap follows the number of copies that a holder has. So an owner with few copies does not
// overfill a backup with many, and a member's absence does not change which keys are taken.
// It also leaves time for more holders to be added.
func (c *Core) memoryCap(h *cluster.Holdings) int64 {
	switch {
	case c.standing.Load().CanGrow:
		return int64(float64(c.cfg.MaxBytes) * mostCap)
	case h.Epoch == nil || h.Copies == 0:
		return c.cfg.MaxBytes
	}
	usual := float64(len(c.partitions)) * min(1, 2/float64(max(1, h.Epoch.UsualSize)))
	return int64(float64(c.cfg.MaxBytes) * min(max(leastCap, float64(h.Copies)/usual), mostCap))
}
