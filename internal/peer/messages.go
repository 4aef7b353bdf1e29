package peer

import (
	"strings"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/wire"
	"github.com/ringfence-go/ringfence/window"
)

// The messages on the path of a call have a codec of their own, for speed:
//
//	Call    Ticket, Order, query          Copy, Behind  Ticket, Commit
//	Offer   Ticket, Order, age, one key   Answer        caller, call id, Result
//
// Each of them, and each query, Commit and Result within, ends in tagged fields.

const (
	// MaxCallLife bounds how long a peer can make this node remember a call.
	MaxCallLife = 3600 * window.Second
	// FirstOfferID sets the ids of offers apart from those of calls, as they stay open for longer.
	FirstOfferID = 1 << 62
)

// A Ticket identifies a call, and says how the answer gets back.
type Ticket struct {
	Caller ID
	Via    ID // the relay, if the caller needs one
	ID     uint64
	// Floor is the caller's oldest open call in this partition.
	Floor uint64
	// Life is how much longer the caller will wait.
	Life window.Micros
}

// Append encodes the ticket.
func (t *Ticket) Append(b *wire.Buffer) {
	b.Fixed(uint64(t.Caller))
	b.Uint(uint64(t.Via))
	b.Uint(t.ID)
	b.Uint(t.ID - t.Floor)
	b.Uint(uint64(min(t.Life, MaxCallLife)))
}

// ReadTicket undoes Append.
func ReadTicket(r *wire.Reader) (t Ticket) {
	t.Caller, t.Via, t.ID = ID(r.Fixed()), ID(r.Uint()), r.Uint()
	t.Floor, t.Life = t.ID-r.UpTo(t.ID), window.Micros(r.UpTo(uint64(MaxCallLife)))
	return t
}

// An Order is what a call asks beyond its query.
type Order struct {
	Policy ringfence.Policy
	// Repeated means that an earlier try may have been applied.
	Repeated bool
	// No try was made before FirstTerm.
	FirstTerm uint64
}

// Append encodes the order.
func (o Order) Append(b *wire.Buffer) {
	b.Byte(byte(o.Policy))
	b.Bool(o.Repeated)
	b.Uint(o.FirstTerm)
}

// ReadOrder undoes Append.
func ReadOrder(r *wire.Reader) Order {
	return Order{Policy: ringfence.Policy(r.Byte()), Repeated: r.Bool(), FirstTerm: r.Uint()}
}

// A Cause says why an answer is not exact.
type Cause uint8

// The causes. With those from Unanswered on there is no verdict.
const (
	Exact       Cause = iota
	TimedOut          // no answer came in time
	NoMajority        // this node is cut off, or there is no cluster yet
	Lost              // both copies of some of the window are gone
	Full              // memory is near its cap and the key is new
	Unanswered        // quota was to be freed, and may or may not have been
	Unsupported       // the owner is of an earlier release, and does not know the call
	Stopped           // the node is closed
	Causes            // how many there are
)

// A Result is the answer to a call.
type Result struct {
	window.Verdict
	Cause Cause
}

const fieldReceipt = 1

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
		if f := r.Field(); f.Number == fieldReceipt {
			res.Receipt = strings.Clone(f.Text())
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
	if t.Via != 0 && t.Via != self && t.Caller != self {
		s.Send(t.Via)
	} else {
		s.Send(t.Caller)
	}
}
