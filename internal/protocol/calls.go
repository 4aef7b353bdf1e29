package protocol

import (
	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/internal/caller"
	"github.com/ringfence-go/ringfence/internal/degraded"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/ring"
	"github.com/ringfence-go/ringfence/window"
)

func (c *Core) partitionOf(q *window.Query) *partition {
	if q.Op == window.List {
		return c.partitions[q.Cost]
	}
	return c.partitions[ring.Partition(q.Rule, q.Key, len(c.partitions))]
}

// DecideAtOnce fills in a zero Result if no other node need be asked: the scope is local,
// this node is a cluster of one, it has credit, or it knows that the call is denied. In
// those last cases it also says how often it has answered so.
func (c *Core) DecideAtOnce(res *peer.Result, now peer.Now, q *window.Query, by *behalf.Step, f degraded.Fallback, local bool) (ok bool, repeats uint32) {
	p, s := c.partitionOf(q), c.standing.Load()
	if !local && (s.Epoch == nil || len(s.Epoch.Roster) > 1) && (!p.caller.MayHaveCredit() && !p.caller.MayRepeat(now, q) || by.Origin.Repeated) {
		return false, 0
	}
	p.lock(now)
	renews := false
	switch ok = true; {
	case p.stopped:
		ok = false
	case local && p.local.turns.Concerns(q, &by.Turn):
		p.mu.Unlock()
		p.decideLocalInTurn(res, now, q, f, &by.Turn)
		return true, 0
	case local:
		p.local.decide(res, p.now.Windows, q, f)
	case p.standing == c.standing.Load() && p.replica.ServesAlone(p.now.Windows, q, &by.Turn) && p.caller.Share.Admitted.Len() == 0:
		p.replica.Decide(res, p.now.Windows, q, f, nil)
	default:
		if repeats, renews = p.caller.Spend(&res.Verdict, p.now, q, by); repeats == 0 && p.caller.MayRepeat(now, q) {
			repeats = p.caller.Repeat(&res.Verdict, p.now, q, &by.Turn)
			res.Ordered = repeats > 0
		}
		ok = repeats > 0
	}
	p.appendEntries()
	p.mu.Unlock()
	if renews {
		st := p.begin(now)
		p.caller.RenewLoan(&st.Step, q)
		p.finish(st)
	}
	return ok, repeats
}

func (p *partition) decideLocalInTurn(res *peer.Result, now peer.Now, q *window.Query, f degraded.Fallback, turn *behalf.Turn) {
	st := p.begin(now)
	defer p.finish(st)
	inTurn := *q
	if turn.Room != 0 && !p.local.table.Lacks(st.Now.Windows, q) {
		inTurn.Ahead = p.local.turns.Ahead(st.Now.Timers, q, turn)
	}
	p.local.decide(res, st.Now.Windows, &inTurn, f)
	p.local.turns.Note(&st.Step, p.core.cfg.Self.ID, 0, q, turn, res)
}

// HasCredit reports whether DecideAtOnce would now admit a query from a loan.
func (c *Core) HasCredit(now peer.Now, q window.Query, by *behalf.Step) bool {
	p := c.partitionOf(&q)
	if !p.caller.MayHaveCredit() || q.Reserve {
		return false
	}
	q.Op, q.Glance = window.Peek, true
	p.lock(now)
	defer p.mu.Unlock()
	spends, _ := p.caller.Spend(&window.Verdict{}, p.now, &q, by)
	return spends > 0
}

// Submit starts a call, which ends within the configured timeout. Its Done runs with no lock held.
func (c *Core) Submit(now peer.Now, call *caller.Call) { c.onCall(now, call, (*caller.State).Submit) }

// Overloaded reports whether a call that can wait so long had better be shed.
func (c *Core) Overloaded(now peer.Now, patience window.Micros) bool {
	return c.load.Sheds(now.Timers, patience)
}

// Shed is Submit for a call that is to be answered by its policy at once.
func (c *Core) Shed(now peer.Now, call *caller.Call) { c.onCall(now, call, (*caller.State).Shed) }

// Hurry ends a call now, by its policy, unless it has ended already.
func (c *Core) Hurry(now peer.Now, call *caller.Call) { c.onCall(now, call, (*caller.State).Hurry) }

// Abandon ends a call that nobody waits for.
func (c *Core) Abandon(now peer.Now, call *caller.Call) { c.onCall(now, call, (*caller.State).Abandon) }

func (c *Core) onCall(now peer.Now, call *caller.Call, input func(*caller.State, *peer.Step, *caller.Call)) {
	p := c.partitionOf(&call.Query)
	st := p.begin(now)
	input(p.caller, &st.Step, call)
	p.finish(st)
}

// Dismiss ends the places that a room's waiters have in one partition.
func (c *Core) Dismiss(now peer.Now, partition int, gone uint64) {
	p := c.partitions[partition]
	st := p.begin(now)
	defer p.finish(st)
	p.local.turns.Evict(&st.Step, func(_ peer.ID, room uint64) bool { return room == gone })
	p.caller.Dismiss(&st.Step, gone)
}
