package replica

import (
	"bytes"
	"iter"
	"slices"

	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/internal/wire"
	"github.com/ringfence-go/ringfence/window"
)

// maxRecentBytes bounds what is remembered of one caller in one partition, and
// suits the most that can be open. A call that is repeated after it fell out is charged again.
const maxRecentBytes = 2 << 20

// maxCallers bounds the remote clients that one partition remembers. The calls of others are charged again if repeated.
const maxCallers = 4096

// longestDelay outlasts the time for which a kernel retransmits.
const longestDelay = 20 * 60 * window.Second

// recents remembers how open calls were decided, so that a repeated call gets
// the same answer and is charged once. It goes wherever the copy goes.
type recents struct {
	names   []uint64       // sorted
	callers []callerMemory // one for each name
	// An owner has the record of every open call that was decided in this term or
	// later, committed or not. Only for those does no record mean not applied.
	completeFrom uint64
}

type callerMemory struct {
	caller       peer.ID
	floor        uint64 // calls below this have ended
	highest      uint64 // of the records
	evictedBelow uint64 // open calls below this may have lost their records
	stream       uint64 // the latest of a remote client
	expires      window.Micros
	// records holds an id and a commit for each call, oldest first from start.
	records wire.Buffer
	start   int
	// A fault repeats every open call at once, so the first repeat builds an
	// index of the commits in records[:indexed].
	index   map[uint64][]byte
	indexed int
}

// of returns the memory of a caller's calls, or of its offers, brought up to date with a
// ticket. It is valid until the next call.
func (rs *recents) of(t *peer.Ticket, now window.Micros) *callerMemory {
	i, found := slices.BinarySearch(rs.names, nameOf(t))
	if !found {
		rs.names, rs.callers = slices.Insert(rs.names, i, nameOf(t)), slices.Insert(rs.callers, i, callerMemory{caller: t.Caller})
	}
	m := &rs.callers[i]
	m.floor, m.expires = max(m.floor, t.Floor), max(m.expires, now+t.Life+peer.ResendAfter)
	if m.floor > m.highest {
		m.start = len(m.records)
	}
	for m.start < len(m.records) {
		r := wire.NewReader(m.records[m.start:])
		if id := r.Uint(); id >= m.floor {
			if len(m.records)-m.start <= maxRecentBytes {
				break
			}
			m.evictedBelow = max(m.evictedBelow, id+1)
		}
		r.Bytes()
		m.start = len(m.records) - len(r.Rest())
	}
	return m
}

// nameOf tells apart a node's calls, its offers, and a client that has chosen the node's ID.
func nameOf(t *peer.Ticket) uint64 { return uint64(t.Caller)<<2 | t.Floor/peer.FirstOfferID }

// ofOrigin is nil unless the call is a remote client's, and there is room to remember that.
func (rs *recents) ofOrigin(t *peer.Ticket, now window.Micros) (m *callerMemory, id uint64) {
	if t.Origin.Client == 0 {
		return nil, 0
	}
	own := t.OfOrigin()
	if len(rs.callers) >= maxCallers {
		if _, found := slices.BinarySearch(rs.names, nameOf(&own)); !found {
			return nil, 0
		}
	}
	if t.Origin.Repeated {
		own.Life = longestDelay // the node that the client left may only be frozen
	}
	m = rs.of(&own, now)
	m.stream = max(m.stream, t.Origin.Stream)
	return m, own.ID
}

// ofCall returns where a call is remembered, and under which id. It is superseded if its
// client has moved on, and may have been answered by another node.
func (rs *recents) ofCall(t *peer.Ticket, now window.Micros) (m *callerMemory, id uint64, superseded bool) {
	if m, id = rs.ofOrigin(t, now); m != nil {
		superseded = t.Origin.Stream < m.stream
		if !t.Origin.Voids {
			return m, id, superseded || id < m.floor
		}
	}
	return rs.of(t, now), t.ID, superseded
}

// void makes a repeat of a client's call be decided afresh, if this call gives back what that took.
func (rs *recents) void(t *peer.Ticket, now window.Micros) {
	if t.Origin.Voids {
		if m, id := rs.ofOrigin(t, now); m != nil && t.Origin.Stream == m.stream {
			m.add(id, nil)
		}
	}
}

func (m *callerMemory) add(id uint64, body []byte) {
	if m.start > len(m.records)/2 {
		m.records, m.start = m.records[:copy(m.records, m.records[m.start:])], 0
		m.index, m.indexed = nil, 0
	}
	m.highest = max(m.highest, id)
	m.records.Uint(id)
	m.records.Bytes(body)
}

// find returns the newest record of a call, or nil.
func (m *callerMemory) find(id uint64) []byte {
	if m.index == nil {
		m.index = map[uint64][]byte{}
	}
	for r := wire.NewReader(m.records[max(m.start, m.indexed):]); r.More(); {
		id := r.Uint()
		m.index[id] = r.Bytes()
	}
	m.indexed = len(m.records)
	return m.index[id]
}

func (rs *recents) commits() iter.Seq[peer.Commit] {
	return func(yield func(peer.Commit) bool) {
		for _, m := range rs.callers {
			for r := wire.NewReader(m.records[m.start:]); r.More(); {
				r.Uint()
				if c, err := peer.ReadCommit(r.Bytes()); err == nil && !yield(c) {
					return
				}
			}
		}
	}
}

func (rs *recents) expire(now window.Micros) {
	if rs.callers = slices.DeleteFunc(rs.callers, func(m callerMemory) bool { return m.expires <= now }); len(rs.callers) < len(rs.names) {
		rs.names = rs.names[:len(rs.callers)]
		for i, m := range rs.callers {
			rs.names[i] = nameOf(&peer.Ticket{Caller: m.caller, Floor: m.floor})
		}
	}
}

// export writes whether it is whole, and as many callers as fit a message with ease.
func (rs *recents) export(now window.Micros) []byte {
	b := wire.Buffer{1}
	for _, m := range rs.callers {
		if len(b) > maxRecentBytes || m.evictedBelow > m.floor {
			b[0] = 0
		}
		if m.expires > now && len(b) <= maxRecentBytes {
			t := peer.Ticket{Caller: m.caller, ID: m.floor, Floor: m.floor, Life: m.expires - now}
			t.Append(&b)
			b.Uint(m.stream)
			b.Bytes(m.records[m.start:])
		}
	}
	return b
}

func (rs *recents) merge(now window.Micros, exported []byte) (whole bool, err error) {
	r := wire.NewReader(exported)
	whole = r.More() && r.Bool()
	for r.More() {
		t, stream, theirs := peer.ReadTicket(&r), r.Uint(), callerMemory{records: r.Bytes()}
		m := rs.of(&t, now)
		m.stream = max(m.stream, stream)
		m.takeFrom(&theirs)
	}
	return whole, r.Err()
}

// takeFrom adds the newest record of each call, unless it is here already. Copies go back
// and forth in every handoff, so a record that was added again would double each time.
func (m *callerMemory) takeFrom(other *callerMemory) {
	for records := wire.NewReader(other.records); records.More(); {
		id, _ := records.Uint(), records.Bytes()
		if records.Err() != nil {
			return
		}
		m.highest = max(m.highest, id)
		if newest := other.find(id); id >= m.floor && !bytes.Equal(newest, m.find(id)) {
			m.add(id, newest)
		}
	}
}
