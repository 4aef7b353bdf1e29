// Package caller is the state machine of a node that asks one partition: its open calls,
// the denials that it knows of, and what it admits by itself when no answer comes.
//
// It has no clock, lock or I/O. Each input comes with a peer.Step, which takes the messages.
package caller

import (
	"slices"
	"sync/atomic"

	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/internal/cluster"
	"github.com/ringfence-go/ringfence/internal/degraded"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/internal/wire"
	"github.com/ringfence-go/ringfence/window"
)

// maxOpenCalls bounds one partition's calls in flight. More are degraded.
const maxOpenCalls = 1 << 15

// sweepBudget is how many keys of one table a tick may look at.
const sweepBudget = 256

// A Call is a query in flight. Once it has ended it may be zeroed and used again.
type Call struct {
	Query    window.Query
	Fallback degraded.Fallback
	Behalf   behalf.Step
	// Patience, unless it is zero, is how soon the driver will Hurry the call.
	Patience window.Micros
	// Done is for the driver to run, once the call has ended and Result is set.
	Done   func()
	Result peer.Result

	offer              []byte // in place of a query
	id                 uint64
	madeAt             peer.Now
	deadline, resendAt window.Micros
	firstStamp         peer.Stamp
	tries              int
	hurried            bool
	orphan             bool // nobody waits for it
	// releasedHere means that the slot was one of this node's share.
	releasedHere bool
}

// Tries is how often the call was put to an owner.
func (c *Call) Tries() int { return c.tries }

// Config says who asks.
type Config struct {
	Self                  peer.ID
	Partition, Partitions int
	// Timeout is how long a call waits for an exact answer.
	Timeout window.Micros
	Share   *degraded.Share
	Load    *Load
}

// A State is not safe for concurrent use, but for MayRepeat.
type State struct {
	// A call that is answered from credit reads these alone.
	loans   atomic.Int32 // how many are open
	credits credits

	Config
	standing *cluster.Standing
	term     cluster.Term
	stamp    peer.Stamp
	stopped  bool

	calls, offers callQueue
	doubtful      []doubtfulAsk
	ended         []*Call
	degradedAt    window.Micros
	journal       *window.Journal
	journalField  int
	denials       denials // last, as it is large
}

// New returns a caller that knows of no cluster yet.
func New(cfg Config) *State {
	return &State{Config: cfg, standing: &cluster.Standing{}, offers: callQueue{floor: peer.FirstOfferID}}
}

// TakeEnded appends the calls that have ended since it was last called.
func (c *State) TakeEnded(ended []*Call) []*Call {
	ended = append(ended, c.ended...)
	clear(c.ended)
	c.ended = c.ended[:0]
	return ended
}

// SetStanding asks again if the way to the owner has changed.
func (c *State) SetStanding(st *peer.Step, s *cluster.Standing) {
	term, stamp := s.Term(c.Partition)
	rerouted := s.Relay != c.standing.Relay || len(s.Unreached) > len(c.standing.Unreached) || stamp != c.stamp
	c.standing, c.term, c.stamp = s, term, stamp
	c.pursueAll(st, rerouted)
}

// Tick runs the timers.
func (c *State) Tick(st *peer.Step) {
	c.pursueAll(st, false)
	c.tendCredits(st)
	c.calls.trim()
	c.Share.Sweep(st.Now.Windows, sweepBudget)
	c.forgetShare(st)
}

// Stop ends all calls, present and future.
func (c *State) Stop(st *peer.Step) {
	c.stopped = true
	c.pursueAll(st, false)
}

// Idle reports that Tick has nothing to do.
func (c *State) Idle() bool {
	return c.calls.open+c.offers.open+len(c.credits.all) == 0 && c.Share.Empty()
}

// Survey adds this partition to the node's holdings.
func (c *State) Survey(h *cluster.Holdings) {
	if h.Calls += c.calls.open + int(c.loans.Load()); c.Offering() || c.Share.Unsent.Len() > 0 {
		h.Owed++
	}
}

// Submit starts a call, which ends within the timeout.
func (c *State) Submit(st *peer.Step, call *Call) {
	call.madeAt, call.deadline = st.Now, st.Now.Timers+c.Timeout
	if c.calls.add(call); call.Patience > 0 {
		c.Load.open.Add(1)
	}
	if !call.orphan {
		c.Load.awaited.Add(1)
	}
	switch {
	case c.amendShare(st, call):
	case c.calls.open > maxOpenCalls || call.hurried:
		c.end(st, call, c.degrade(st, call, peer.TimedOut))
	default:
		c.borrow(st.Now, call)
		c.pursue(st, call, false)
	}
}

// Shed answers a call by its policy, and asks nobody.
func (c *State) Shed(st *peer.Step, call *Call) {
	if call.Result.Cause, c.ended = peer.Stopped, append(c.ended, call); !c.stopped {
		call.Result = c.degrade(st, call, peer.TimedOut)
	}
}

// Hurry ends a call now, by its policy, or as soon as it is submitted.
func (c *State) Hurry(st *peer.Step, call *Call) {
	if call.hurried = true; c.calls.get(call.id) == call {
		c.Load.gaveUp(call)
		c.giveUp(st, call, c.degrade(st, call, peer.TimedOut))
	}
}

// Abandon ends a call that nobody waits for. Unless it is Revocable, it may stay charged.
func (c *State) Abandon(st *peer.Step, call *Call) {
	if c.calls.get(call.id) == call {
		c.giveUp(st, call, peer.Result{Cause: peer.Stopped})
	}
}

func (c *State) end(st *peer.Step, call *Call, res peer.Result) {
	if c.calls.remove(call.id); call.Patience > 0 {
		c.Load.ended(call, res.Cause == peer.Exact)
	}
	if c.learn(st.Now, call, &res); call.Query.Credit != nil {
		c.endBorrowing(st, call, &res)
	}
	if call.orphan {
		c.endOrphan(st, call, &res)
	} else {
		c.answer(call, res)
	}
}

func (c *State) answer(call *Call, res peer.Result) {
	c.Load.awaited.Add(-1)
	call.Result, c.ended = res, append(c.ended, call)
}

func (c *State) pursueAll(st *peer.Step, resend bool) {
	for call := range c.calls.all {
		c.pursue(st, call, resend)
	}
	for offer := range c.offers.all {
		if c.reachesOwner() && (resend || st.Now.Timers >= offer.resendAt) {
			c.send(st, offer)
		}
	}
}

func (c *State) reachesOwner() bool { return !c.stopped && !c.standing.CutOff && c.term.Owner != 0 }

// pursue does whatever an open call needs now.
func (c *State) pursue(st *peer.Step, call *Call, resend bool) {
	switch {
	case c.stopped:
		c.end(st, call, peer.Result{Cause: peer.Stopped})
	case c.standing.CutOff && (!call.orphan || c.standing.Leaving): // nobody minds if an orphan waits for the majority
		c.end(st, call, c.degrade(st, call, peer.NoMajority))
	case st.Now.Timers >= call.deadline:
		c.end(st, call, c.degrade(st, call, peer.TimedOut))
	case c.reachesOwner() && (resend || st.Now.Timers >= call.resendAt):
		c.send(st, call)
	}
}

func (c *State) send(st *peer.Step, call *Call) {
	if call.tries == 0 {
		call.firstStamp = c.stamp
	}
	order := peer.Order{Fallback: call.Fallback, Repeated: call.tries > 0}
	if call.firstStamp.Branch == c.stamp.Branch {
		order.FirstTerm = uint64(call.firstStamp.Since)
	}
	call.tries, call.resendAt = call.tries+1, st.Now.Timers+peer.ResendAfter*window.Micros(min(call.tries+1, 2))
	h := peer.Header{Kind: peer.Call, Partition: c.Partition, Stamp: c.stamp}
	t := peer.Ticket{Caller: c.Self, Via: c.relay(), ID: call.id, Floor: c.calls.floor, Life: call.deadline - st.Now.Timers, Origin: call.Behalf.Origin}
	if call.offer != nil {
		h.Kind, t.Floor, t.Life = peer.Offer, c.offers.floor, offerLife
	}
	b := st.Begin(h)
	t.Append(b)
	if order.Append(b); call.offer != nil {
		b.Uint(uint64(st.Now.Windows - call.madeAt.Windows))
		b.Bytes(call.offer)
	} else {
		start := b.Open()
		call.Query.Append(b)
		b.Close(start)
		turn := call.Behalf.Turn
		turn.Age += st.Now.Timers - call.madeAt.Timers
		peer.AppendTurn(b, turn)
	}
	if t.Via != 0 {
		st.Send(t.Via)
	} else {
		st.Send(c.term.Owner)
	}
}

// Dismiss tells the owner that a room's waiters have gone. If that is lost, they miss their turns.
func (c *State) Dismiss(st *peer.Step, room uint64) {
	if c.reachesOwner() {
		st.Begin(peer.Header{Kind: peer.Dismiss, Partition: c.Partition, Stamp: c.stamp}).Fixed(room)
		st.Send(c.term.Owner)
	}
}

// relay is zero unless this node needs one to reach the holders, or gains by one.
func (c *State) relay() peer.ID {
	s := c.standing
	if s.Relay != 0 && (c.Load.funnel.on.Load() || slices.Contains(s.Unreached, c.term.Owner) || slices.Contains(s.Unreached, c.term.Backup)) {
		return s.Relay
	}
	return 0
}

// Receive takes an answer, whatever its stamp, and passes on one for which this node is the relay.
func (c *State) Receive(st *peer.Step, message []byte) error {
	var res peer.Result
	r := wire.NewReader(message)
	peer.ReadHeader(&r)
	to, id, result := peer.ID(r.Fixed()), r.Uint(), r.Bytes()
	switch call := c.calls.get(id); {
	case r.SkipFields() != nil:
		return r.Err()
	case to != c.Self:
		st.Forward(to, message)
	case c.offers.get(id) != nil:
		c.endOffer(id)
	case call != nil:
		if err := res.Decode(result); err != nil {
			return err
		}
		res.FitTo(&call.Query)
		if c.standing.Relay != 0 && call.id%funnelSample == 0 && call.tries == 1 {
			c.Load.funnel.note(st.Now.Timers, st.Now.Timers-call.madeAt.Timers)
		}
		c.end(st, call, res)
	}
	return nil
}
