package window

import (
	"math"
	"slices"

	"github.com/ringfence-go/ringfence/internal/wire"
)

// Apply runs one query. If patch is not nil, whatever changed is appended to
// it in the form that Merge reads.
func (t *Table) Apply(now Micros, q *Query, patch *[]byte) (v Verdict) {
	t.ApplyInto(&v, now, q, patch)
	return v
}

// ApplyInto is Apply for a hot path, where copying a verdict from call to call
// costs as much as reaching it. The verdict must be zero.
func (t *Table) ApplyInto(v *Verdict, now Micros, q *Query, patch *[]byte) {
	if t.journal == nil {
		t.apply(v, now, q, patch)
		return
	} else if patch == nil {
		t.unsent, patch = t.unsent[:0], &t.unsent
	}
	start := len(*patch)
	if t.apply(v, now, q, patch); len(*patch) > start {
		t.enter(keyChanged, q.Rule, q.Key, (*patch)[start:])
	}
}

func (t *Table) apply(v *Verdict, now Micros, q *Query, patch *[]byte) {
	if q.Op == List {
		*v = t.list(now, q)
		return
	}
	hash := t.hash(q.Rule, q.Key)
	rec := t.findHashed(hash, q.Rule, q.Key)
	if rec != nil && t.admitPlainly(v, rec, now, q, (*wire.Buffer)(patch)) {
		return
	}
	st := step{table: t, now: now, rec: rec, patch: (*wire.Buffer)(patch)}
	if rec == nil {
		st.rec = &t.draft.record
		if *v = st.run(q); st.wrote {
			rec = t.insert(hash, q.Rule, q.Key)
			rec.first, st.rec.first = st.rec.first, log{}
			t.changed(rec, 0)
		}
		return
	}
	before := rec.bytes()
	if *v = st.run(q); st.wrote {
		t.changed(rec, before)
	}
}

// admitPlainly is a short cut for the commonest step: one exact sliding limit, with room,
// on a log that this table wrote last under the same limit. It does what apply would.
func (t *Table) admitPlainly(v *Verdict, rec *record, now Micros, q *Query, patch *wire.Buffer) bool {
	l, limit := &rec.first, &q.Limits[0]
	h, at, r := l.header, now-l.skew, &l.newest
	if q.Op != Take || q.Reserve || q.Cost == 0 || q.Ahead != 0 || len(q.Limits) > 1 || limit.Kind != Sliding || limit.Grain != 0 || h == nil || len(h.views) != 1 ||
		h.views[0] != limit.view() || h.author != t.author || r.tail <= at-limit.Window || r.tail > at || l.charged > maxCost || !l.isPlain() {
		return false
	}
	before := l.bytes()
	if l.more != nil || r.head <= at-limit.Window {
		l.dropThrough(at - limit.Window)
	}
	if v.Allowed = l.total() <= limit.Count-q.Cost && r.cost > 0; v.Allowed {
		var version uint64
		if patch != nil {
			version = l.version()
		}
		l.charged += q.Cost
		l.admit(at, entry{time: at, cost: q.Cost})
		v.Remaining, v.ResetAfter = limit.Count-l.total(), limit.Window
		if patch != nil {
			l.appendChange(patch, version, &change{verb: admit, at: at, time: at, cost: q.Cost})
		}
		if q.Revocable {
			t.scratch = t.scratch[:0]
			t.stub(l, at, q.Cost).append(&t.scratch)
			v.Receipt = string(t.scratch)
		}
	}
	t.growKey(rec, l.bytes()-before)
	return v.Allowed
}

func (l *log) isPlain() bool {
	x := l.more
	return x == nil || x.older.runs != nil && x.next == nil && x.lending == nil && x.mergeID == 0 && len(x.earlier)+len(x.notes)+len(x.open) == 0
}

// write makes a change as this table's author, to the log that is to have a header like the given one.
func (t *Table) write(now Micros, rec *record, like *header, c *change, patch *wire.Buffer) *log {
	l, before := rec.find(like.logName), uint64(0)
	if l != nil {
		before = l.version()
	}
	if c.restart = l == nil || l.expiry() <= now; c.restart {
		l = rec.makeRoomFor(now, like.logName)
		l.skew = 0
	}
	wanted := *like
	wanted.author, c.at, c.writerID = t.author, now-l.skew, l.writerID
	if c.vouches || !c.restart && t.vouchesFor(l) {
		wanted.author.Whole = true
	}
	if c.restart || l.header.author != wanted.author || l.charged > 2*maxCost || l.edits > math.MaxUint32-64 {
		c.writerID = t.newID()
	}
	if c.restart || c.writerID != l.writerID || !wanted.equal(l.header) {
		c.header = t.headers.share(&wanted)
	}
	c.time, t.hasLent = c.time+c.at, t.hasLent || c.verb == lend
	if l.apply(c); patch != nil {
		l.appendChange(patch, before, c)
	}
	return l
}

// A step is the context of one query.
type step struct {
	table    *Table
	now      Micros
	rec      *record
	patch    *wire.Buffer
	wrote    bool
	readings [MaxLimits]reading // by limit
	paused   Micros             // for how much longer
	receipt  wire.Buffer
}

func (st *step) run(q *Query) Verdict {
	traits := q.Op.Traits()
	if (traits.Names || q.Reserve || q.OnlyNamed) && st.crowded(q) {
		return Verdict{Crowded: true}
	}
	q = st.acrossMoves(q)
	st.read(q)
	switch {
	case q.Op == Override && q.For > 0 && !st.hasRoomToOverride():
		return Verdict{Crowded: true}
	case q.Op == Override:
		st.setException(&header{logName: overrideLog(), text: q.Override, madeAt: st.now}, q.For)
		st.rename(q)
	case q.Op == Block:
		st.endLockout()
		st.setException(&header{logName: pauseLog()}, q.For)
	case q.Op == Settle, q.Op == Undo, q.Op == Revoke:
		st.correct(q)
	case traits.Frees:
		st.free(q)
	case q.Op == Repay:
		return Verdict{}
	case q.Op == Usage:
		return st.usage(q)
	case q.Op == Renew:
		return st.renew(q)
	case q.Op == Pause:
		st.pause(q.For)
	case q.Op == Peek, q.Op == Take && !st.fits(q, q.Ahead+q.Cost):
		return st.withoutCharge(q)
	default:
		st.charge(q)
	}
	if st.read(q); traits.Judges {
		return st.admission(q)
	}
	return st.judge(q, 1)
}

// withoutCharge answers a Peek, or a Take that does not fit.
func (st *step) withoutCharge(q *Query) Verdict {
	if q.Op == Peek && !q.Reserve {
		return st.judge(q, q.Ahead+q.Cost)
	}
	st.rename(q)
	v := st.judge(q, q.Ahead+q.Cost)
	if !v.Allowed && st.locksOut(q, &v) {
		st.lockOut(q)
		st.read(q)
		return st.judge(q, q.Ahead+q.Cost)
	}
	return v
}

func (st *step) find(limit *Limit) *log {
	if l := st.rec.find(limit.logName()); l != nil && l.expiry() > st.now {
		return l
	}
	return nil
}

func (st *step) read(q *Query) {
	if !q.DespitePause {
		st.paused = st.rec.pausedFor(st.now)
	}
	for i := range q.Limits {
		st.readings[i] = st.find(&q.Limits[i]).read(st.now, &q.Limits[i])
	}
}

func (st *step) write(like *header, c change) *log {
	st.wrote = true
	return st.table.write(st.now, st.rec, like, &c, st.patch)
}

// eachLog yields the first limit on each log that a query names, with the header that it gives the log.
func (st *step) eachLog(q *Query, visit func(*Limit, *header)) {
	h, views := &st.table.draft.header, &st.table.draft.views
	for i := range q.Limits {
		limit := &q.Limits[i]
		if slices.ContainsFunc(q.Limits[:i], func(l Limit) bool { return l.logName() == limit.logName() }) {
			continue
		}
		*h = header{logName: limit.logName(), views: views[:0]}
		for j := i; j < len(q.Limits) && limit.Kind == Sliding; j++ {
			if q.Limits[j].Kind == Sliding {
				h.views = append(h.views, q.Limits[j].view())
			}
		}
		if limit.Kind == Tokens {
			h.refill, h.refillUntil = limit.refill(), st.overrideEnd(q, limit)
		}
		visit(limit, h)
	}
}

// rename tells the logs of a call that is not charged which limits they are now under.
func (st *step) rename(q *Query) {
	st.eachLog(q, func(limit *Limit, h *header) {
		if l := st.find(limit); l != nil && (l.header.refill != h.refill || l.header.refillUntil != h.refillUntil || !slices.Equal(l.header.views, h.views)) {
			st.write(h, change{verb: rename})
		} else if l != nil && limit.Kind == Calendar {
			st.drawOut(l, limit)
		}
	})
}

func (st *step) charge(q *Query) {
	if q.Cost == 0 && !q.Reserve {
		st.rename(q)
		return
	}
	st.eachLog(q, func(limit *Limit, h *header) {
		if limit.Kind != Slots || q.Op != Record {
			st.chargeLog(q, limit, h)
		}
	})
}

func (st *step) chargeLog(q *Query, limit *Limit, h *header) {
	c := change{verb: admit, cost: q.Cost}
	switch limit.Kind {
	case Calendar:
		c.time = limit.Window + periodGrace
	case Slots:
		c.time = limit.Window
	case Tokens:
		if q.Reserve {
			c.time = limit.Length() + receiptGrace
		}
	default:
	}
	if q.Reserve || limit.Kind == Slots {
		c.verb = reserve
	}
	if l := st.write(h, c); c.verb == reserve {
		mark{l.writerID, l.edits, st.now - l.skew + c.time, q.Cost}.append(&st.receipt)
	} else if q.Revocable {
		if st.table.stub(l, st.now-l.skew+c.time, q.Cost).append(&st.receipt); limit.Kind == Tokens {
			mark{cost: l.charged % maxCost}.append(&st.receipt)
		}
	}
}

// receiptGrace is how long after a bucket could have refilled that a receipt on it stays open.
const receiptGrace = 60 * Second

// crowded reports whether the query would bring the key to too many windows.
func (st *step) crowded(q *Query) bool {
	if st.rec.first.more == nil {
		return false
	}
	n := len(q.Limits)
	count := func(name logName, window Micros) {
		if !slices.ContainsFunc(q.Limits, func(l Limit) bool { return l.logName() == name && (l.Kind != Sliding || l.Window == window) }) {
			n++
		}
	}
	for l := range st.rec.logs {
		if l.expiry() <= st.now {
			continue
		} else if l.header.kind != Sliding {
			count(l.header.logName, 0)
		}
		for _, v := range l.header.views {
			count(l.header.logName, v.window)
		}
		for _, note := range l.notes() {
			if !hasWindow(l.header.views, note.window) && max(note.keptUntil, note.floorUntil) > st.now-l.skew {
				count(l.header.logName, note.window)
			}
		}
	}
	return n > MaxWindows
}
