package window

import (
	"cmp"
	"slices"

	"github.com/ringfence-go/ringfence/internal/wire"
)

// An Outcome says how a table stands to the one whose patch it has merged.
type Outcome struct {
	// Behind means that a change did not fit. The other table must send the key whole.
	Behind bool
	// Ahead means that this table has something of the key that the other lacks.
	Ahead bool
}

// Merge applies another table's patch to a key. Merging one twice changes nothing,
// unless its author is anonymous.
func (t *Table) Merge(now Micros, rule, key string, patch []byte) (o Outcome, err error) {
	if len(patch) == 0 {
		return o, nil
	}
	rec := t.findOrInsert(rule, key)
	defer t.changed(rec, rec.bytes())
	// The journal takes the patch as it is only if a replay would do just the same with it.
	r, plain, changed := wire.NewReader(patch), true, false
	for r.More() && err == nil {
		switch f := r.Field(); f.Number {
		case pieceChange:
			var p changePiece
			if err = t.readChange(&p, f.Bytes); err != nil || p.name.kind >= kindCount {
				continue
			}
			l := rec.find(p.name)
			if !l.canRepeat(now, &p) {
				o.Behind, plain = o.Behind || !l.has(&p), false
				continue
			}
			plain, changed = plain && (t.journal == nil || p.restart || l.expiry() > now), true
			rec.repeat(now, l, &p)
		case pieceWhole:
			var theirs log
			if theirs, err = t.readWhole(now, f.Bytes); err == nil && theirs.header != nil {
				if !theirs.header.author.anonymous() { // which only adds
					t.voidStubs(rule, key)
				}
				o.Ahead, plain, changed = t.mergeLog(now, rec, &theirs) || o.Ahead, false, true
			}
		}
	}
	if err = cmp.Or(err, r.Err()); changed && plain && err == nil {
		t.enter(keyChanged, rule, key, patch)
	} else if changed {
		t.enterWhole(rec)
	}
	return o, err
}

// canRepeat reports whether a writer's change is the next for the log, which may be nil.
func (l *log) canRepeat(now Micros, p *changePiece) bool {
	inStep := l != nil && l.version() == p.before
	return p.known() && (inStep || p.restart && !l.has(p) && (l == nil || l.expiry() <= now))
}

func (rec *record) repeat(now Micros, l *log, p *changePiece) {
	if p.restart {
		l = rec.makeRoomFor(now, p.name)
	}
	l.skew = now - p.at
	l.apply(&p.change)
}

// Reflects reports whether the key shows every change of a patch.
func (t *Table) Reflects(rule, key string, patch []byte) bool {
	rec := t.find(rule, key)
	for r := wire.NewReader(patch); r.More(); {
		var p changePiece
		if f := r.Field(); f.Number == pieceChange && (rec == nil || t.readChange(&p, f.Bytes) != nil || !rec.find(p.name).has(&p)) {
			return false
		}
	}
	return true
}

// MayHaveTakenBack reports whether an admission that the key Reflects may have been given back
// since. It leaves out a Revoke by this table's own author, who knows of that otherwise.
func (t *Table) MayHaveTakenBack(rule, key string, patch []byte) bool {
	rec := t.find(rule, key)
	for r := wire.NewReader(patch); r.More(); {
		var p changePiece
		if f := r.Field(); f.Number != pieceChange || t.readChange(&p, f.Bytes) != nil {
			continue
		}
		l := rec.find(p.name)
		if p.verb == reserve && l.findOpen(mark{writerID: p.writerID, serial: p.after.edits}) < 0 {
			return true
		}
		for w := range l.writers {
			if p.verb == admit && w.id == p.writerID && !w.author.is(t.author) && w.edits != p.after.edits {
				return true
			}
		}
	}
	return false
}

// A lead is what one copy of a log has that another lacks.
type lead struct {
	exists bool
	term   uint32 // the latest in which it is ahead
	cost   int64
	last   Micros // no admission of that cost is later
	// uncertain means that it may reach back to writers that are forgotten, so cost is a guess on the high side.
	uncertain bool
}

func (l *log) leadOver(other *log) (d lead) {
	d.last = -maxTime
	unexplained := l.total()
	for w := range l.writers {
		unexplained = max(0, unexplained-w.charged)
		if known, covered := other.known(w); !covered && w.isAheadOf(known) {
			d.exists, d.term = true, max(d.term, w.author.Term)
			d.cost = min(d.cost+max(0, w.charged-known.charged), 2*maxCost)
			if w.charged > known.charged || w.author.Whole {
				d.last = max(d.last, w.last)
			}
			d.uncertain = d.uncertain || w.author.Whole && !l.sharesWholeWriter(other, w.author.Branch)
		}
	}
	if d.uncertain {
		d.cost += unexplained
	}
	return d
}

// sharesWholeWriter reports whether another copy has all of a branch that this one may have forgotten.
func (l *log) sharesWholeWriter(other *log, branch uint32) bool {
	for w := range l.writers {
		if known, covered := other.known(w); w.author.Whole && w.author.Branch == branch && (covered || known.author == w.author) {
			return true
		}
	}
	return false
}

// mergeLog reports whether this table's log has more than theirs.
func (t *Table) mergeLog(now Micros, rec *record, theirs *log) (ahead bool) {
	l := rec.find(theirs.header.logName)
	switch {
	case theirs.expiry() <= now:
		return false
	case theirs.header.author.anonymous():
		t.absorb(now, rec, theirs)
		return true
	case l == nil || l.expiry() <= now:
		rec.makeRoomFor(now, theirs.header.logName).replace(*theirs)
		return false
	}
	ours, their := l.leadOver(theirs), theirs.leadOver(l)
	switch {
	case !ours.exists && (their.exists || l.version() != theirs.version()):
		l.replace(*theirs)
	case !their.exists:
	case theirs.prevails(l, their, ours):
		theirs.combine(now, l, ours, t.newID())
		l.replace(*theirs)
	default:
		l.combine(now, theirs, their, t.newID())
	}
	return ours.exists
}

// prevails says which of two copies that each have a lead is kept as it is, and gets only the
// other's admissions. That is exact if their cost is known. Otherwise the later term is kept,
// with what it has freed. Of two overrides, the later is kept.
func (l *log) prevails(other *log, own, others lead) bool {
	if a, b := l.header, other.header; a.kind == overrides {
		return cmp.Or(cmp.Compare(a.author.Term, b.author.Term), cmp.Compare(a.madeAt, b.madeAt)) > 0
	}
	return own.uncertain && !others.uncertain || own.uncertain == others.uncertain && own.term > others.term
}

// combine adds another copy's lead.
func (l *log) combine(now Micros, other *log, d lead, mergeID uint32) {
	l.takeFrom(now, other, d)
	l.writeOffRepaid(now-l.skew, other)
	shift := other.skew - l.skew
	for w := range other.writers {
		if known, covered := l.known(w); covered || !w.isAheadOf(known) {
			continue
		} else if w.id == l.writerID {
			l.edits, l.charged = w.edits, w.charged
			continue
		}
		w.last += shift
		x := l.extras()
		x.earlier = append(slices.DeleteFunc(x.earlier, func(own writer) bool { return own.id == w.id }), w)
	}
	l.extras().mergeID = mergeID
}

// absorb charges an anonymous log's admissions as this table's own.
func (t *Table) absorb(now Micros, rec *record, theirs *log) {
	l := rec.find(theirs.header.logName)
	like := theirs.header
	if l != nil && l.expiry() > now {
		like = l.header
	}
	l = t.write(now, rec, like, &change{verb: rename}, nil)
	l.takeFrom(now, theirs, lead{cost: theirs.total(), last: maxTime})
	l.charged += theirs.total()
}

// takeFrom adds the admissions and open receipts that another log leads by. Which entries
// those are is not kept, so it takes the newest that they can be.
func (l *log) takeFrom(now Micros, other *log, d lead) {
	if l.header.kind == overrides { // or one would get the other's end
		return
	}
	at, shift := now-l.skew, other.skew-l.skew
	for _, o := range other.loans() {
		if l.findLoan(mark{writerID: o.writerID, serial: o.serial}) < 0 && l.serialsKnown(other, receiptBlock{writerID: o.writerID, first: o.serial})&1 == 0 {
			o.start, o.keep, d.cost = o.start+shift, o.keep+shift, max(0, d.cost-o.amount)
			l.addLoan(at, o)
		}
	}
	if l.header.kind == Tokens {
		if l.loans() != nil {
			l.foldTo(at)
		}
		l.drain(at, l.header.refill)
		l.takeTokens(min(d.cost, other.folded().owed(now-other.skew)))
		return
	}
	for v := range other.views(now - other.skew) {
		l.keepFor(at, []view{v})
	}
	held := other.total()
	var entries []entry
	for e := range other.all {
		share := min(e.cost, held, d.cost-(held-e.cost))
		if held -= e.cost; share > 0 {
			if e.time, e.cost = e.time+shift, share; l.header.kind == Sliding {
				e.time = min(e.time, d.last+shift, at)
			}
			entries = append(entries, e)
		}
	}
	l.include(at, entries)
	for _, b := range other.openBlocks() {
		if b.bits &^= l.serialsKnown(other, b); b.bits != 0 {
			b.newest, b.shift = b.newest+shift, b.shift+shift
			l.addBlocks(b)
			l.keepUntil(l.endOf(b.newest))
		}
	}
}

// serialsKnown masks the receipts of another log's block that this log has, or has closed.
func (l *log) serialsKnown(other *log, b receiptBlock) uint64 {
	if other.header.author.anonymous() {
		return 0
	}
	for w := range other.writers {
		if known, covered := l.known(w); w.id == b.writerID && !covered {
			if known.edits < b.first {
				return 0
			}
			return 1<<min(known.edits-b.first+1, 64) - 1
		}
	}
	return 1<<64 - 1
}
