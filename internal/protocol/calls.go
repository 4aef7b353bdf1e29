package protocol

import (
	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/wire"
	"github.com/ringfence-go/ringfence/window"
)

// maxOpenCalls bounds one partition's calls in flight. More are degraded.
const maxOpenCalls = 1 << 15

// A Cause says why an answer is not exact.
type Cause uint8

// The causes.
const (
	Exact      Cause = iota
	TimedOut         // no answer came in time
	NoMajority       // this node is cut off, or there is no cluster yet
	Lost             // both copies of some of the window are gone
	Full             // memory is near its cap and the key is new
	Unanswered       // quota was to be freed, and may or may not have been; there is no verdict
	Stopped          // the node is closed, and the verdict means nothing
)

// A Result is the answer to a call.
type Result struct {
	window.Verdict
	Cause Cause
	// Repeats counts how often this node has given this very denial.
	Repeats uint32
}

// A Call is a query in flight. It may be reused once it has ended.
type Call struct {
	Query  window.Query
	Policy ringfence.Policy
	// Done runs once, under the protocol's locks, when Result is set.
	Done   func()
	Result Result

	partition          *partition
	id                 uint64
	madeAt             Now
	deadline, resendAt Micros
	firstStamp         stamp
	tries              int
}

// Tries is how often the call was put to an owner.
func (c *Call) Tries() int { return c.tries }

// DecideAtOnce fills in a zero Result if no other node need be asked: the scope is
// local, this node is a cluster of one, or it knows that the call is denied.
func (c *Core) DecideAtOnce(res *Result, now Now, q *window.Query, policy ringfence.Policy, local bool) (ok bool) {
	p := c.partitionOf(q)
	if !local && !c.alone.Load() && (int64(now.Timers) >= p.denials.until.Load() || !repeatable(q)) {
		return false
	}
	p.lock(now)
	switch ok = true; {
	case local && p.refusesNew(p.local, q):
		*res = byPolicy(policy, Full)
	case local:
		p.local.ApplyInto(&res.Verdict, p.now.Windows, q, nil)
	case p.term.Backup == 0 && p.serving() && (q.Op < window.Renew || p.share.Len() == 0):
		p.decide(res, q, policy, nil)
	default:
		ok = repeatable(q) && p.denials.repeat(res, p.now, q)
	}
	p.unlock()
	return ok
}

// Submit starts a call, which ends within the configured timeout.
func (c *Core) Submit(now Now, call *Call) {
	p := c.partitionOf(&call.Query)
	p.lock(now)
	defer p.unlock()
	call.partition, call.madeAt, call.deadline, call.tries = p, p.now, p.now.Timers+c.cfg.Timeout, 0
	p.calls.add(call)
	if res, done := p.amendShare(&call.Query); done {
		p.end(call, res)
		return
	}
	if p.calls.open > maxOpenCalls {
		p.end(call, p.degrade(call, TimedOut))
		return
	}
	p.pursue(call, false)
}

// Hurry ends a call now, by its policy, unless it has ended already.
func (c *Core) Hurry(now Now, call *Call) {
	p := call.partition
	p.lock(now)
	defer p.unlock()
	if p.calls.get(call.id) == call {
		p.end(call, p.degrade(call, TimedOut))
	}
}

// Abandon ends a call that nobody waits for. It may stay charged.
func (c *Core) Abandon(now Now, call *Call) {
	p := call.partition
	p.lock(now)
	defer p.unlock()
	if p.calls.get(call.id) == call {
		p.end(call, Result{Cause: Stopped})
	}
}

func (p *partition) end(call *Call, res Result) {
	if res.Allowed {
		p.core.noteAdmission(p.now)
	}
	p.calls.remove(call.id)
	p.denials.learn(p.now, call, &res)
	call.Result = res
	call.Done()
}

func (p *partition) resumeCalls(resendAll bool) {
	for id := p.calls.floor; id < p.calls.next(); id = max(id+1, p.calls.floor) {
		if call := p.calls.get(id); call != nil {
			p.pursue(call, resendAll)
		}
	}
	p.calls.trim()
}

// pursue does whatever an open call needs now.
func (p *partition) pursue(call *Call, resend bool) {
	switch {
	case p.stopped:
		p.end(call, Result{Cause: Stopped})
	case p.standing.cutOff:
		p.end(call, p.degrade(call, NoMajority))
	case p.now.Timers >= call.deadline:
		p.end(call, p.degrade(call, TimedOut))
	case p.term.Owner == 0:
	case call.tries == 0 || resend || p.now.Timers >= call.resendAt:
		p.sendCall(call)
	}
}

func (p *partition) sendCall(call *Call) {
	if p.term.Owner == p.self && !p.serving() {
		call.resendAt = 0
		return
	}
	t := p.ticket(call.id, p.calls.floor, call.deadline-p.now.Timers)
	o := order{policy: call.Policy, repeated: call.tries > 0}
	if call.tries == 0 {
		call.firstStamp = p.stamp
	}
	if call.firstStamp.branch == p.stamp.branch {
		o.firstTerm = call.firstStamp.since
	}
	call.tries, call.resendAt = call.tries+1, p.now.Timers+resendAfter*Micros(min(call.tries+1, 2))
	if p.term.Owner == p.self {
		p.serve(&t, o, &call.Query)
		return
	}
	b := p.begin(kindCall)
	t.append(b)
	o.append(b)
	*b = call.Query.Append(*b)
	p.send(p.firstHop(&t))
}

func (p *partition) ticket(id, floor uint64, life Micros) ticket {
	t := ticket{caller: p.self, id: id, floor: floor, life: life}
	if s := p.standing; s.relay != 0 && (!s.live[p.term.Owner] || p.term.Backup != 0 && !s.live[p.term.Backup]) {
		t.via = s.relay
	}
	return t
}

func (p *partition) firstHop(t *ticket) ID {
	if t.via != 0 {
		return t.via
	}
	return p.term.Owner
}

// reply sends a result to the node that asked, which may be this one.
func (p *partition) reply(k kind, t *ticket, res *Result) {
	if t.caller == p.self {
		p.accept(k, t.id, res)
		return
	}
	b := p.begin(k)
	appendID(b, t.caller)
	b.Uint(t.id)
	res.append(b)
	if t.via != 0 && t.via != p.self {
		p.send(t.via)
	} else {
		p.send(t.caller)
	}
}

func (p *partition) onReply(k kind, r *wire.Reader) error {
	t := ticket{caller: readID(r), id: r.Uint()}
	if res := readResult(r); r.Err() == nil {
		p.reply(k, &t, &res)
	}
	return r.Err()
}

func (p *partition) accept(k kind, id uint64, res *Result) {
	if k == kindOfferTaken {
		p.onOfferTaken(id)
	} else if call := p.calls.get(id); call != nil && int(res.Tightest) < len(call.Query.Limits) {
		p.end(call, *res)
	}
}

// A callQueue holds open calls by their consecutive ids.
type callQueue struct {
	slots []*Call // slots[head] has the id floor, and is open unless the queue is empty
	head  int
	floor uint64
	open  int
}

func (q *callQueue) next() uint64 { return q.floor + uint64(len(q.slots)-q.head) }

func (q *callQueue) add(call *Call) {
	if q.head > len(q.slots)/2 {
		n := copy(q.slots, q.slots[q.head:])
		clear(q.slots[n:])
		q.slots, q.head = q.slots[:n], 0
	}
	call.id = q.next()
	q.slots = append(q.slots, call)
	q.open++
}

func (q *callQueue) get(id uint64) *Call {
	if id < q.floor || id >= q.next() {
		return nil
	}
	return q.slots[q.head+int(id-q.floor)]
}

func (q *callQueue) remove(id uint64) {
	q.slots[q.head+int(id-q.floor)] = nil
	q.open--
	for q.head < len(q.slots) && q.slots[q.head] == nil {
		q.head++
		q.floor++
	}
}

// trim gives back the memory of a burst.
func (q *callQueue) trim() {
	if q.open == 0 && cap(q.slots) > 1024 {
		q.slots, q.head = nil, 0
	}
}
