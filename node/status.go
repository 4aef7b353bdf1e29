package node

import (
	"strings"

	"github.com/ringfence-go/ringfence/internal/cluster"
	"github.com/ringfence-go/ringfence/internal/protocol"
	"github.com/ringfence-go/ringfence/window"
)

const stalledAfter = 10 * window.Second

// Status is one node's picture of the cluster.
type Status struct {
	Name string `json:"name"`
	// Holder means that this node holds counts.
	Holder bool `json:"holder"`
	// Ready is true from when WaitReady returns until Close.
	Ready bool `json:"ready"`
	// Answering means that calls should be sent here: the node is Ready, or it has restarted
	// with others that wait for one more, and gives degraded answers meanwhile.
	Answering bool `json:"answering"`
	// Stalled means that some partition has made no progress for ten seconds, so calls on it hang.
	Stalled bool `json:"stalled,omitempty"`
	// Settled means that every partition has its owner and its backup, with
	// complete copies: the cluster can afford to lose a node.
	Settled bool `json:"settled"`
	// Waiting says why the node has no exact answers, or is not a member.
	Waiting string `json:"waiting,omitempty"`
	// Epoch counts the changes of membership. It is zero before founding.
	Epoch uint64 `json:"epoch"`
	// Members are the live ones: the holders, oldest first, and then the callers by
	// name. Absent ones are holders that are out of reach.
	Members []Member `json:"members"`
	Absent  []Member `json:"absent,omitempty"`
	// Recovering counts this node's partitions that wait for a copy, and Lost
	// those that lack one for good unless a node in Awaited returns. A loss is
	// no longer counted once it is older than every window.
	Recovering int      `json:"recovering"`
	Lost       int      `json:"lost"`
	Awaited    []string `json:"awaited,omitempty"`
	// LostLocal means that counts of local scope are lost.
	LostLocal bool `json:"lost_local,omitempty"`
	// Keys and MemoryBytes describe what this node holds, as owner or backup.
	Keys        int   `json:"keys"`
	MemoryBytes int64 `json:"memory_bytes"`
	MemoryCap   int64 `json:"memory_cap"`
	// MemoryByRule has the largest first.
	MemoryByRule []RuleMemory `json:"memory_by_rule,omitempty"`
	// SnapshotFailures counts writes of the journal that failed, and SnapshotsDamaged the files that
	// were set aside at the start.
	SnapshotFailures int64 `json:"snapshot_failures"`
	SnapshotsDamaged int64 `json:"snapshots_damaged"`
}

// RuleMemory is what one rule's counts take at one node. Past 256 undeclared rules, the
// rest are summed under an empty name.
type RuleMemory struct {
	Rule  string `json:"rule"`
	Bytes int64  `json:"bytes"`
	// Full means that memory is short, and this rule takes no new keys.
	Full bool `json:"full,omitempty"`
}

// A Member is a node of the cluster.
type Member struct {
	Name    string `json:"name"`
	Addr    string `json:"addr"`
	Zone    string `json:"zone"`
	Version string `json:"version"`
	// Holder means that it holds counts. Any other member is a caller.
	Holder bool `json:"holder"`
	// Owns and BacksUp count partitions, out of ring.Partitions.
	Owns    int `json:"owns"`
	BacksUp int `json:"backs_up"`
}

// Addr is where peers reach this node, or empty if it has no socket.
func (n *Node) Addr() string { return n.self.Addr }

// Status reports what this node knows now.
func (n *Node) Status() Status {
	s := n.status()
	status := n.ownStatus(s)
	status.Members, status.Absent = members(s.Epoch, s.Live), members(s.Epoch, s.Absent)
	for _, m := range n.core.Callers() {
		if !s.Epoch.Has(m.ID) { // unless it has only just become one
			status.Members = append(status.Members, Member{Name: m.Name, Addr: m.Addr, Zone: m.Zone, Version: m.Version})
		}
	}
	return status
}

// ownStatus leaves out the members.
func (n *Node) ownStatus(s protocol.Status) Status {
	status := Status{
		Name: n.self.Name, Ready: s.Ready && !n.closing.Load(), Settled: s.Settled, Stalled: s.StuckFor > stalledAfter, Waiting: n.waitingFor(s),
		Holder:     s.Epoch.Has(n.self.ID),
		Recovering: s.Recovering, Lost: s.Lost, Awaited: s.Awaited, Keys: s.Keys, MemoryBytes: s.Bytes, MemoryCap: n.cfg.MaxMemory,
		Answering: s.Answering && !n.closing.Load(), LostLocal: s.LocalLostUntil != 0,
	}
	for _, use := range s.Uses {
		status.MemoryByRule = append(status.MemoryByRule, RuleMemory{use.Rule, use.Bytes, use.Refused})
	}
	if s.Epoch != nil {
		status.Epoch = s.Epoch.Number
	}
	if n.journal != nil {
		status.SnapshotFailures, status.SnapshotsDamaged = n.journal.failures.Load(), n.journal.damaged.Load()
	}
	return status
}

func members(e *cluster.Epoch, of []cluster.Member) []Member {
	list := make([]Member, len(of))
	for i, m := range of {
		list[i] = Member{Name: m.Name, Addr: m.Addr, Zone: m.Zone, Version: m.Version, Holder: true}
		for p := range e.Terms {
			switch t := e.Term(p); m.ID {
			case t.Owner:
				list[i].Owns++
			case t.Backup:
				list[i].BacksUp++
			}
		}
	}
	return list
}

func (n *Node) waitingFor(s protocol.Status) string {
	if s.Epoch == nil && n.network != nil {
		if err := n.network.gossip.SeedErrors(); err != nil {
			return s.Waiting + ": " + strings.ReplaceAll(err.Error(), "\n", "; ")
		}
	}
	return s.Waiting
}
