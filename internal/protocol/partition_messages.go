package protocol

import (
	"math"
	"strings"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/wire"
	"github.com/ringfence-go/ringfence/window"
)

// These follow the kind with a partition and a stamp.
const (
	kindCall       kind = iota + firstPartitionKind // caller to owner
	kindCopy                                        // owner to backup
	kindHoles                                       // backup to owner, when a copy does not fit
	kindAnswer                                      // backup or owner to caller
	kindOffer                                       // any node to owner
	kindOfferCopy                                   // owner to backup
	kindOfferTaken                                  // backup to the node that offered
	kindFetch                                       // new holder to former holder
	kindChunk                                       // and back

	firstPartitionKind = 16
	// FirstForeignKind and above are free for a driver's own messages.
	FirstForeignKind = 128
)

// maxCallLife bounds how long a peer can make this node remember a call.
const maxCallLife = 3600 * window.Second

// A stamp identifies the term that a message was sent in.
type stamp struct {
	branch uint32
	since  uint64
}

func appendHeader(b *wire.Buffer, k kind, partition int, s stamp) {
	b.Byte(byte(k))
	b.Len(partition)
	b.Fixed(uint64(s.branch)<<32 | s.since&math.MaxUint32)
}

func readHeader(r *wire.Reader) (kind, stamp) {
	k, _, s := kind(r.Byte()), r.Uint(), r.Fixed()
	return k, stamp{uint32(s >> 32), s & math.MaxUint32}
}

// A ticket identifies a call, and says how the reply gets back.
type ticket struct {
	caller ID
	via    ID // the relay, if the caller needs one
	id     uint64
	// floor is the caller's oldest open call in this partition.
	floor uint64
	// life is how much longer the caller will wait.
	life Micros
}

func (t *ticket) append(b *wire.Buffer) {
	appendID(b, t.caller)
	b.Uint(uint64(t.via))
	b.Uint(t.id)
	b.Uint(t.id - t.floor)
	b.Uint(uint64(min(t.life, maxCallLife)))
}

func readTicket(r *wire.Reader) (t ticket) {
	t.caller, t.via, t.id = readID(r), ID(r.Uint()), r.Uint()
	t.floor, t.life = t.id-r.UpTo(t.id), Micros(r.UpTo(uint64(maxCallLife)))
	return t
}

// An order is what a call asks beyond its query.
type order struct {
	policy ringfence.Policy
	// repeated means that an earlier try may have been applied.
	repeated bool
	// No try was made before firstTerm.
	firstTerm uint64
}

func (o order) append(b *wire.Buffer) {
	b.Byte(byte(o.policy))
	b.Bool(o.repeated)
	b.Uint(o.firstTerm)
}

func readOrder(r *wire.Reader) order {
	return order{policy: ringfence.Policy(r.UpTo(uint64(ringfence.Allow))), repeated: r.Bool(), firstTerm: r.Uint()}
}

func (res *Result) append(b *wire.Buffer) {
	b.Byte(byte(res.Cause))
	b.Bool(res.Allowed)
	b.Bool(res.Crowded)
	b.Byte(res.Tightest)
	b.Uint(uint64(res.Remaining))
	b.Uint(uint64(res.RetryAfter))
	b.Uint(uint64(res.ResetAfter))
	b.Text(res.Receipt)
}

func readResult(r *wire.Reader) (res Result) {
	res.Cause = Cause(r.UpTo(uint64(Stopped - 1)))
	res.Allowed, res.Crowded, res.Tightest = r.Bool(), r.Bool(), r.Byte()
	res.Remaining, res.RetryAfter, res.ResetAfter = int64(r.Uint()), Micros(r.Uint()), Micros(r.Uint())
	res.Receipt = strings.Clone(r.Text())
	return res
}

// A commit is a decided call on its way to the backup.
type commit struct {
	result    Result
	rule, key string
	patch     []byte // in a message of kindHoles, the holes instead
}

func (c *commit) append(b *wire.Buffer) {
	c.result.append(b)
	if len(c.patch) > 0 {
		b.Text(c.rule)
		b.Text(c.key)
		b.Raw(c.patch)
	}
}

func readCommit(body []byte) (c commit, err error) {
	r := wire.NewReader(body)
	if c.result = readResult(&r); r.More() {
		c.rule, c.key, c.patch = r.Text(), r.Text(), r.Rest()
	}
	return c, r.Err()
}

func appendPosition(b *wire.Buffer, at window.Position) {
	b.Uint(uint64(at.Records))
	b.Uint(uint64(at.Segments))
}

func readPosition(r *wire.Reader) window.Position {
	return window.Position{Records: uint32(r.UpTo(math.MaxUint32)), Segments: uint32(r.UpTo(math.MaxUint32))}
}
