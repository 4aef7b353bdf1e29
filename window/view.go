package window

import (
	"slices"

	"github.com/ringfence-go/ringfence/internal/wire"
)

// A view is a sliding limit without its count: a way of reading a log.
type view struct{ window, grain Micros }

func (l *Limit) view() view { return view{l.Window, l.Grain} }

// expiry is when an admission stops counting.
func (v view) expiry(admitted Micros) Micros {
	if v.grain > 0 {
		admitted = (admitted + v.grain - 1).floor(v.grain)
	}
	return admitted + v.window
}

// cutoff is the time through which admissions have stopped counting.
func (v view) cutoff(at Micros) Micros {
	if v.grain > 0 {
		return (at - v.window).floor(v.grain)
	}
	return at - v.window
}

func (v view) append(b *wire.Buffer) {
	b.Uint(uint64(v.window))
	b.Uint(uint64(v.grain))
}

func readView(r *wire.Reader) view { return view{Micros(r.UpTo(maxSpan)), Micros(r.UpTo(maxSpan))} }

// A note is what a log remembers of one window, beyond what its header says.
type note struct {
	view
	// keptUntil is how long admissions are kept for a window that calls have stopped
	// naming. Nodes disagree during a rollout, and a rollback returns to the old window.
	keptUntil Micros
	// Until floorUntil, a reset hides from the window what came before floorAt, and the
	// amount hidden of what came at that very time.
	floorUntil, floorAt Micros
	hidden              int64
}

func (l *log) notes() []note {
	if l.more == nil {
		return nil
	}
	return l.more.notes
}

func (l *log) noteOn(v view) *note {
	x := l.extras()
	i := slices.IndexFunc(x.notes, func(n note) bool { return n.window == v.window })
	if i < 0 {
		i, x.notes = len(x.notes), append(x.notes, note{})
	}
	x.notes[i].view = v
	return &x.notes[i]
}

func hasWindow(views []view, window Micros) bool {
	return slices.ContainsFunc(views, func(v view) bool { return v.window == window })
}

// views yields those that admissions are kept for.
func (l *log) views(at Micros) func(func(view) bool) {
	return func(yield func(view) bool) {
		for _, v := range l.header.views {
			if !yield(v) {
				return
			}
		}
		for _, n := range l.notes() {
			if n.keptUntil > at && !yield(n.view) {
				return
			}
		}
	}
}

// keepFor keeps all that is admitted in the next window for one window, unless the
// header does so already.
func (l *log) keepFor(at Micros, views []view) {
	for _, v := range views {
		if !hasWindow(l.header.views, v.window) {
			n := l.noteOn(v)
			n.keptUntil = max(n.keptUntil, at+2*v.window)
		}
	}
}

func (l *log) setHeader(at Micros, h *header) {
	before := l.header
	for i, b := range l.openBlocks() {
		l.more.open[i].ended = max(b.ended, l.horizon(at)-b.shift)
	}
	if l.header = h; before == nil {
		return
	}
	l.keepFor(at, before.views)
	for i, n := range l.notes() {
		if hasWindow(h.views, n.window) {
			l.more.notes[i].keptUntil = 0
		}
	}
}

// outside is how much of the log, from its oldest entry on, a view does not count.
func (l *log) outside(at Micros, v view) int64 {
	sum, next := l.through(max(v.cutoff(at), l.horizon(at)))
	// A bucket that is wider than the window says nothing of it. Only the first can be.
	if next.spread > v.window {
		sum += next.cost
	}
	for _, n := range l.notes() {
		if n.window == v.window && n.floorUntil > at {
			below, next := l.through(n.floorAt - 1)
			if next.time == n.floorAt {
				below += min(n.hidden, next.cost)
			}
			sum = max(sum, below)
		}
	}
	return sum
}

func (l *log) setFloor(at Micros, v view) {
	below, _ := l.through(at - 1)
	n := l.noteOn(v)
	n.floorUntil, n.floorAt, n.hidden = v.expiry(at), at, l.total()-below
}
