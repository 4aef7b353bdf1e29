// Package cluster is the state machine that says who is there and who holds what: failure
// detection, founding, and agreement on epochs.
//
// It has no clock, lock or I/O. Each input leaves Effects for the driver to carry out, and
// perhaps a new Standing for the partitions.
package cluster

import (
	"cmp"
	"math/rand/v2"
	"slices"

	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/window"
)

type (
	// An ID names one boot of a node.
	ID     = peer.ID
	micros = window.Micros
)

const (
	heartbeatEvery = 200 * window.Millisecond
	// Callers are many, and nothing waits for one to be missed.
	callerHeartbeatEvery = 2 * heartbeatEvery
	// A heartbeat is echoed by the peer's next, so a healthy echo is up to two
	// intervals old. A peer is suspected a second beyond that.
	silenceAllowed = window.Second
	// LeaseLength is how long a majority's echo lets an owner answer unmarked.
	LeaseLength = 2*heartbeatEvery + silenceAllowed
)

// Config is what a node knows before it meets any other.
type Config struct {
	Self       Member
	Partitions int
	// Alone founds a cluster at once, for a node that nobody can reach.
	Alone bool
	// Expect is the least number of nodes that may found a cluster.
	Expect int
	// Holders is how many members should hold counts, at least. Zero means DefaultHolders.
	Holders int
	// HasFolder means that the node keeps a journal.
	HasFolder bool
	// Timeout is how long a call waits for an exact answer.
	Timeout micros
	// ClusterID names the cluster if this node founds it. The lower of two wins.
	ClusterID uint64
	// Seed makes every random choice, and must differ between boots.
	Seed uint64
}

// A View is what discovery knows. Safety never rests on it.
type View struct {
	// Members are the nodes that gossip takes to be alive.
	Members []Member
	// Seeds has one item per seed address: who answered there, or zero. A name
	// that gave no address counts as a seed that did not answer.
	Seeds []Member
	// SeedsTried is false until every seed has been tried once.
	SeedsTried bool
}

// An Effect does one thing: it opens a link, closes one, or sends a message over one.
type Effect struct {
	Link    Member
	Unlink  ID
	To      ID
	Message []byte
}

// A State is this node's part in the cluster. It is not safe for concurrent use.
type State struct {
	cfg    Config
	self   Member
	legacy Legacy
	random *rand.Rand
	now    micros

	epoch *Epoch // nil until this node founds or meets a cluster
	// dormant means that the epoch came from a journal, this node's or another's.
	dormant bool
	// damaged means that a journal was, and that this node has been in no roster since.
	damaged  bool
	view     View
	contacts map[ID]*contact
	order    []*contact // by ID, so that map order never decides an effect

	vote     vote
	proposal *proposal
	// proposeAfter spaces out rival proposers.
	proposeAfter micros

	bootedAt, adoptedAt micros
	cutOffAt            micros // when the majority went out of reach; zero while in reach
	forkableAt          micros // since when this node could have gone on without one
	leaseUntil          micros
	leaving, ready      bool
	leavingAt           micros
	// calling means that this node has taken up the part of a caller.
	calling bool
	// changing means that this node leads, and another epoch is due.
	changing bool
	fleet    fleet
	// answering is true from when calls should come here, though it may not be ready.
	answering bool
	savedPast pastVersion
	// What an operator told this node, until an epoch records it.
	forgetting  []ID
	acceptingIn uint64
	dropping    []string

	holdings    Holdings
	standing    *Standing
	wasLeased   bool
	announced   heartbeat
	announcedAt micros
	effects     []Effect
}

// New starts a node, with what its journal says if it has one.
func New(now micros, cfg Config, past Past) *State {
	cfg.Holders = cmp.Or(cfg.Holders, DefaultHolders)
	c := &State{
		fleet: fleet{followed: map[ID]Member{}, departed: map[ID]departure{}, hadReserves: past.HadReserves},
		cfg:   cfg, self: cfg.Self, legacy: past.Legacy, damaged: past.Damaged, contacts: map[ID]*contact{},
		random: rand.New(rand.NewPCG(cfg.Seed, uint64(cfg.Self.ID))), now: now, bootedAt: now,
	}
	if past.Epoch != nil {
		c.adopt(past.Epoch, true)
	}
	c.step()
	return c
}

// TakeEffects returns what is to be done, in order. The list is valid until the next input.
func (c *State) TakeEffects() (effects []Effect) {
	effects, c.effects = c.effects, c.effects[:0]
	return effects
}

func (c *State) send(to ID, message []byte) {
	c.effects = append(c.effects, Effect{To: to, Message: message})
}

// Tick runs the timers.
func (c *State) Tick(now micros) { c.handle(now, func() {}) }

// SetView replaces the view, and keeps its lists.
func (c *State) SetView(now micros, v View) {
	slices.SortFunc(v.Members, func(a, b Member) int { return cmp.Or(cmp.Compare(a.ID, b.ID), compareBools(b.CallOnly, a.CallOnly)) })
	v.Members = slices.CompactFunc(v.Members, func(a, b Member) bool { return a.ID == b.ID })
	c.handle(now, func() { c.view = v })
}

// SetHoldings takes a new survey of the partitions.
func (c *State) SetHoldings(now micros, h Holdings) {
	if c.calling && !c.leaving && h.Epoch == c.holdings.Epoch {
		c.holdings = h // nothing that a caller does waits for it
		return
	}
	c.handle(now, func() { c.holdings = h })
}

// Leave starts to hand this node's partitions over. Status says when it is done.
func (c *State) Leave(now micros) {
	c.handle(now, func() { c.leaving, c.leavingAt = true, cmp.Or(c.leavingAt, c.now) })
}

// handle applies one input, then draws every conclusion.
func (c *State) handle(now micros, input func()) {
	c.advanceClock(now)
	input()
	c.step()
}

func (c *State) advanceClock(now micros) {
	c.excuseOwnPause(now - c.now)
	c.now = max(now, c.now)
}

// Receive handles the body of a message, and passes over a kind that it does not know.
func (c *State) Receive(now micros, from ID, kind peer.Kind, body []byte) error {
	c.advanceClock(now)
	switch kind {
	case peer.Heartbeat:
		hb, err := decodeHeartbeat(body)
		if err == nil {
			c.onHeartbeat(from, hb)
		}
		return err
	case peer.Epoch:
		e, dormant, err := decodeAnnouncement(body, c.cfg.Partitions)
		if err != nil {
			return err
		}
		c.adopt(e, dormant)
	case peer.Prepare, peer.Promise, peer.Accept, peer.Accepted, peer.Outbid:
		m, err := decodeBallotMessage(body, c.cfg.Partitions)
		if err != nil {
			return err
		}
		c.onBallotMessage(from, kind, m)
	default:
		return nil
	}
	c.step()
	return nil
}

func (c *State) step() {
	c.updateContacts()
	c.publish()
	c.updateFleet()
	c.lead()
	c.sendHeartbeats()
}

// prevails is supersedes, except that a cluster which exists only in journals
// never takes over another that is running.
func prevails(a Mark, aDormant bool, b Mark, bDormant bool) bool {
	if a.Number > 0 && b.Number > 0 && a.Lineage.Cluster != b.Lineage.Cluster && aDormant != bDormant {
		return bDormant
	}
	return a.supersedes(b)
}

func (c *State) adopt(e *Epoch, dormant bool) {
	if !prevails(e.Mark, dormant, c.epoch.mark(), c.dormant) {
		return
	}
	c.dormant, c.damaged = dormant && !e.Has(c.self.ID), c.damaged && !e.Has(c.self.ID)
	for _, p := range c.order {
		p.granted = 0
		if c.epoch.Has(p.ID) && !e.Has(p.ID) && !p.last.leaving {
			p.noteEviction(c.now)
		}
	}
	dropped := e.DroppedSince(c.epoch.mark())
	c.dropping = slices.DeleteFunc(c.dropping, func(rule string) bool { return slices.Contains(dropped, rule) })
	c.epoch, c.adoptedAt, c.vote, c.proposal, c.forkableAt = e, c.now, vote{}, nil, 0
	c.forgetting = slices.DeleteFunc(c.forgetting, func(id ID) bool { return !c.canForget(id) })
	if e.AcceptedAt > c.acceptingIn {
		c.acceptingIn = 0
	}
	c.updateContacts()
	c.publish()
}

// announce adopts an epoch that this node decided, and tells everyone.
func (c *State) announce(e *Epoch) {
	message := e.announcement(false)
	for _, p := range c.order {
		c.send(p.ID, message)
	}
	c.adopt(e, false)
}
