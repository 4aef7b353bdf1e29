package peer

import (
	"slices"
	"strings"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/internal/degraded"
	"github.com/ringfence-go/ringfence/internal/wire"
	"github.com/ringfence-go/ringfence/window"
)

// The messages on the path of a call have a codec of their own, for speed:
//
//	Call    Ticket, Order, query          Copy, Behind  Ticket, Commit
//	Offer   Ticket, Order, age, one key   Answer        caller, call id, Result
//	Dismiss room                          Wake          caller, room, serial
//	Recall  rule, key, and the call id and mark of each loan
//
// Each of them, and each query, Commit and Result within, ends in tagged fields.

const (
	// MaxCallLife bounds how long a peer can make this node remember a call.
	MaxCallLife = 3600 * window.Second
	// FirstOfferID sets the ids of offers apart from those of calls, as they stay open for longer.
	FirstOfferID  = 1 << 62
	firstOriginID = 2 * FirstOfferID
	// originLife outlasts the time in which a client repeats a call.
	originLife = 6 * window.Second
)

// A Ticket identifies a call, and says how the answer gets back.
type Ticket struct {
	Caller ID
	Via    ID // the relay, if the caller needs one
	ID     uint64
	// Floor is the caller's oldest open call in this partition.
	Floor uint64
	// Life is how much longer the caller will wait.
	Life   window.Micros
	Origin behalf.Origin
}

// OfOrigin is the ticket that the call would have, had its client asked the owner itself.
func (t *Ticket) OfOrigin() Ticket {
	o := &t.Origin
	return Ticket{Caller: ID(o.Client), ID: firstOriginID + o.ID%FirstOfferID, Floor: firstOriginID + o.Floor%FirstOfferID, Life: max(t.Life, originLife)}
}

// Append encodes the ticket.
func (t *Ticket) Append(b *wire.Buffer) {
	b.Fixed(uint64(t.Caller))
	b.Uint(uint64(t.Via))
	b.Uint(t.ID)
	b.Uint(t.ID - t.Floor)
	b.Uint(uint64(min(t.Life, MaxCallLife)))
	o := &t.Origin
	if b.Bool(o.Client != 0); o.Client != 0 {
		b.Fixed(o.Client)
		b.Uint(o.Stream)
		b.Uint(o.ID)
		b.Uint(o.Floor)
		b.Bool(o.Repeated)
		b.Bool(o.Voids)
	}
}

// ReadTicket undoes Append.
func ReadTicket(r *wire.Reader) (t Ticket) {
	t.Caller, t.Via, t.ID = ID(r.Fixed()), ID(r.Uint()), r.Uint()
	t.Floor, t.Life = t.ID-r.UpTo(t.ID), window.Micros(r.UpTo(uint64(MaxCallLife)))
	if r.Bool() {
		t.Origin = behalf.Origin{Client: r.Fixed(), Stream: r.Uint(), ID: r.Uint(), Floor: r.Uint(), Repeated: r.Bool(), Voids: r.Bool()}
	}
	return t
}

// An Order is what a call asks beyond its query.
type Order struct {
	degraded.Fallback
	// Repeated means that an earlier try may have been applied.
	Repeated bool
	// No try was made before FirstTerm.
	FirstTerm uint64
}

// Append encodes the order.
func (o Order) Append(b *wire.Buffer) {
	b.Byte(byte(o.Policy))
	b.Bool(o.Shadow)
	b.Uint(uint64(o.AcceptLossAfter))
	b.Bool(o.Repeated)
	b.Uint(o.FirstTerm)
}

// ReadOrder undoes Append.
func ReadOrder(r *wire.Reader) Order {
	f := degraded.Fallback{Policy: ringfence.Policy(r.Byte()), Shadow: r.Bool(), AcceptLossAfter: window.Micros(r.UpTo(1 << 50))}
	return Order{Fallback: f, Repeated: r.Bool(), FirstTerm: r.Uint()}
}

// fieldTurn ends the call of a waiter.
const fieldTurn = 1

// AppendTurn encodes nothing unless the call is a waiter's.
func AppendTurn(b *wire.Buffer, turn behalf.Turn) {
	if turn.Room != 0 {
		start := b.OpenField(fieldTurn)
		b.Fixed(turn.Room)
		b.Uint(turn.Serial)
		b.Uint(uint64(turn.Age))
		b.Uint(uint64(turn.Patience))
		b.Close(start)
	}
}

// ReadTurn reads the tagged fields of a call.
func ReadTurn(r *wire.Reader) (turn behalf.Turn) {
	const longest = 1 << 58
	for r.More() {
		if f := r.Field(); f.Number == fieldTurn {
			in := wire.NewReader(f.Bytes)
			turn = behalf.Turn{Room: in.Fixed(), Serial: in.Uint(), Age: window.Micros(in.UpTo(longest)), Patience: window.Micros(in.UpTo(longest))}
			if in.Err() != nil {
				r.Fail()
			}
		}
	}
	return turn
}

// A Cause says why an answer is not exact.
type Cause uint8

// The causes. With those from Unanswered on there is no verdict.
const (
	Exact       Cause = iota
	TimedOut          // no answer came in time
	NoMajority        // this node is cut off, or there is no cluster yet
	Lost              // both copies of some of the window are gone
	Full              // memory is short, and the rule has to give way
	Unanswered        // quota was to be freed, and may or may not have been
	Unsupported       // the owner is of an earlier release, and does not know the call
	Stopped           // the node is closed
	Causes            // how many there are
)

func publicCauses() [Unanswered]ringfence.Cause {
	return [...]ringfence.Cause{TimedOut: ringfence.CauseTimeout, NoMajority: ringfence.CauseNoMajority, Lost: ringfence.CauseLost, Full: ringfence.CauseMemory}
}

// Public is for a cause that comes with a verdict.
func (c Cause) Public() ringfence.Cause { return publicCauses()[c] }

// CauseOf undoes Public.
func CauseOf(public ringfence.Cause) Cause {
	if public == "" {
		return Exact
	}
	causes := publicCauses()
	return Cause(slices.Index(causes[:], public))
}

// A Result is the answer to a call.
type Result struct {
	window.Verdict
	Cause Cause
	// Ordered means that the owner has taken a waiter's turn into account.
	Ordered bool
	// Loan is empty unless the owner has made one, as EncodeLoan has it.
	Loan []byte
}

// EncodeLoan says whose call it was for, since a remote client's repeat gets the first answer again.
func EncodeLoan(t *Ticket, loan window.Loan) []byte {
	b := make(wire.Buffer, 0, 64)
	b.Fixed(uint64(t.Caller))
	b.Uint(t.ID)
	b.Uint(uint64(loan.Amount))
	b.Bytes(loan.Marks)
	b.Bytes(loan.Stubs)
	return b
}

// ReadLoan gives a loan of nothing unless it was made for that call.
func ReadLoan(data []byte, caller ID, call uint64) window.Loan {
	r := wire.NewReader(data)
	to, id := ID(r.Fixed()), r.Uint()
	loan := window.Loan{Amount: int64(r.UpTo(1 << 60)), Marks: r.Bytes(), Stubs: r.Bytes()}
	if r.Err() != nil || to != caller || id != call {
		return window.Loan{}
	}
	return loan
}

const (
	fieldReceipt = iota + 1
	fieldOrdered
	fieldPaused
	fieldLoan
	fieldOutdated
	fieldDetail
)

// Append encodes the result.
func (res *Result) Append(b *wire.Buffer) {
	start := b.Open()
	b.Byte(byte(res.Cause))
	b.Bool(res.Allowed)
	b.Bool(res.Crowded)
	b.Byte(res.Tightest)
	b.Uint(uint64(res.Remaining))
	b.Uint(uint64(res.RetryAfter))
	b.Uint(uint64(res.ResetAfter))
	b.TextField(fieldReceipt, res.Receipt)
	b.Flag(fieldOrdered, res.Ordered)
	b.Flag(fieldPaused, res.Paused)
	b.Flag(fieldOutdated, res.Outdated)
	b.TextField(fieldDetail, res.Detail)
	if len(res.Loan) > 0 {
		loan := b.OpenField(fieldLoan)
		b.Raw(res.Loan)
		b.Close(loan)
	}
	b.Close(start)
}

// Decode takes what Append wrote, less its length. An unknown cause counts as a timeout.
func (res *Result) Decode(data []byte) error {
	r := wire.NewReader(data)
	if res.Cause = Cause(r.Byte()); res.Cause >= Stopped {
		res.Cause = TimedOut
	}
	res.Allowed, res.Crowded, res.Tightest = r.Bool(), r.Bool(), r.Byte()
	res.Remaining, res.RetryAfter, res.ResetAfter = int64(r.Uint()), window.Micros(r.Uint()), window.Micros(r.Uint())
	for r.More() {
		switch f := r.Field(); f.Number {
		case fieldReceipt:
			res.Receipt = strings.Clone(f.Text())
		case fieldOrdered:
			res.Ordered = true
		case fieldPaused:
			res.Paused = true
		case fieldOutdated:
			res.Outdated = true
		case fieldDetail:
			res.Detail = string(f.Bytes)
		case fieldLoan:
			res.Loan = slices.Clone(f.Bytes)
		}
	}
	return r.Err()
}

// A Commit is a decided call on its way to the backup.
type Commit struct {
	Result    []byte // as Result.Decode takes it
	Rule, Key string // empty if the backup has no part in it
	Patch     []byte
}

// AppendCommit encodes one.
func AppendCommit(b *wire.Buffer, res *Result, rule, key string, patch []byte) {
	res.Append(b)
	b.Text(rule)
	b.Text(key)
	b.Bytes(patch)
}

// ReadCommit undoes AppendCommit.
func ReadCommit(body []byte) (Commit, error) {
	r := wire.NewReader(body)
	c := Commit{r.Bytes(), r.Text(), r.Text(), r.Bytes()}
	return c, r.SkipFields()
}

// SendAnswer sends an encoded result toward the node that asked, which may be self.
func (s *Step) SendAnswer(h Header, self ID, t *Ticket, result []byte) {
	h.Kind = Answer
	b := s.Begin(h)
	b.Fixed(uint64(t.Caller))
	b.Uint(t.ID)
	b.Bytes(result)
	s.sendBack(self, t)
}

// SendWake asks a node to wake one of a room's waiters.
func (s *Step) SendWake(partition int, self ID, t *Ticket, room, serial uint64) {
	b := s.Begin(Header{Kind: Wake, Partition: partition})
	b.Fixed(uint64(t.Caller))
	b.Fixed(room)
	b.Uint(serial)
	s.sendBack(self, t)
}

// ReadWake undoes SendWake.
func ReadWake(message []byte) (to ID, room, serial uint64, err error) {
	r := wire.NewReader(message)
	ReadHeader(&r)
	to, room, serial = ID(r.Fixed()), r.Fixed(), r.Uint()
	return to, room, serial, r.SkipFields()
}

func (s *Step) sendBack(self ID, t *Ticket) {
	if t.Via != 0 && t.Via != self && t.Caller != self {
		s.Send(t.Via)
	} else {
		s.Send(t.Caller)
	}
}
