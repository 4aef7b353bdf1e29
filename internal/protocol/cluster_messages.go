package protocol

import (
	"slices"
	"strings"

	"github.com/ringfence-go/ringfence/internal/wire"
)

// A kind is the first byte of a message.
type kind uint8

const (
	kindHeartbeat kind = iota + 1
	kindEpoch
	kindPrepare
	kindPromise
	kindAccept
	kindAccepted
	kindOutbid
)

func appendList[T any](b *wire.Buffer, items []T, appendItem func(*wire.Buffer, T)) {
	b.Len(len(items))
	for _, item := range items {
		appendItem(b, item)
	}
}

func readList[T any](r *wire.Reader, readItem func(*wire.Reader) T) (items []T) {
	for n := r.Len(); n > 0 && r.Err() == nil; n-- {
		items = append(items, readItem(r))
	}
	return items
}

func appendID(b *wire.Buffer, id ID) { b.Fixed(uint64(id)) }
func readID(r *wire.Reader) ID       { return ID(r.Fixed()) }

func appendMember(b *wire.Buffer, m Member) {
	appendID(b, m.ID)
	b.Text(m.Name)
	b.Text(m.Addr)
}

func readMember(r *wire.Reader) Member {
	return Member{readID(r), strings.Clone(r.Text()), strings.Clone(r.Text())}
}

func appendMark(b *wire.Buffer, m Mark) {
	b.Uint(m.Lineage.Cluster)
	b.Uint(m.Lineage.Forks)
	b.Uint(uint64(m.Lineage.Branch))
	b.Uint(m.Number)
}

func readMark(r *wire.Reader) Mark {
	return Mark{Lineage{r.Uint(), r.Uint(), uint32(r.Uint())}, r.Uint()}
}

func (h *heartbeat) flagFields() [10]*bool {
	return [...]*bool{&h.voted, &h.majority, &h.settled, &h.wanted, &h.leaving, &h.listened, &h.canFound, &h.acceptLosses, &h.dormant, &h.damaged}
}

func (h *heartbeat) flags() (bits uint64) {
	for i, set := range h.flagFields() {
		if *set {
			bits |= 1 << i
		}
	}
	return bits
}

func (h *heartbeat) append(b *wire.Buffer) {
	b.Byte(byte(kindHeartbeat))
	b.Text(h.name)
	b.Text(h.addr)
	appendMark(b, h.mark)
	b.Int(int64(h.sent))
	b.Int(int64(h.echo))
	b.Byte(h.replies)
	b.Uint(h.flags())
	b.Uint(h.newestGap)
	appendList(b, h.unreached, appendID)
	appendList(b, h.forget, appendID)
	appendList(b, h.heirOf, appendID)
}

func readHeartbeat(r *wire.Reader) heartbeat {
	h := heartbeat{
		name: strings.Clone(r.Text()), addr: strings.Clone(r.Text()), mark: readMark(r),
		sent: Micros(r.Int()), echo: Micros(r.Int()), replies: min(r.Byte(), 2),
	}
	bits := r.Uint()
	for i, field := range h.flagFields() {
		*field = bits&(1<<i) != 0
	}
	h.newestGap, h.unreached, h.forget = r.Uint(), readList(r, readID), readList(r, readID)
	h.heirOf = readList(r, readID)
	return h
}

func appendEpochMessage(b *wire.Buffer, e *Epoch, dormant bool) {
	b.Byte(byte(kindEpoch))
	b.Bool(dormant)
	appendEpoch(b, e)
}

// holderIDs lists the IDs that terms refer to by position, nobody first.
func (e *Epoch) holderIDs() []ID {
	ids := []ID{0}
	for _, m := range e.Roster {
		ids = append(ids, m.ID)
	}
	for _, f := range e.Former {
		ids = append(ids, f.ID)
	}
	return ids
}

func appendEpoch(b *wire.Buffer, e *Epoch) {
	appendMark(b, e.Mark)
	appendMark(b, e.Parent)
	b.Uint(e.AcceptedAt)
	b.Bool(e.Interim)
	appendList(b, e.Roster, appendMember)
	appendList(b, e.Former, func(b *wire.Buffer, f FormerMember) {
		appendMember(b, f.Member)
		b.Bool(f.Forgotten)
	})
	ids := e.holderIDs()
	appendList(b, e.Terms, func(b *wire.Buffer, terms []Term) {
		appendList(b, terms, func(b *wire.Buffer, t Term) {
			b.Uint(t.Since)
			b.Len(slices.Index(ids, t.Owner))
			b.Len(slices.Index(ids, t.Backup))
		})
	})
}

func readEpoch(r *wire.Reader, partitions int) *Epoch {
	e := &Epoch{Mark: readMark(r), Parent: readMark(r), AcceptedAt: r.Uint(), Interim: r.Bool(), Roster: readList(r, readMember)}
	e.Former = readList(r, func(r *wire.Reader) FormerMember { return FormerMember{readMember(r), r.Bool()} })
	ids := e.holderIDs()
	e.Terms = readList(r, func(r *wire.Reader) []Term {
		return readList(r, func(r *wire.Reader) Term {
			return Term{r.Uint(), ids[r.UpTo(uint64(len(ids)-1))], ids[r.UpTo(uint64(len(ids)-1))]}
		})
	})
	if !e.wellFormed(partitions) {
		r.Fail()
	}
	return e
}

// wellFormed checks what the rest of the package takes for granted.
func (e *Epoch) wellFormed(partitions int) bool {
	if e.Number == 0 || len(e.Roster) == 0 || len(e.Roster) > 2*maxPeers || len(e.Terms) != partitions {
		return false
	}
	for i, m := range e.Roster {
		if m.ID == 0 || hasMember(e.Roster[:i], m.ID) || len(admit(e.Roster[:i:i], m)) == i {
			return false
		}
	}
	for p, terms := range e.Terms {
		if len(terms) == 0 || len(terms) > maxTerms {
			return false
		}
		if t := e.Term(p); t.Since == 0 || !e.has(t.Owner) || t.Owner == t.Backup {
			return false
		}
	}
	return true
}

func (m ballotMessage) append(b *wire.Buffer, k kind) {
	b.Byte(byte(k))
	appendMark(b, m.after)
	for _, each := range []ballot{m.ballot, m.accepted} {
		b.Uint(each.round)
		appendID(b, each.proposer)
	}
	if m.value != nil {
		appendEpoch(b, m.value)
	}
}

func readBallotMessage(r *wire.Reader, partitions int) ballotMessage {
	m := ballotMessage{after: readMark(r), ballot: ballot{r.Uint(), readID(r)}, accepted: ballot{r.Uint(), readID(r)}}
	if r.More() {
		m.value = readEpoch(r, partitions)
	}
	return m
}
