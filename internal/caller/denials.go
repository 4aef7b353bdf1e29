package caller

import (
	"slices"
	"sync/atomic"

	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/window"
)

// repeatFor bounds how long quota that was freed on another node goes unseen.
const repeatFor = 100 * window.Millisecond

// denials lets a caller repeat a denial, which has a known end, without asking the
// owner. A key under attack then costs the cluster ten calls a second per node.
type denials struct {
	known [4]denial
	until atomic.Int64 // the last end of any, away from what every call writes
	next  int
	// Calls below this id may have been decided before this node freed quota.
	trustFrom uint64
}

type denial struct {
	rule, key string
	limits    []window.Limit
	verdict   window.Verdict
	heardAt   window.Micros
	until     peer.Now
	repeats   uint32
	// forWaiters means that it allows for those in line, whom other calls do not mind.
	forWaiters bool
}

// repeatable leaves out dearer calls, whose Remaining can rise while they wait,
// and a peek that is made for its own sake.
func repeatable(q *window.Query) bool {
	return q.Cost == 1 && (q.Op == window.Take || q.Op == window.Peek && q.Reserve)
}

// answers is true for a waiter only if it is new, and would not wait so long.
func (d *denial) answers(now peer.Now, q *window.Query, turn *behalf.Turn) bool {
	if turn.Room == 0 && d.forWaiters || turn.Room != 0 && (turn.Age > 0 || d.verdict.RetryAfter-(now.Windows-d.heardAt) < turn.Patience) {
		return false
	}
	if q.For > 0 && !d.verdict.Paused { // this call is to lock the key out
		return false
	}
	return d.key == q.Key && d.rule == q.Rule && slices.EqualFunc(d.limits, q.Limits, func(a, b window.Limit) bool { return a.SameRule(b) && a.Name == b.Name })
}

// MayRepeat is false if Repeat would be. It lets most calls pass by without the lock.
func (c *State) MayRepeat(now peer.Now, q *window.Query) bool {
	return int64(now.Timers) < c.denials.until.Load() && repeatable(q)
}

// Repeat gives a denial that is known to hold, and says how often it has. That is zero if there is none.
func (c *State) Repeat(v *window.Verdict, now peer.Now, q *window.Query, turn *behalf.Turn) (repeats uint32) {
	for i := range c.denials.known {
		if d := &c.denials.known[i]; now.Timers < d.until.Timers && now.Windows < d.until.Windows && repeatable(q) && d.answers(now, q, turn) {
			d.repeats++
			*v = d.verdict
			v.RetryAfter -= now.Windows - d.heardAt
			v.ResetAfter -= now.Windows - d.heardAt
			return d.repeats
		}
	}
	return 0
}

// learn times a denial from when the call was made: the owner decided no earlier.
func (c *State) learn(now peer.Now, call *Call, res *peer.Result) {
	ds, q := &c.denials, &call.Query
	if q.Op == window.Repay || q.Op == window.Usage || q.Op == window.List || res.Outdated {
		return
	}
	frees := q.Op != window.Take && q.Op.Traits().Frees
	if frees {
		ds.known, ds.trustFrom = [len(ds.known)]denial{}, c.calls.next()
	}
	// A waiter may be denied for those who are ahead of it.
	if frees || res.Cause == peer.Exact && (res.Allowed || call.Behalf.Turn.Room == 0 && call.id >= ds.trustFrom) {
		c.Share.Learn(call.madeAt.Windows, q, &res.Verdict, c.Partitions)
	}
	if res.Allowed && q.Op == window.Peek { // its caller will expect to pass
		ds.forget(q)
	}
	if res.Allowed || res.Cause != peer.Exact || res.Crowded || !repeatable(q) || call.id < ds.trustFrom || q.Limits[res.Tightest].Kind == window.Slots {
		return
	}
	i := slices.IndexFunc(ds.known[:], func(d denial) bool { return d.key == q.Key && d.rule == q.Rule })
	if i < 0 {
		i, ds.next = ds.next, (ds.next+1)%len(ds.known)
	}
	until := peer.Now{Timers: call.madeAt.Timers + repeatFor, Windows: call.madeAt.Windows + min(repeatFor, res.RetryAfter)}
	var repeats uint32
	if old := &ds.known[i]; old.key == q.Key && now.Timers < old.until.Timers {
		repeats = old.repeats
	}
	ds.known[i] = denial{q.Rule, q.Key, q.Limits, res.Verdict, now.Windows, until, repeats, call.Behalf.Turn.Room != 0}
	ds.until.Store(max(ds.until.Load(), int64(until.Timers)))
}

func (ds *denials) forget(q *window.Query) {
	for i := range ds.known {
		if d := &ds.known[i]; d.key == q.Key && d.rule == q.Rule {
			*d = denial{}
		}
	}
}
