package caller

import (
	"bytes"
	"slices"

	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/window"
)

// maxDoubtfulAsks bounds those that one partition remembers. The loans of others are written off as spent.
const maxDoubtfulAsks = 64

// A doubtfulAsk is a call for a loan of which some answer may have been lost, as happens in a handoff.
type doubtfulAsk struct {
	id    uint64
	query window.Query
	got   []byte // the marks of the loan that did arrive
}

func (c *State) noteDoubtfulAsk(call *Call, got []byte) {
	c.doubtful = append(c.doubtful[max(0, len(c.doubtful)+1-maxDoubtfulAsks):], doubtfulAsk{call.id, call.Query, got})
}

// disown repays a loan in full if this node is sure that it never heard of it.
func (c *State) disown(st *peer.Step, askID uint64, mark []byte) {
	if i := slices.IndexFunc(c.doubtful, func(a doubtfulAsk) bool { return a.id == askID }); i >= 0 && !bytes.Contains(c.doubtful[i].got, mark) {
		c.repay(st, c.doubtful[i].query, &window.Credit{Repaid: slices.Clone(mark)})
	}
}
