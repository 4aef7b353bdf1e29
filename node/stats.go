package node

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/internal/wire"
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

// A Report is one node's account of itself.
type Report struct {
	Status Status          `json:"status"`
	Stats  ringfence.Stats `json:"stats"`
}

// Reports asks every live member, and returns this node's first. A member that has
// not answered within a second is left out.
func (n *Node) Reports(ctx context.Context) []Report {
	reports := []Report{{n.Status(), n.Stats()}}
	if n.network == nil {
		return reports
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	members, id := n.core.Status().Live, rand.Uint64()
	replies := make(chan Report, len(members))
	n.network.inquiries.Store(id, replies)
	defer n.network.inquiries.Delete(id)
	expected := 1
	for _, m := range members {
		if m.ID != n.self.ID {
			n.network.Send(m.ID, reportMessage(kindInquiry, id, nil))
			expected++
		}
	}
	for len(reports) < expected && ctx.Err() == nil {
		select {
		case r := <-replies:
			reports = append(reports, r)
		case <-ctx.Done():
		}
	}
	return reports
}

// These share the peer streams with the protocol's messages.
const (
	kindInquiry = peer.FirstForeignKind + iota
	kindReport
)

func reportMessage(kind byte, id uint64, body []byte) []byte {
	b := wire.Buffer{kind}
	b.Fixed(id)
	return append(b, body...)
}

func (nw *network) onReportMessage(from peer.ID, message []byte) error {
	r := wire.NewReader(message)
	kind, id := r.Byte(), r.Fixed()
	if kind > kindReport {
		return nil
	} else if kind == kindInquiry {
		report := Report{nw.node.Status(), nw.node.Stats()}
		report.Status.Members = nil // the asker has its own list
		body, err := json.Marshal(report)
		nw.Send(from, reportMessage(kindReport, id, body))
		return err
	}
	var report Report
	err := json.Unmarshal(r.Rest(), &report)
	if replies, asked := nw.inquiries.Load(id); asked && err == nil {
		select {
		case replies.(chan Report) <- report:
		default:
		}
	}
	return err
}
