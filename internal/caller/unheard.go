package caller

import (
	"bytes"
	"slices"
	"strings"

	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/window"
)

// maxDoubtfulAsks bounds those that one partition remembers. The loans of others are written off as spent.
const maxDoubtfulAsks = 64

// A doubtfulAsk is a call for a loan of which some answer may have been lost, as happens in a handoff.
type doubtfulAsk struct {
	id  uint64
	got []byte // the marks of the loan that did arrive
}

func (c *State) noteDoubtfulAsk(call *Call, got []byte) {
	c.doubtful = append(c.doubtful[max(0, len(c.doubtful)+1-maxDoubtfulAsks):], doubtfulAsk{call.id, got})
}

// disown answers the recall of a loan that this node does not have, so that the owner need not wait.
// If it is sure that it never heard of the loan, nothing was spent. Otherwise its repayment was lost, and all may have been.
func (c *State) disown(st *peer.Step, recalled *window.Query, askID uint64, mark []byte) {
	for call := range c.calls.all {
		if credit := call.Query.Credit; call.id == askID || credit != nil && bytes.Contains(credit.Repaid, mark) {
			return // the loan or its repayment is on its way
		}
	}
	repayment := &window.Credit{Repaid: slices.Clone(mark), Spent: window.AllSpent()}
	if slices.ContainsFunc(c.doubtful, func(a doubtfulAsk) bool { return a.id == askID && !bytes.Contains(a.got, mark) }) {
		repayment.Spent = nil
	}
	c.repay(st, window.Query{Rule: strings.Clone(recalled.Rule), Key: strings.Clone(recalled.Key), Limits: window.NoLimits()}, repayment)
}
