package node

import (
	"slices"
	"strings"
	"time"

	"github.com/ringfence-go/ringfence/internal/cluster"
	"github.com/ringfence-go/ringfence/internal/protocol"
)

// Status is one node's picture of the cluster.
type Status struct {
	Name string `json:"name"`
	// Ready is true from when WaitReady returns until Close.
	Ready bool `json:"ready"`
	// Stalled means that some partition has not got on for ten seconds, so calls on it hang.
	Stalled bool `json:"stalled,omitempty"`
	// Settled means that every partition has its owner and its backup, with
	// complete copies: the cluster can afford to lose a node.
	Settled bool `json:"settled"`
	// Waiting says why the node has no exact answers, or is not a member.
	Waiting string `json:"waiting,omitempty"`
	// Epoch counts the changes of membership. It is zero before founding.
	Epoch uint64 `json:"epoch"`
	// Members are the live ones, oldest first. Absent ones are still in the
	// roster, but out of reach.
	Members []Member `json:"members"`
	Absent  []Member `json:"absent,omitempty"`
	// Recovering counts this node's partitions that wait for a copy, and Lost
	// those that lack one for good unless a node in Awaited returns.
	Recovering int      `json:"recovering"`
	Lost       int      `json:"lost"`
	Awaited    []string `json:"awaited,omitempty"`
	// Keys and MemoryBytes describe what this node holds, as owner or backup.
	Keys        int   `json:"keys"`
	MemoryBytes int64 `json:"memory_bytes"`
	MemoryCap   int64 `json:"memory_cap"`
	// SnapshotFailures counts writes that failed, and SnapshotsDamaged the files that
	// were set aside at the start.
	SnapshotFailures int64 `json:"snapshot_failures"`
	SnapshotsDamaged int64 `json:"snapshots_damaged"`
}

// A Member is a node in the roster.
type Member struct {
	Name string `json:"name"`
	Addr string `json:"addr"`
	// Owns and BacksUp count partitions, out of ring.Partitions.
	Owns    int `json:"owns"`
	BacksUp int `json:"backs_up"`
}

// Addr is where peers reach this node, or empty if it has no socket.
func (n *Node) Addr() string { return n.self.Addr }

// Status reports what this node knows now.
func (n *Node) Status() Status {
	s := n.core.Status()
	status := Status{
		Name: n.self.Name, Ready: s.Ready && !n.closing.Load(), Settled: s.Settled, Stalled: n.timers.untended.Load() > stalledAfter, Waiting: n.waitingFor(s),
		Members: members(s.Epoch, s.Live), Absent: members(s.Epoch, s.Absent),
		Recovering: s.Recovering, Lost: s.Lost, Awaited: s.Awaited, Keys: s.Keys, MemoryBytes: s.Bytes, MemoryCap: n.cfg.MaxMemory,
	}
	if s.Epoch != nil {
		status.Epoch = s.Epoch.Number
	}
	if n.snapshots != nil {
		status.SnapshotFailures, status.SnapshotsDamaged = n.snapshots.failures.Load(), n.snapshots.damaged.Load()
	}
	return status
}

func members(e *cluster.Epoch, of []cluster.Member) []Member {
	list := make([]Member, len(of))
	for i, m := range of {
		list[i] = Member{Name: m.Name, Addr: m.Addr}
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

// reportWaitAfter keeps the ordinary moments of joining out of the log.
const reportWaitAfter = 2 * time.Second

// An eventLog logs the changes from one status to the next.
type eventLog struct {
	last         protocol.Status
	waitingSince time.Time
	reported     string
}

func (l *eventLog) note(n *Node, s protocol.Status) {
	log := n.cfg.Logger
	if s.Epoch != l.last.Epoch && n.network != nil {
		names := make([]string, len(s.Epoch.Roster))
		for i, m := range s.Epoch.Roster {
			names[i] = m.Name
		}
		log.Info("new epoch", "epoch", s.Epoch.Number, "members", strings.Join(names, ","))
	}
	if s.Lost > 0 && (l.last.Lost == 0 || !slices.Equal(s.Awaited, l.last.Awaited)) {
		log.Error("both copies of some counts are gone; answers on them are degraded for one window, or until these nodes return or the loss is accepted",
			"partitions", s.Lost, "nodes", strings.Join(s.Awaited, ","))
	}
	if s.Full && !l.last.Full {
		log.Warn("memory is near its cap; new keys are refused", "bytes", s.Bytes, "cap", n.cfg.MaxMemory)
	}
	switch {
	case s.Waiting == "" && l.reported != "":
		log.Info("no longer waiting")
		l.reported = ""
	case s.Waiting == "" || l.last.Waiting == "":
		l.waitingSince = time.Now()
	case s.Waiting != l.reported && time.Since(l.waitingSince) > reportWaitAfter:
		log.Warn("waiting", "for", n.waitingFor(s))
		l.reported = s.Waiting
	}
	l.last = s
}
