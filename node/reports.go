package node

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/internal/wire"
)

// A Report is one node's account of itself.
type Report struct {
	Status Status          `json:"status"`
	Stats  ringfence.Stats `json:"stats"`
	// Rules has the declared ones only in the report of the node that was asked.
	Rules ringfence.RuleSet `json:"rules"`
}

// Reports asks every live member, and returns this node's first. A member that has
// not answered within a second is left out.
func (n *Node) Reports(ctx context.Context) []Report {
	reports := []Report{{n.Status(), n.Stats(), n.engine.Rules()}}
	if n.network == nil {
		return reports
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	status, expected := n.core.Status(), len(reports[0].Status.Members)
	if !slices.ContainsFunc(reports[0].Status.Members, func(m Member) bool { return m.Addr == n.self.Addr }) {
		expected++
	}
	in, replies := inquiry{n.self.ID, rand.Uint64()}, make(chan Report, expected)
	n.network.inquiries.Store(in.id, replies)
	defer n.network.inquiries.Delete(in.id)
	if status.Calling && len(status.Live) > 0 {
		n.network.Send(status.Live[rand.IntN(len(status.Live))].ID, in.message(kindInquiryForAll, nil))
	} else {
		n.network.inquire(in)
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

// These share the peer streams with the protocol's messages. A caller has no link to
// other callers, so it has a holder ask them and pass their reports on.
const (
	kindInquiry = peer.FirstForeignKind + iota
	kindReport
	kindInquiryForAll
)

type inquiry struct {
	asker peer.ID
	id    uint64
}

func (in inquiry) message(kind byte, body []byte) []byte {
	b := wire.Buffer{kind}
	b.Fixed(uint64(in.asker))
	b.Fixed(in.id)
	return append(b, body...)
}

func (nw *network) inquire(in inquiry) {
	n := nw.node
	for _, m := range append(n.core.Status().Live, n.core.Callers()...) {
		if m.ID != n.self.ID && m.ID != in.asker {
			nw.Send(m.ID, in.message(kindInquiry, nil))
		}
	}
}

func (nw *network) onReportMessage(from peer.ID, message []byte) error {
	r, n := wire.NewReader(message), nw.node
	switch kind, in := r.Byte(), (inquiry{peer.ID(r.Fixed()), r.Fixed()}); {
	case kind == kindInquiryForAll:
		nw.inquire(in)
		fallthrough
	case kind == kindInquiry:
		rules := n.engine.Rules()
		rules.Declared = nil
		body, err := json.Marshal(Report{n.ownStatus(n.status()), n.Stats(), rules})
		nw.Send(from, in.message(kindReport, body))
		return err
	case kind == kindReport && in.asker != n.self.ID:
		nw.Send(in.asker, message)
	case kind == kindReport:
		var report Report
		err := json.Unmarshal(r.Rest(), &report)
		if replies, asked := nw.inquiries.Load(in.id); asked && err == nil {
			select {
			case replies.(chan Report) <- report:
			default:
			}
		}
		return err
	}
	return nil
}
