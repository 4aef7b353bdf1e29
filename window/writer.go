package window

import (
	"slices"

	"github.com/ringfence-go/ringfence/internal/wire"
)

// An Author is a table in the role of writer. The zero Author is anonymous: its logs keep
// no account of writers, and a table that merges one takes all of it as new.
type Author struct {
	// Term is when the table took the role. Within one Branch, no other had it then.
	Branch, Term uint32
	// Whole means that the table had every answered admission of its branch's earlier terms.
	Whole bool
}

func (a Author) anonymous() bool { return a.Term == 0 && a.Branch == 0 }

// is reports whether two are the same table in the same role.
func (a Author) is(other Author) bool { return a.Branch == other.Branch && a.Term == other.Term }

// covers reports whether a's logs need nothing of what the other wrote.
func (a Author) covers(other Author) bool {
	return a.Whole && (other.Branch == a.Branch && other.Term < a.Term || other == firstFormat())
}

func (a Author) append(b *wire.Buffer) {
	b.Uint(uint64(a.Branch))
	b.Uint(uint64(a.Term))
	b.Bool(a.Whole)
}

func readAuthor(r *wire.Reader) Author { return Author{readUint32(r), readUint32(r), r.Bool()} }

// A writer is one author's work on one log. Both its counts only rise.
type writer struct {
	id, edits uint32 // an edit is any change but a plain admission
	author    Author
	charged   int64
	// last is no earlier than any admission that it made.
	last Micros
}

func (w writer) isAheadOf(o writer) bool {
	return w.edits > o.edits || w.edits == o.edits && w.charged > o.charged
}

func (l *log) writer() writer {
	return writer{l.writerID, l.edits, l.header.author, l.charged, l.newest.tail}
}

func (l *log) writers(yield func(writer) bool) {
	if !yield(l.writer()) || l.more == nil {
		return
	}
	for _, w := range l.more.earlier {
		if !yield(w) {
			return
		}
	}
}

// known is how much of a writer's work the log has. If a later author covers it, that is all.
func (l *log) known(w writer) (known writer, covered bool) {
	for own := range l.writers {
		if own.id == w.id && own.author == w.author {
			return own, false
		}
		covered = covered || own.author.covers(w.author)
	}
	return writer{}, covered
}

// version identifies the state of a log, among those that its writers have given it.
func (l *log) version() uint64 {
	v := (uint64(l.writerID)<<32|uint64(l.edits))*0x9e3779b97f4a7c15 + uint64(l.charged)*0xc2b2ae3d27d4eb4f
	if l.more != nil {
		v += uint64(l.more.mergeID) * 0xd6e8feb86659fd93
	}
	return v
}

// handTo makes way for a new writer.
func (l *log) handTo(at Micros, id uint32, next Author) {
	if l.header != nil && !l.header.author.anonymous() && !next.anonymous() {
		w := l.writer()
		w.last = min(w.last, at)
		l.extras().earlier = append(slices.Clone(l.extras().earlier), w)
	}
	l.writerID, l.edits, l.charged = id, 0, 0
}

const (
	// A repeated call gets its first answer only if the log shows that change. So the
	// last writers are kept for a while even if they are covered.
	recentWriters, recentFor = 2, 60 * Second
	// Forgetting a writer that is not covered can only count its admissions twice, and
	// only if a stale copy turns up.
	maxWritersIfWhole, maxWriters = 4, 128
)

// forgetWriters keeps a log from growing with the number of nodes that have written it.
func (l *log) forgetWriters(at Micros) {
	if l.more == nil || len(l.more.earlier) == 0 {
		return
	}
	author, all, horizon := l.header.author, l.more.earlier, l.horizon(at)
	kept := all[:0]
	for i, w := range all {
		recent := i >= len(all)-recentWriters && at-w.last < recentFor
		if recent || !author.covers(w.author) && (l.header.kind != Sliding || w.last > horizon) {
			kept = append(kept, w)
		}
	}
	most := maxWriters
	if author.Whole {
		most = maxWritersIfWhole
	}
	if kept = kept[max(0, len(kept)-most):]; len(kept) < len(all) {
		l.more.earlier = append([]writer(nil), kept...)
	}
}
