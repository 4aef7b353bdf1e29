package replica

import (
	"math"
	"slices"

	"github.com/ringfence-go/ringfence/internal/cluster"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/window"
)

// rivalsLast is how long lost holders may go on, if they are cut off together: until their
// lease ends, and then their last loan.
const rivalsLast = cluster.LeaseLength + window.LoanLife

// recovery is a holder's work to make its copy complete. Owner and backup each
// pull from former holders for themselves. A former holder replies only in the
// same term as the one who asks, so it has been fenced by then.
type recovery struct {
	// active is true from the start of a term until no gap is awaited.
	active bool
	// consult is the last owner, which a new owner asks for the calls that it
	// decided but could not commit. Their callers will ask again.
	consult  peer.ID
	lastTerm uint64
	// transfer is the pull in progress, if its source is not zero.
	transfer transfer
	serial   uint64
	// The holders of the term lostTerm may serve until rivalsUntil, if they are cut off together.
	lostTerm    uint32
	rivalsUntil window.Micros
}

// An extent says what a fetch asks for.
type extent uint8

const (
	wholeCopy     extent = iota
	recoveredCopy        // the whole copy, once the source has stopped waiting for others
	openCalls            // only the keys of calls that may still be open
)

type transfer struct {
	source   peer.ID
	extent   extent
	at       window.Position
	resendAt window.Micros
	// These came with the first chunk, and count once the last has come.
	coverage coverage
	recents  []byte
}

func (r *State) enterTerm(terms []cluster.Term) {
	r.recovery.transfer, r.recovery.consult = transfer{}, 0
	holder := r.term.Holds(r.self)
	r.recovery.active = holder
	if !holder {
		return
	}
	past := terms[:len(terms)-1]
	r.coverage.held = r.term.Since
	r.coverage.require(past)
	r.credit(r.self, r.legacy, r.coverage.dropped)
	r.recents.completeFrom = r.term.Since
	if len(past) == 0 || r.term.Owner != r.self {
		return
	}
	if last := past[len(past)-1]; last.Owner == r.self {
		r.recents.completeFrom = last.Since
	} else {
		r.recovery.consult, r.recovery.lastTerm = last.Owner, last.Since
	}
}

// credit accounts for a node's copy, which may stand for earlier boots too.
func (r *State) credit(holder peer.ID, inherited cluster.Legacy, dropped uint64) {
	r.coverage.credit(holder, dropped)
	if !inherited.Complete {
		dropped = math.MaxUint64
	}
	for _, boot := range inherited.Boots {
		r.coverage.credit(boot, dropped)
	}
}

// disownPast is for joining a lineage that does not share this node's past. The
// copy proves nothing there, but its admissions still count.
func (r *State) disownPast() {
	if len(r.coverage.gaps) > 0 {
		// It must not pass for a whole copy of the terms that both lineages name.
		r.coverage.dropped = r.standing.Epoch.Term(r.partition).Since - 1
	}
	r.coverage.through, r.coverage.gaps = 0, nil
	r.owed = owed{all: true}
}

// recover takes the next step toward a complete copy. It goes on after a loss,
// in case a holder returns.
func (r *State) recover(st *peer.Step) {
	rec := &r.recovery
	if !r.term.Holds(r.self) || !rec.active && len(r.coverage.gaps) == 0 {
		return
	}
	if !r.standing.Live[rec.transfer.source] {
		rec.serial++
		rec.transfer = transfer{}
		rec.transfer.source, rec.transfer.extent = r.chooseSource()
	}
	if rec.transfer.source != 0 {
		// While chunks keep coming, this one is queued behind them, not lost.
		if tr := rec.transfer; tr.resendAt == 0 || st.Now.Timers >= max(tr.resendAt, st.ChunkAt+peer.ResendAfter) {
			r.sendFetch(st)
		}
		if r.coverage.waiting() || rec.consult == rec.transfer.source {
			return
		}
	}
	if r.coverage.waiting() {
		if !r.mayGiveUp(st) {
			return
		}
		r.coverage.giveUp(st.Now.Windows+rivalsLast, r.standing.Epoch.Number)
	}
	r.coverage.through = r.term.Since
	r.coverage.acceptLosses(r.standing.Epoch)
	if loss := r.coverage.loss(); loss.Term > rec.lostTerm {
		rec.lostTerm, rec.rivalsUntil = loss.Term, st.Now.Timers+min(loss.Until-st.Now.Windows, rivalsLast)
	}
	rec.active = false
}

// chooseSource picks a live holder of the newest gap: if possible this node's
// partner in the term, so that the two end up alike, else the gap's owner.
// Failing that, it picks a node that has a holder's journal.
func (r *State) chooseSource() (peer.ID, extent) {
	live := r.standing.Live
	for _, g := range slices.Backward(r.coverage.gaps) {
		source := peer.ID(0)
		for i, id := range g.holders {
			if !g.tried[i] && live[id] && (source == 0 || r.term.Holds(id)) {
				source = id
			}
		}
		if source != 0 {
			return source, wholeCopy
		}
	}
	for _, g := range slices.Backward(r.coverage.gaps) {
		for i, id := range g.holders {
			if heir := r.standing.Heirs[id]; heir != 0 && !g.tried[i] {
				return heir, wholeCopy
			}
		}
	}
	switch {
	case r.term.Backup == r.self && r.coverage.waiting() && live[r.term.Owner]:
		// A backup that finds no holder takes the owner's word for what is lost.
		return r.term.Owner, recoveredCopy
	case live[r.recovery.consult]:
		return r.recovery.consult, openCalls
	}
	return 0, wholeCopy
}

// mayGiveUp leaves it to the owner to declare a loss, and only with a majority
// behind it. A holder still in the roster will answer or be dropped from it.
func (r *State) mayGiveUp(st *peer.Step) bool {
	if r.term.Owner != r.self || !st.Leased {
		return false
	}
	for _, g := range r.coverage.gaps {
		for i, id := range g.holders {
			if g.lostAt == 0 && !g.tried[i] && r.standing.Epoch.Has(id) {
				return false
			}
		}
	}
	return true
}

// spareCopy reports whether both holders can do without this node's copy, and the
// newest term that either still hopes for.
func (r *State) spareCopy() (newestGap uint64, spare bool) {
	ownerGap, ownerOK := r.standing.Satisfied[r.term.Owner]
	backupGap, backupOK := r.standing.Satisfied[r.term.Backup]
	return max(ownerGap, backupGap), ownerOK && (backupOK || r.term.Backup == 0)
}

// releaseCopy frees the copy of a former holder.
func (r *State) releaseCopy() {
	if r.coverage.held == 0 && r.held.Len() == 0 || r.term.Holds(r.self) || r.owed.any() {
		return
	}
	if newestGap, spare := r.spareCopy(); spare && (r.coverage.held == 0 || r.coverage.held > newestGap) {
		r.held.Clear()
		r.coverage, r.recents = coverage{dropped: r.term.Since}, recents{}
	}
}
