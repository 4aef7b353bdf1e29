package cluster

import (
	"cmp"
	"slices"

	"github.com/ringfence-go/ringfence/internal/peer"
)

// Each epoch is chosen by single-decree Paxos among the roster of the one
// before. Votes live in memory only, which is safe because a restarted node is
// a new member.

type ballot struct {
	round    uint64
	proposer ID
}

func (b ballot) less(o ballot) bool {
	return cmp.Or(cmp.Compare(b.round, o.round), cmp.Compare(b.proposer, o.proposer)) < 0
}

// A vote is this node's state as an acceptor of the next epoch.
type vote struct {
	promised, accepted ballot
	value              *Epoch
	at                 micros // when it first accepted a value
	highestRound       uint64
}

type ballotMessage struct {
	after    Mark // the epoch whose successor is being chosen
	ballot   ballot
	accepted ballot
	value    *Epoch
}

type proposal struct {
	ballot   ballot
	voters   []Member
	replied  map[ID]bool // in this phase
	sentAt   micros
	phase    peer.Kind // peer.Prepare, then peer.Accept
	value    *Epoch
	accepted ballot // of the value that promises reported
}

func (c *State) propose(voters []Member) {
	c.vote.highestRound++
	c.proposal = &proposal{ballot: ballot{c.vote.highestRound, c.self.ID}, voters: voters}
	c.startPhase(peer.Prepare)
}

func (c *State) startPhase(phase peer.Kind) {
	c.proposal.phase, c.proposal.replied = phase, map[ID]bool{}
	c.solicit()
}

// solicit asks the voters that have not replied. This node is asked last,
// because its reply may end the phase.
func (c *State) solicit() {
	pr := c.proposal
	pr.sentAt = c.now
	m := ballotMessage{after: c.epoch.mark(), ballot: pr.ballot}
	if pr.phase == peer.Accept {
		m.value = pr.value
	}
	for _, voter := range pr.voters {
		if !pr.replied[voter.ID] && voter.ID != c.self.ID {
			c.sendBallotMessage(voter.ID, pr.phase, m)
		}
	}
	if !pr.replied[c.self.ID] {
		c.sendBallotMessage(c.self.ID, pr.phase, m)
	}
}

func (c *State) sendBallotMessage(to ID, k peer.Kind, m ballotMessage) {
	if to == c.self.ID {
		c.onBallotMessage(to, k, m)
		return
	}
	c.send(to, m.encode(k))
}

func (c *State) onBallotMessage(from ID, k peer.Kind, m ballotMessage) {
	if m.after != c.epoch.mark() {
		return
	}
	c.vote.highestRound = max(c.vote.highestRound, m.ballot.round)
	switch pr := c.proposal; {
	case k == peer.Prepare || k == peer.Accept:
		c.onSolicit(from, k, m)
	case pr == nil:
	case k == peer.Outbid && pr.ballot.less(m.ballot):
		c.proposal = nil
		c.proposeAfter = c.now + peer.TickEvery + micros(c.random.Int64N(int64(peer.ResendAfter)))
	case m.ballot != pr.ballot:
	case k == peer.Promise && pr.phase == peer.Prepare:
		if m.value != nil && pr.accepted.less(m.accepted) {
			pr.value, pr.accepted = m.value, m.accepted
		}
		if c.countReply(from) {
			c.chooseValue()
		}
	case k == peer.Accepted && pr.phase == peer.Accept:
		if c.countReply(from) {
			c.announce(pr.value)
		}
	}
}

func (c *State) onSolicit(from ID, k peer.Kind, m ballotMessage) {
	v := &c.vote
	if m.ballot.less(v.promised) {
		c.sendBallotMessage(from, peer.Outbid, ballotMessage{after: m.after, ballot: v.promised})
		return
	}
	v.promised = m.ballot
	if k == peer.Prepare {
		c.sendBallotMessage(from, peer.Promise, ballotMessage{m.after, m.ballot, v.accepted, v.value})
		return
	}
	if v.value == nil {
		v.at = c.now
	}
	v.accepted, v.value = m.ballot, m.value
	c.sendBallotMessage(from, peer.Accepted, ballotMessage{after: m.after, ballot: m.ballot})
}

// countReply reports whether the phase now has its quorum. Founding has no
// roster to take a majority of, and needs every voter.
func (c *State) countReply(from ID) bool {
	pr := c.proposal
	pr.replied[from] = true
	if c.epoch == nil {
		return !slices.ContainsFunc(pr.voters, func(m Member) bool { return !pr.replied[m.ID] })
	}
	return c.epoch.quorum(func(id ID) bool { return pr.replied[id] })
}

func (c *State) chooseValue() {
	pr := c.proposal
	switch {
	case pr.value != nil: // it may have been chosen already
	case c.epoch == nil:
		pr.value = c.founding(pr.voters)
	default:
		ch, needed := c.nextChange()
		if !needed {
			c.proposal = nil
			return
		}
		pr.value = c.epoch.next(ch)
	}
	c.startPhase(peer.Accept)
}
