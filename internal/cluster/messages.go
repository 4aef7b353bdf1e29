package cluster

import (
	"errors"

	"google.golang.org/protobuf/proto"

	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/internal/peer/peerpb"
)

var errEpoch = errors.New("an epoch is malformed")

func encode(kind peer.Kind, m proto.Message) []byte { return peer.AppendProto([]byte{byte(kind)}, m) }

// Proto encodes the mark.
func (m Mark) Proto() *peerpb.Mark {
	return &peerpb.Mark{Cluster: m.Lineage.Cluster, Forks: m.Lineage.Forks, Branch: m.Lineage.Branch, Number: m.Number}
}

// MarkOf undoes Proto.
func MarkOf(m *peerpb.Mark) Mark {
	return Mark{Lineage{m.GetCluster(), m.GetForks(), m.GetBranch()}, m.GetNumber()}
}

func (h *heartbeat) flagFields() [16]*bool {
	return [...]*bool{
		&h.voted, &h.majority, &h.settled, &h.wanted, &h.leaving, &h.listened, &h.canFound, &h.acceptLosses, &h.dormant, &h.damaged,
		&h.seeks, &h.served, &h.calling, &h.hasFolder, &h.hasReserves, &h.follows,
	}
}

func (h *heartbeat) flags() (bits uint64) {
	for i, set := range h.flagFields() {
		if *set {
			bits |= 1 << i
		}
	}
	return bits
}

func (h *heartbeat) encode() []byte {
	return encode(peer.Heartbeat, &peerpb.Heartbeat{
		Age: int64(h.age), Holders: uint32(h.holders), FillPercent: uint32(h.fillPercent), Callers: uint32(h.callers), CallersSeen: h.callersSeen, CallerChanges: h.callerChanges,
		Self: h.self.proto(false), Dropping: h.dropping, Mark: h.mark.Proto(), Sent: int64(h.sent), Echo: int64(h.echo), Replies: uint32(h.replies), Flags: h.flags(),
		NewestGap: h.newestGap, Unreached: peer.Convert[uint64](h.unreached), Forget: peer.Convert[uint64](h.forget), HeirOf: peer.Convert[uint64](h.heirOf),
	})
}

func decodeHeartbeat(body []byte) (heartbeat, error) {
	var m peerpb.Heartbeat
	err := proto.Unmarshal(body, &m)
	h := heartbeat{
		age: micros(m.GetAge()), holders: int(min(m.GetHolders(), MostHolders)), fillPercent: int(min(m.GetFillPercent(), 1000)),
		callers: int(min(m.GetCallers(), maxContacts)), callersSeen: m.GetCallersSeen(), callerChanges: m.GetCallerChanges(),
		self: memberOf(m.GetSelf()), dropping: m.GetDropping(), mark: MarkOf(m.GetMark()), sent: micros(m.GetSent()), echo: micros(m.GetEcho()), replies: uint8(min(m.GetReplies(), 2)),
		newestGap: m.GetNewestGap(), unreached: peer.Convert[ID](m.GetUnreached()), forget: peer.Convert[ID](m.GetForget()), heirOf: peer.Convert[ID](m.GetHeirOf()),
	}
	for i, field := range h.flagFields() {
		*field = m.GetFlags()&(1<<i) != 0
	}
	return h, err
}

func (e *Epoch) announcement(dormant bool) []byte {
	return encode(peer.Epoch, &peerpb.Announcement{Epoch: e.Proto(), Dormant: dormant})
}

func decodeAnnouncement(body []byte, partitions int) (e *Epoch, dormant bool, err error) {
	var m peerpb.Announcement
	if err = proto.Unmarshal(body, &m); err == nil {
		e, err = EpochOf(m.GetEpoch(), partitions)
	}
	return e, m.GetDormant(), err
}

func (m Member) proto(forgotten bool) *peerpb.Member {
	return &peerpb.Member{Id: uint64(m.ID), Name: m.Name, Addr: m.Addr, Zone: m.Zone, Version: m.Version, CallOnly: m.CallOnly, Seat: m.Seat, Forgotten: forgotten}
}

func memberOf(m *peerpb.Member) Member {
	return Member{ID(m.GetId()), m.GetName(), m.GetAddr(), m.GetZone(), m.GetVersion(), m.GetCallOnly(), m.GetSeat()}
}

// Proto is nil for a nil epoch.
func (e *Epoch) Proto() *peerpb.Epoch {
	if e == nil {
		return nil
	}
	m := &peerpb.Epoch{Mark: e.Mark.Proto(), Parent: e.Parent.Proto(), AcceptedAt: e.AcceptedAt, Interim: e.Interim, UsualSize: uint32(e.UsualSize), GrownTo: uint32(e.GrownTo)}
	for _, d := range e.Drops {
		m.Drops = append(m.Drops, &peerpb.Drop{Rule: d.Rule, Epoch: d.Epoch})
	}
	for _, member := range e.Roster {
		m.Roster = append(m.Roster, member.proto(false))
	}
	for _, f := range e.Former {
		m.Former = append(m.Former, f.proto(f.Forgotten))
	}
	for _, terms := range e.Terms {
		list := &peerpb.Terms{}
		for _, t := range terms {
			list.Since, list.Owner, list.Backup = append(list.Since, t.Since), append(list.Owner, uint64(t.Owner)), append(list.Backup, uint64(t.Backup))
		}
		m.Partitions = append(m.Partitions, list)
	}
	return m
}

// EpochOf undoes Proto, and checks what the rest of the package takes for granted.
func EpochOf(m *peerpb.Epoch, partitions int) (*Epoch, error) {
	e := &Epoch{Mark: MarkOf(m.GetMark()), Parent: MarkOf(m.GetParent()), AcceptedAt: m.GetAcceptedAt(), Interim: m.GetInterim(), GrownTo: int(min(m.GetGrownTo(), MostHolders))}
	if e.Number == 0 || len(m.GetRoster()) > 1024 || len(m.GetPartitions()) != partitions {
		return nil, errEpoch
	}
	for i, member := range m.GetRoster() {
		if member.GetId() == 0 || e.Has(ID(member.GetId())) {
			return nil, errEpoch
		}
		if e.Roster = admit(e.Roster, memberOf(member)); len(e.Roster) == i {
			return nil, errEpoch
		}
	}
	e.votes, e.UsualSize = votesOf(e.Roster), max(len(e.Roster), int(min(m.GetUsualSize(), 2*maxContacts)))
	for _, d := range m.GetDrops() {
		e.Drops = append(e.Drops, Drop{d.GetRule(), d.GetEpoch()})
	}
	for _, f := range m.GetFormer() {
		e.Former = append(e.Former, FormerMember{memberOf(f), f.GetForgotten()})
	}
	for p, list := range m.GetPartitions() {
		terms := make([]Term, len(list.GetSince()))
		if len(terms) == 0 || len(terms) > MaxTerms || len(list.GetOwner()) != len(terms) || len(list.GetBackup()) != len(terms) {
			return nil, errEpoch
		}
		for i := range terms {
			terms[i] = Term{list.GetSince()[i], ID(list.GetOwner()[i]), ID(list.GetBackup()[i])}
		}
		e.Terms = append(e.Terms, terms)
		if t := e.Term(p); t.Since == 0 || !e.Has(t.Owner) || t.Owner == t.Backup {
			return nil, errEpoch
		}
	}
	return e, nil
}

func (m ballotMessage) encode(kind peer.Kind) []byte {
	return encode(kind, &peerpb.Ballot{
		After: m.after.Proto(), Round: m.ballot.round, Proposer: uint64(m.ballot.proposer),
		AcceptedRound: m.accepted.round, AcceptedProposer: uint64(m.accepted.proposer), Value: m.value.Proto(),
	})
}

func decodeBallotMessage(body []byte, partitions int) (ballotMessage, error) {
	var m peerpb.Ballot
	err := proto.Unmarshal(body, &m)
	decoded := ballotMessage{after: MarkOf(m.GetAfter()), ballot: ballot{m.GetRound(), ID(m.GetProposer())}, accepted: ballot{m.GetAcceptedRound(), ID(m.GetAcceptedProposer())}}
	if err == nil && m.GetValue() != nil {
		decoded.value, err = EpochOf(m.GetValue(), partitions)
	}
	return decoded, err
}

// Proto encodes the legacy.
func (l Legacy) Proto() *peerpb.Legacy {
	return &peerpb.Legacy{Boots: peer.Convert[uint64](l.Boots), Complete: l.Complete}
}

// LegacyOf undoes Proto.
func LegacyOf(m *peerpb.Legacy) Legacy {
	return Legacy{peer.Convert[ID](m.GetBoots()), m.GetComplete()}
}
