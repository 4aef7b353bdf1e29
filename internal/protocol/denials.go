package protocol

import (
	"slices"
	"sync/atomic"

	"github.com/ringfence-go/ringfence/window"
)

// repeatFor bounds how long quota that was freed on another node goes unseen.
const repeatFor = 100 * window.Millisecond

// denials lets a caller repeat a denial, which has a known end, without asking the
// owner. A key under attack then costs the cluster ten calls a second per node.
type denials struct {
	// until lets other calls pass by without taking the lock twice.
	until atomic.Int64
	known [4]denial
	next  int
	// Calls below this id may have been decided before this node freed quota.
	trustFrom uint64
}

type denial struct {
	rule, key string
	limits    []window.Limit
	verdict   window.Verdict
	heardAt   Micros
	until     Now
	repeats   uint32
}

// repeatable leaves out dearer calls, whose Remaining can rise while they wait,
// and a peek that is made for its own sake.
func repeatable(q *window.Query) bool {
	return q.Cost == 1 && (q.Op == window.Take || q.Op == window.Peek && q.Undoable)
}

func (d *denial) matches(q *window.Query) bool {
	return d.key == q.Key && d.rule == q.Rule && slices.EqualFunc(d.limits, q.Limits, func(a, b window.Limit) bool {
		return a.Count == b.Count && a.Log() == b.Log()
	})
}

func (ds *denials) repeat(res *Result, now Now, q *window.Query) bool {
	for i := range ds.known {
		if d := &ds.known[i]; now.Timers < d.until.Timers && now.Windows < d.until.Windows && d.matches(q) {
			d.repeats++
			res.Verdict, res.Repeats = d.verdict, d.repeats
			res.RetryAfter -= now.Windows - d.heardAt
			res.ResetAfter -= now.Windows - d.heardAt
			return true
		}
	}
	return false
}

// noteAdmission seldom writes, since every core would fight over the word.
func (c *Core) noteAdmission(now Now) {
	if int64(now.Timers-TickEvery) > c.admittedAt.Load() {
		c.admittedAt.Store(int64(now.Timers))
	}
}

// Admitting reports whether this node has lately had a part in an admission.
func (c *Core) Admitting(now Now) bool { return int64(now.Timers-3*TickEvery) < c.admittedAt.Load() }

// learn times a denial from when the call was made: the owner decided no earlier.
func (ds *denials) learn(now Now, call *Call, res *Result) {
	q := &call.Query
	if q.Op.Frees() {
		ds.known, ds.trustFrom = [len(ds.known)]denial{}, call.partition.calls.next()
	}
	if res.Allowed || res.Cause != Exact || res.Crowded || !repeatable(q) || call.id < ds.trustFrom || q.Limits[res.Tightest].Special == window.InFlight {
		return
	}
	i := slices.IndexFunc(ds.known[:], func(d denial) bool { return d.key == q.Key && d.rule == q.Rule })
	if i < 0 {
		i, ds.next = ds.next, (ds.next+1)%len(ds.known)
	}
	until := Now{call.madeAt.Timers + repeatFor, call.madeAt.Windows + min(repeatFor, res.RetryAfter)}
	ds.known[i] = denial{q.Rule, q.Key, q.Limits, res.Verdict, now.Windows, until, 0}
	ds.until.Store(max(ds.until.Load(), int64(until.Timers)))
}
