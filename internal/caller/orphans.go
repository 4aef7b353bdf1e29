package caller

import (
	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/window"
)

// giveUp ends a call that the owner may yet admit. An orphan then takes its place: it waits
// for the answer, and revokes an admission that nobody will hear of.
func (c *State) giveUp(st *peer.Step, call *Call, res peer.Result) {
	if call.tries == 0 || call.Query.Op != window.Take || !call.Query.Revocable {
		c.end(st, call, res)
		return
	}
	orphan := *call
	orphan.Done, orphan.orphan, orphan.Behalf.Turn.Patience = nil, true, 0
	c.calls.replace(&orphan)
	c.answer(call, res)
}

func (c *State) endOrphan(st *peer.Step, orphan *Call, res *peer.Result) {
	if orphan.Query.Op != window.Take || !res.Allowed || res.Receipt == "" {
		return
	}
	revoke := &Call{Query: orphan.Query.TakingBack(window.Revoke, res.Receipt), Behalf: behalf.Step{Origin: orphan.Behalf.Origin}, orphan: true}
	revoke.Behalf.Origin.Voids = true
	c.Submit(st, revoke)
}
