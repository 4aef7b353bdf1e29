package window

// Neighbours are joined, at the later time, where no limit would tell them apart. A log
// that is too long is also joined where a limit would, by a small part of its window.

const (
	// maxRuns is half a megabyte, which is over 65,536 entries at ordinary costs.
	maxRuns, runsAfterJoining = 1024, 640
	partsOfAWindow            = 10_000
)

// join makes one entry of two, if it may. With a coarseness above zero, that many of
// partsOfAWindow count as one moment.
func (l *log) join(at Micros, a, b entry, coarseness Micros) (entry, bool) {
	first := min(a.time-a.spread, b.time-b.spread)
	joined := entry{time: max(a.time, b.time), cost: a.cost + b.cost}
	within := func(width Micros) bool { return first.floor(width) == joined.time.floor(width) }
	sameMoment := within(Millisecond)
	if l.header.kind != Sliding {
		return joined, sameMoment || l.header.kind == Calendar || coarseness > 0 && within(max(1, (joined.time-at)/partsOfAWindow)*coarseness)
	}
	for _, n := range l.notes() {
		if n.floorUntil > at && a.time <= n.floorAt && n.floorAt <= b.time && a.time != b.time {
			return joined, false
		}
	}
	for v := range l.views(at) {
		switch {
		case v.grain == 0 && sameMoment, v.grain > 0 && v.expiry(first) == v.expiry(joined.time), joined.time <= v.cutoff(at):
		case coarseness > 0 && within(max(1, v.window/partsOfAWindow)*coarseness):
		default:
			return joined, false
		}
	}
	if !sameMoment {
		joined.spread = joined.time - first
	}
	return joined, true
}

// add puts an entry after all others, or joins it with the newest.
func (l *log) add(at Micros, e entry, coarseness Micros) {
	if l.newest.cost == 0 || !l.newest.growNewest(func(newest entry) (entry, bool) { return l.join(at, newest, e, coarseness) }) {
		l.push(e)
	}
}

// addLast is add, with short cuts for an exact window.
func (l *log) addLast(at Micros, e entry) {
	r, views := &l.newest, l.header.views
	switch exact := len(views) > 0 && views[0].grain == 0 && e.spread == 0; {
	case exact && e.time/Millisecond != r.tail/Millisecond:
		l.push(e)
	case exact && len(views) == 1 && len(l.notes()) == 0 && r.addToNewest(e):
	default:
		l.add(at, e, 0)
	}
}

// admit adds an admission, which is the newest unless a lease or a wall clock has changed.
func (l *log) admit(at Micros, e entry) {
	if e.time < l.newest.tail && l.newest.cost > 0 && l.header.kind != Calendar {
		l.adjust(e.time, e.cost)
	} else {
		l.addLast(at, e)
	}
	if l.newest.full() || len(l.older()) >= maxRuns {
		l.shorten(at)
	}
}

// shorten joins what has aged out of the fine windows, each time that a log with buckets
// has doubled, and keeps any log under maxRuns.
func (l *log) shorten(at Micros) {
	runs, hasBuckets := len(l.older()), false
	for v := range l.views(at) {
		hasBuckets = hasBuckets || v.grain > 0
	}
	if runs < maxRuns && (!hasBuckets || runs > 0 && runs < l.more.older.joinAt) {
		return
	}
	for coarseness := Micros(runs / maxRuns); ; coarseness = max(1, 2*coarseness) {
		old := *l
		if l.newest = (run{}); runs > 0 {
			old.more, l.more.older = &extras{older: l.more.older}, olderRuns{}
		} else {
			old.more = nil
		}
		for e := range old.all {
			l.add(at, e, coarseness)
		}
		if runs = len(l.older()); runs > 0 {
			l.more.older.joinAt = 2*runs + 1
		}
		if runs <= runsAfterJoining || coarseness > partsOfAWindow {
			return
		}
	}
}

// include adds entries that are in order, wherever they belong.
func (l *log) include(at Micros, entries []entry) {
	if len(entries) == 0 {
		return
	}
	own := l.cutAfter(entries[0].time-1, make([]entry, 0, 96))
	for len(own)+len(entries) > 0 {
		if len(own) == 0 || len(entries) > 0 && entries[0].time < own[0].time {
			own, entries = entries, own
		}
		if l.total() <= maxCost {
			l.addLast(at, own[0])
		}
		own = own[1:]
	}
	l.shorten(at)
}
