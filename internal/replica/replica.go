// Package replica is the state machine of one partition's copy: deciding calls as its owner,
// confirming them as its backup, and passing the copy on when those roles change hands.
//
// It has no clock, lock or I/O. Each input comes with a peer.Step, which takes the messages.
package replica

import (
	"slices"

	"github.com/ringfence-go/ringfence/internal/budget"
	"github.com/ringfence-go/ringfence/internal/cluster"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/internal/peer/peerpb"
	"github.com/ringfence-go/ringfence/internal/turns"
	"github.com/ringfence-go/ringfence/internal/wire"
	"github.com/ringfence-go/ringfence/window"
)

// Messages that come too early are parked, up to this much and this long.
// Their senders repeat them.
const (
	maxParkedBytes = 256 << 10
	parkFor        = 2 * peer.ResendAfter
)

// A State is one node's copy of one partition, which may be empty. It is not safe for concurrent use.
type State struct {
	// Every call reads these, so they lie together.
	self      peer.ID
	partition int
	held      *window.Table
	budget    *budget.Budget
	turns     *turns.Keeper
	term      cluster.Term
	stamp     peer.Stamp
	// ownerSince is the first of the terms that this node has owned in a row.
	ownerSince uint32
	recents    recents
	coverage   coverage
	recovery   recovery

	legacy   cluster.Legacy
	standing *cluster.Standing
	mark     cluster.Mark // of the last epoch seen, by this boot or in its journal
	owed     owed
	wholes   sentWholes
	recalls  map[keyName]*recall
	saved    savedState

	parked      []message
	parkedBytes int
}

type message struct {
	from   peer.ID
	at     window.Micros
	data   []byte
	parked bool
}

type keyName struct{ rule, key string }

// Config says whose copy of what a State is.
type Config struct {
	Self      peer.ID
	Partition int
	Held      *window.Table
	Budget    *budget.Budget
}

// New takes over a table, which may hold what an earlier boot saved. If that is complete, this
// node is a former holder. Any other is partial history, which it owes to whoever holds the partition.
func New(cfg Config, past cluster.Past, saved *peerpb.SavedReplica, savedAt window.Micros) *State {
	r := &State{
		self: cfg.Self, partition: cfg.Partition, held: cfg.Held, budget: cfg.Budget, legacy: past.Legacy,
		turns: turns.New(cfg.Self, cfg.Partition, cfg.Held), standing: &cluster.Standing{},
	}
	if saved.GetMark() != nil {
		r.mark = cluster.MarkOf(saved.GetMark())
	} else if past.Epoch != nil {
		r.mark = past.Epoch.Mark
	}
	if past.Legacy.Complete {
		r.coverage = coverageOf(saved.GetCoverage(), savedAt)
		r.coverage.held = saved.GetHeld()
	}
	r.owed.all = cfg.Held.Len() > 0 && (!past.Legacy.Complete || saved.GetOwed())
	return r
}

type savedState struct {
	coverage coverage
	mark     cluster.Mark
	owed     bool
}

// Unsaved reports whether Save has anything new to say.
func (r *State) Unsaved() bool {
	return r.saved.mark != r.mark || r.saved.owed != r.owed.any() || !r.saved.coverage.equal(&r.coverage)
}

// Save returns what New needs beside the table.
func (r *State) Save(now window.Micros) *peerpb.SavedReplica {
	r.saved = savedState{r.coverage, r.mark, r.owed.any()}
	r.saved.coverage.gaps = slices.Clone(r.coverage.gaps)
	return &peerpb.SavedReplica{Held: r.coverage.held, Owed: r.owed.any(), Coverage: r.coverage.proto(now), Mark: r.mark.Proto()}
}

// Mark is that of the last epoch that this copy has seen.
func (r *State) Mark() cluster.Mark { return r.mark }

func (r *State) header(kind peer.Kind) peer.Header {
	return peer.Header{Kind: kind, Partition: r.partition, Stamp: r.stamp}
}

// SetStanding is also the fence: from here on, this node refuses whatever is
// stamped with an earlier term.
func (r *State) SetStanding(st *peer.Step, s *cluster.Standing) {
	r.standing = s
	if e := s.Epoch; e != nil && e.Mark != r.mark {
		if r.mark.Number > 0 && !e.Continues(r.mark) {
			r.disownPast()
		}
		r.mark = e.Mark
	}
	if term, stamp := s.Term(r.partition); stamp != r.stamp {
		terms := s.Epoch.Terms[r.partition]
		stays := len(terms) > 1 && terms[len(terms)-2] == r.term && r.term.Owner == r.self && stamp.Branch == r.stamp.Branch
		if r.term, r.stamp = term, stamp; !stays {
			r.ownerSince = stamp.Since
		}
		r.enterTerm(terms)
	}
	r.turns.Evict(st, func(node peer.ID, _ uint64) bool { return r.term.Owner != r.self || node != r.self && !s.Live[node] })
	r.Tick(st)
}

// Tick does what was waiting for time, a new term, a lease or a copy.
func (r *State) Tick(st *peer.Step) {
	r.recents.expire(st.Now.Timers)
	r.turns.Tick(st)
	r.recover(st)
	r.resume(st)
	r.endRecalls(st.Now.Timers)
	r.releaseCopy()
}

func (r *State) resume(st *peer.Step) {
	parked := r.parked
	r.parked, r.parkedBytes = nil, 0
	for _, m := range parked {
		if st.Now.Timers-m.at <= parkFor {
			_ = r.dispatch(st, m) // a bad body can only be dropped by now
		}
	}
}

func (r *State) park(m message) {
	if r.parkedBytes < maxParkedBytes {
		m.data, m.parked = slices.Clone(m.data), true
		r.parked, r.parkedBytes = append(r.parked, m), r.parkedBytes+len(m.data)
	}
}

// Receive keeps no part of data, and passes over a kind that it does not know.
func (r *State) Receive(st *peer.Step, from peer.ID, data []byte) error {
	return r.dispatch(st, message{from: from, at: st.Now.Timers, data: data})
}

func (r *State) dispatch(st *peer.Step, m message) error {
	in := wire.NewReader(m.data)
	switch h := peer.ReadHeader(&in); {
	case in.Err() != nil:
		return in.Err()
	case h.Stamp.Branch != r.stamp.Branch || h.Stamp.Since > r.stamp.Since:
		r.park(m)
	case h.Kind == peer.Call || h.Kind == peer.Offer:
		return r.onCall(st, h.Kind, m, &in)
	case h.Kind == peer.Dismiss:
		gone := in.Fixed()
		r.turns.Evict(st, func(node peer.ID, room uint64) bool { return node == m.from && room == gone })
		return in.SkipFields()
	case h.Stamp != r.stamp:
	case h.Kind == peer.Copy:
		return r.onCopy(st, &in)
	case h.Kind == peer.Behind:
		return r.onBehind(st, &in)
	case h.Kind == peer.Fetch:
		return r.onFetch(st, m, in.Rest())
	case h.Kind == peer.Chunk:
		return r.onChunk(st, m.from, in.Rest())
	}
	return nil
}

// Recovering reports whether this node is a holder that still waits for a copy.
func (r *State) Recovering() bool { return r.recovery.active }

// Idle reports that this node has no part in the partition, and nothing left of one.
func (r *State) Idle() bool {
	return !r.term.Holds(r.self) && r.coverage.held == 0 && r.held.Len() == 0 && !r.owed.any() && len(r.parked)+len(r.recents.callers) == 0
}

// Survey adds this partition to the node's holdings.
func (r *State) Survey(h *cluster.Holdings) {
	if _, spare := r.spareCopy(); r.coverage.held > 0 && !spare || r.owed.any() {
		h.Owed++
	}
	if r.coverage.held > 0 {
		h.Copies++
	}
	if !r.term.Holds(r.self) {
		return
	}
	h.HeldBytes += int64(r.held.Bytes())
	if r.recovery.active {
		h.Recovering++
	} else if len(r.coverage.gaps) > 0 {
		h.Lost, h.LostUntil = h.Lost+1, max(h.LostUntil, r.coverage.loss().Until)
	}
	for _, g := range r.coverage.gaps {
		for i, id := range g.holders {
			if g.tried[i] || id == 0 {
				continue
			}
			if h.NewestGap = max(h.NewestGap, g.since); !slices.Contains(h.Wanted, id) {
				h.Wanted = append(h.Wanted, id)
			}
			if g.lostAt != 0 && !slices.Contains(h.Awaited, id) {
				h.Awaited = append(h.Awaited, id)
			}
		}
	}
}
