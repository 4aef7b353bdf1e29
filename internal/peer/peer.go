// Package peer holds the values that the protocol's state machines exchange, with each
// other and with other nodes.
package peer

import (
	"google.golang.org/protobuf/proto"

	"github.com/ringfence-go/ringfence/internal/wire"
	"github.com/ringfence-go/ringfence/window"
)

// Version changes only if a message, or the hash from key to partition, changes its
// meaning. New fields and new kinds of message need none: a node passes over them.
const Version = 4

// An ID names one boot of a node. Zero means nobody.
type ID uint64

// Now is one instant on a node's two clocks. Both are positive and never step
// back. They differ only under a test clock, which moves windows but must not
// time out leases.
type Now struct {
	Timers, Windows window.Micros
}

// Latest keeps time from running backwards: goroutines read their clocks in any order.
func (n Now) Latest(o Now) Now { return Now{max(n.Timers, o.Timers), max(n.Windows, o.Windows)} }

const (
	// TickEvery is how often a driver runs the timers.
	TickEvery = 50 * window.Millisecond
	// ResendAfter applies to anything that awaits a reply.
	ResendAfter = 300 * window.Millisecond
)

// A Kind is the first byte of a message.
type Kind uint8

// The kinds of message. Those from Call on are for one partition.
const (
	Heartbeat Kind = iota + 1
	Epoch
	Prepare
	Promise
	Accept
	Accepted
	Outbid
)

// These follow the kind with a partition and a Stamp.
const (
	Call    Kind = iota + 32 // caller to owner
	Offer                    // the same, with admissions in place of a query
	Copy                     // owner to backup
	Behind                   // backup to owner, when a copy does not fit
	Answer                   // backup or owner to caller
	Fetch                    // new holder to former holder
	Chunk                    // and back
	Wake                     // owner to a waiter's node
	Dismiss                  // a node to an owner, when a room's waiters have gone
	Recall                   // owner to a node that has a loan

	// FirstForeignKind and above are free for a driver's own messages.
	FirstForeignKind = 128
)

// OfCluster is true for the kinds that no partition has a part in. They need no order with the
// others, and must not wait behind them: a node that is only busy would be taken for dead.
func (k Kind) OfCluster() bool { return k < Call }

// A Stamp identifies the term that a message was sent in.
type Stamp struct{ Branch, Since uint32 }

// A Header starts each message for a partition.
type Header struct {
	Kind      Kind
	Partition int
	Stamp     Stamp
}

// ReadHeader undoes Step.Begin.
func ReadHeader(r *wire.Reader) Header {
	kind, partition, stamp := Kind(r.Byte()), int(r.UpTo(1<<20)), r.Fixed()
	return Header{kind, partition, Stamp{uint32(stamp >> 32), uint32(stamp)}}
}

// A Step is what a partition's state machines are told with each input, and the messages
// that they hand back. A message to their own node is delivered within the step.
type Step struct {
	Now Now
	// Leased means that a majority has lately confirmed this node's epoch.
	Leased bool
	// ChunkAt is when any partition of this node last got a part of a copy.
	ChunkAt window.Micros

	// These are scratch space, for one input at a time.
	Query       window.Query
	Patch, Body []byte

	buffer wire.Buffer
	sends  []send
	taken  int
	began  int
}

type send struct {
	to         ID
	start, end int
}

// Begin starts a message, for Send to finish.
func (s *Step) Begin(h Header) *wire.Buffer {
	s.began = len(s.buffer)
	s.buffer.Byte(byte(h.Kind))
	s.buffer.Len(h.Partition)
	s.buffer.Fixed(uint64(h.Stamp.Branch)<<32 | uint64(h.Stamp.Since))
	return &s.buffer
}

// Send addresses the message that was begun last.
func (s *Step) Send(to ID) { s.sends = append(s.sends, send{to, s.began, len(s.buffer)}) }

// Forward sends a message as it came.
func (s *Step) Forward(to ID, message []byte) {
	s.began = len(s.buffer)
	s.buffer.Raw(message)
	s.Send(to)
}

// Next takes the oldest message, which is valid until Next finds no more.
func (s *Step) Next() (to ID, message []byte, ok bool) {
	if s.taken == len(s.sends) {
		s.buffer, s.sends, s.taken = s.buffer[:0], s.sends[:0], 0
		return 0, nil, false
	}
	m := s.sends[s.taken]
	s.taken++
	return m.to, s.buffer[m.start:m.end:m.end], true
}

// AppendProto appends a message of peerpb. The only thing that could fail is a name that
// is not UTF-8, and names are checked where they enter.
func AppendProto(b []byte, m proto.Message) []byte {
	b, _ = proto.MarshalOptions{}.MarshalAppend(b, m)
	return b
}

// Convert gives a list of IDs as numbers, or the reverse.
func Convert[To, From ~uint64](list []From) (converted []To) {
	for _, item := range list {
		converted = append(converted, To(item))
	}
	return converted
}
