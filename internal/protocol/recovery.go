package protocol

import (
	"slices"

	"github.com/ringfence-go/ringfence/internal/wire"
	"github.com/ringfence-go/ringfence/window"
)

// chunkBytes is small because calls and heartbeats queue behind the chunks of
// every partition that is moving.
const chunkBytes = 16 << 10

// recovery is a holder's work to make its copy complete. Owner and backup each
// pull from former holders for themselves. A former holder replies only in the
// same term as the one who asks, so it has been fenced by then.
type recovery struct {
	// active is true from the start of a term until no gap is awaited.
	active bool
	// consult is the last owner, if it stays on as the backup. It may hold
	// calls that it never committed, and their callers will ask again.
	consult ID
	// transfer is the pull in progress, if its source is not zero.
	transfer transfer
	serial   uint64
}

type transfer struct {
	source   ID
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
	p.coverage.require(past, p.self)
	if len(past) > 0 && p.term.Owner == p.self && past[len(past)-1].Owner == p.term.Backup {
		p.recovery.consult = p.term.Backup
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
	p.coverage = coverage{dropped: p.coverage.dropped, held: p.coverage.held}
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
		rec.transfer = transfer{source: p.chooseSource()}
	}
	if rec.transfer.source != 0 {
		if p.now.Timers >= rec.transfer.resendAt {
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
func (p *partition) chooseSource() ID {
	live := p.standing.live
	for _, g := range slices.Backward(p.coverage.gaps) {
		source := ID(0)
		for i, id := range g.holders {
			if !g.tried[i] && live[id] && (source == 0 || p.term.holds(id)) {
				source = id
			}
		}
		if source != 0 {
			return source
		}
	}
	switch {
	case p.term.Backup == p.self && p.coverage.waiting() && live[p.term.Owner]:
		return p.term.Owner
	case live[p.recovery.consult]:
		return p.recovery.consult
	}
	return 0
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
	// A backup that found no holder takes the owner's word for what is lost.
	b.Bool(rec.transfer.source == p.term.Owner && !slices.ContainsFunc(p.coverage.gaps, func(g gap) bool {
		i := slices.Index(g.holders[:], p.term.Owner)
		return i >= 0 && !g.tried[i]
	}))
	p.send(rec.transfer.source)
}

func (p *partition) onFetch(m parkedMessage, r *wire.Reader) error {
	serial, at, needsRecovered := r.Uint(), readPosition(r), r.Bool()
	if r.Err() != nil {
		return r.Err()
	}
	if needsRecovered && p.recovery.active {
		p.park(m)
		return nil
	}
	b := p.begin(kindChunk)
	b.Uint(serial)
	appendPosition(b, at)
	p.coverage.append(b, p.now.Windows)
	if at == (window.Position{}) {
		b.Bytes(p.recents.export(p.now.Timers))
	} else {
		b.Bytes(nil)
	}
	var next window.Position
	p.body, next = p.held.Export(p.now.Windows, at, chunkBytes, p.body[:0])
	appendPosition(b, next)
	b.Raw(p.body)
	p.send(m.from)
	return nil
}

func (p *partition) onChunk(from ID, r *wire.Reader) error {
	serial, at, covered, recents := r.Uint(), readPosition(r), readCoverage(r, p.now.Windows), r.Bytes()
	next, chunk := readPosition(r), r.Rest()
	rec := &p.recovery
	tr := &rec.transfer
	if r.Err() != nil || from != tr.source || serial != rec.serial || at != tr.at {
		return r.Err()
	}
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
	var err error
	// A source that released its copy midway is asked again, and says so.
	if covered.dropped == tr.coverage.dropped {
		p.coverage.absorb(tr.coverage, from, p.self)
		err = p.recents.merge(p.now.Timers, tr.recents)
	}
	if rec.consult == from {
		rec.consult = 0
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
