package protocol

import (
	"math"
	"slices"

	"github.com/ringfence-go/ringfence/internal/wire"
	"github.com/ringfence-go/ringfence/window"
)

// chunkBytes is small because calls and heartbeats queue behind the chunks of
// every partition that is moving.
const chunkBytes = 16 << 10

const maxOpenKeyBytes = 4 << 20

// recovery is a holder's work to make its copy complete. Owner and backup each
// pull from former holders for themselves. A former holder replies only in the
// same term as the one who asks, so it has been fenced by then.
type recovery struct {
	// active is true from the start of a term until no gap is awaited.
	active bool
	// consult is the last owner, which a new owner asks for the calls that it
	// decided but could not commit. Their callers will ask again.
	consult  ID
	lastTerm uint64
	// transfer is the pull in progress, if its source is not zero.
	transfer transfer
	serial   uint64
}

// An extent says what a fetch asks for.
type extent uint8

const (
	wholeCopy     extent = iota
	recoveredCopy        // the whole copy, once the source has stopped waiting for others
	openCalls            // only the keys of calls that may still be open
)

type transfer struct {
	source   ID
	extent   extent
	at       window.Position
	resendAt Micros
	// These came with the first chunk, and count once the last has come.
	coverage coverage
	recents  []byte
}

func (p *partition) enterTerm(terms []Term) {
	p.recovery.transfer, p.recovery.consult = transfer{}, 0
	p.offer.resendAt = 0
	holder := p.term.holds(p.self)
	p.setRecovering(holder)
	if !holder {
		return
	}
	past := terms[:len(terms)-1]
	p.coverage.held = p.term.Since
	p.coverage.require(past)
	p.credit(p.self, p.core.legacy, p.coverage.dropped)
	p.recents.completeFrom = p.term.Since
	if len(past) == 0 || p.term.Owner != p.self {
		return
	}
	if last := past[len(past)-1]; last.Owner == p.self {
		p.recents.completeFrom = last.Since
	} else {
		p.recovery.consult, p.recovery.lastTerm = last.Owner, last.Since
	}
}

// credit accounts for a node's copy, which may stand for earlier boots too.
func (p *partition) credit(holder ID, inherited legacy, dropped uint64) {
	p.coverage.credit(holder, dropped)
	if !inherited.complete {
		dropped = math.MaxUint64
	}
	for _, boot := range inherited.boots {
		p.coverage.credit(boot, dropped)
	}
}

func (p *partition) setRecovering(active bool) {
	if active && !p.recovery.active {
		p.core.recovering.Add(1)
	} else if !active && p.recovery.active {
		p.core.recovering.Add(-1)
	}
	p.recovery.active = active
}

// disownPast is for joining a lineage that does not share this node's past. The
// copy proves nothing there, but its admissions still count.
func (p *partition) disownPast() {
	if len(p.coverage.gaps) > 0 {
		// It must not pass for a whole copy of the terms that both lineages name.
		p.coverage.dropped = p.standing.epoch.Term(p.index).Since - 1
	}
	p.coverage.through, p.coverage.gaps = 0, nil
	p.offer.markHeld()
}

// recover takes the next step toward a complete copy. It goes on after a loss,
// in case a holder returns.
func (p *partition) recover() {
	rec := &p.recovery
	if !p.term.holds(p.self) || !rec.active && len(p.coverage.gaps) == 0 {
		return
	}
	if !p.standing.live[rec.transfer.source] {
		rec.serial++
		rec.transfer = transfer{}
		rec.transfer.source, rec.transfer.extent = p.chooseSource()
	}
	if rec.transfer.source != 0 {
		// While chunks keep coming, this one is queued behind them, not lost.
		if tr := rec.transfer; tr.resendAt == 0 || p.now.Timers >= max(tr.resendAt, Micros(p.core.chunkAt.Load())+resendAfter) {
			p.sendFetch()
		}
		if p.coverage.waiting() || rec.consult == rec.transfer.source {
			return
		}
	}
	if p.coverage.waiting() {
		if !p.mayGiveUp() {
			return
		}
		// The holders may be cut off together, and serve until their lease ends.
		p.coverage.giveUp(p.now.Windows+leaseLength, p.standing.epoch.Number)
	}
	p.coverage.through = p.term.Since
	p.coverage.acceptLosses(p.standing.epoch)
	p.setRecovering(false)
}

// chooseSource picks a live holder of the newest gap: if possible this node's
// partner in the term, so that the two end up alike, else the gap's owner.
// Failing that, it picks a node that has a holder's snapshot.
func (p *partition) chooseSource() (ID, extent) {
	live := p.standing.live
	for _, g := range slices.Backward(p.coverage.gaps) {
		source := ID(0)
		for i, id := range g.holders {
			if !g.tried[i] && live[id] && (source == 0 || p.term.holds(id)) {
				source = id
			}
		}
		if source != 0 {
			return source, wholeCopy
		}
	}
	for _, g := range slices.Backward(p.coverage.gaps) {
		for i, id := range g.holders {
			if heir := p.standing.heirs[id]; heir != 0 && !g.tried[i] {
				return heir, wholeCopy
			}
		}
	}
	switch {
	case p.term.Backup == p.self && p.coverage.waiting() && live[p.term.Owner]:
		// A backup that finds no holder takes the owner's word for what is lost.
		return p.term.Owner, recoveredCopy
	case live[p.recovery.consult]:
		return p.recovery.consult, openCalls
	}
	return 0, wholeCopy
}

// mayGiveUp leaves it to the owner to declare a loss, and only with a majority
// behind it. A holder still in the roster will answer or be dropped from it.
func (p *partition) mayGiveUp() bool {
	if p.term.Owner != p.self || !p.core.leased(p.now) {
		return false
	}
	for _, g := range p.coverage.gaps {
		for i, id := range g.holders {
			if g.lostAt == 0 && !g.tried[i] && p.standing.epoch.has(id) {
				return false
			}
		}
	}
	return true
}

func (p *partition) sendFetch() {
	rec := &p.recovery
	rec.transfer.resendAt = p.now.Timers + 2*resendAfter
	b := p.begin(kindFetch)
	b.Uint(rec.serial)
	appendPosition(b, rec.transfer.at)
	b.Byte(byte(rec.transfer.extent))
	p.send(rec.transfer.source)
}

func (p *partition) onFetch(m parkedMessage, r *wire.Reader) error {
	serial, at, wanted := r.Uint(), readPosition(r), extent(r.UpTo(uint64(openCalls)))
	if r.Err() != nil {
		return r.Err()
	}
	if wanted == recoveredCopy && p.recovery.active {
		p.park(m)
		return nil
	}
	b := p.begin(kindChunk)
	b.Uint(serial)
	appendPosition(b, at)
	p.coverage.append(b, p.now.Windows)
	var (
		recents, chunk []byte
		next           window.Position
	)
	if at == (window.Position{}) {
		recents = p.recents.export(p.now.Timers)
	}
	if wanted != openCalls {
		p.buffers().body, next = p.held.Export(p.now.Windows, at, chunkBytes, p.buffers().body[:0])
		chunk = p.borrowed.body
	} else if chunk = p.exportOpenKeys(); len(chunk) > maxOpenKeyBytes {
		// A record is no good without its key, so those calls are charged again.
		recents, chunk = nil, nil
	}
	b.Bytes(recents)
	p.core.legacy.append(b)
	appendPosition(b, next)
	b.Raw(chunk)
	p.send(m.from)
	return nil
}

func (p *partition) exportOpenKeys() (chunk []byte) {
	seen := map[[2]string]bool{}
	for c := range p.recents.commits() {
		if name := [2]string{c.rule, c.key}; len(c.patch) > 0 && !seen[name] {
			seen[name] = true
			chunk = p.held.ExportKey(p.now.Windows, c.rule, c.key, maxOpenKeyBytes, chunk)
		}
	}
	return chunk
}

func (p *partition) onChunk(from ID, message wire.Reader) error {
	r := &message
	serial, at, covered, recents := r.Uint(), readPosition(r), readCoverage(r, p.now.Windows), r.Bytes()
	theirs, next, chunk := readLegacy(r), readPosition(r), r.Rest()
	rec := &p.recovery
	tr := &rec.transfer
	if r.Err() != nil || from != tr.source || serial != rec.serial || at != tr.at {
		return r.Err()
	}
	p.core.chunkAt.Store(int64(p.now.Timers))
	if err := p.held.Import(p.now.Windows, chunk); err != nil {
		return err
	}
	if at == (window.Position{}) {
		tr.coverage, tr.recents = covered, slices.Clone(recents)
	}
	if tr.at = next; next != (window.Position{}) {
		p.sendFetch()
		return nil
	}
	var (
		whole bool
		err   error
	)
	// A source that released its copy midway is asked again, and says so.
	if covered.dropped == tr.coverage.dropped {
		if tr.extent != openCalls {
			p.coverage.absorb(tr.coverage)
			p.credit(p.self, p.core.legacy, p.coverage.dropped)
			p.credit(from, theirs, covered.dropped)
		}
		whole, err = p.recents.merge(p.now.Timers, tr.recents)
	}
	if rec.consult == from {
		if rec.consult = 0; whole {
			p.recents.completeFrom = rec.lastTerm
		}
	}
	*tr = transfer{}
	p.recover()
	p.resume(false)
	return err
}

// spareCopy reports whether both holders can do without this node's copy, and the
// newest term that either still hopes for.
func (p *partition) spareCopy() (newestGap uint64, spare bool) {
	ownerGap, ownerOK := p.standing.satisfied[p.term.Owner]
	backupGap, backupOK := p.standing.satisfied[p.term.Backup]
	return max(ownerGap, backupGap), ownerOK && (backupOK || p.term.Backup == 0)
}

// releaseCopy frees the copy of a former holder.
func (p *partition) releaseCopy() {
	if p.coverage.held == 0 && p.held.Len() == 0 || p.term.holds(p.self) || p.offer.owesHeld(p.held) {
		return
	}
	if newestGap, spare := p.spareCopy(); spare && (p.coverage.held == 0 || p.coverage.held > newestGap) {
		p.held.Clear()
		p.coverage, p.recents = coverage{dropped: p.term.Since}, recents{}
	}
}
