package node

import (
	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/ring"
)

// Stats counts the calls that were made on this node, wherever they were decided.
func (n *Node) Stats() ringfence.Stats {
	degradedBy := map[string]int64{}
	for cause := peer.TimedOut; cause < peer.Unanswered; cause++ {
		degradedBy[string(cause.Public())] = n.degraded[cause].Load()
	}
	return ringfence.Stats{Rules: n.engine.RuleStats(), MostDenied: n.engine.MostDenied(), DegradedBy: degradedBy}
}

// Holders names the nodes that hold a key of global scope. Either may be empty.
func (n *Node) Holders(rule, key string) (owner, backup string) {
	if e := n.core.Epoch(); e != nil {
		term := e.Term(ring.Partition(rule, key, ring.Partitions))
		for _, m := range e.Roster {
			switch m.ID {
			case term.Owner:
				owner = m.Name
			case term.Backup:
				backup = m.Name
			}
		}
	}
	return owner, backup
}
