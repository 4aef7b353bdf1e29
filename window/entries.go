package window

import (
	"slices"
	"unsafe"
)

// A log's entries lie in runs. None is empty, but for the newest in an empty log. So a
// step reads the sums of some runs and the entries of one or two, however long the log.

type olderRuns struct {
	runs  []run
	head  Micros // that of the first, which spares most calls a cache miss
	cost  int64
	bytes int // of their packed entries
	// joinAt is the number of runs at which neighbours are next joined.
	joinAt int
}

func (l *log) older() []run {
	if l.more == nil {
		return nil
	}
	return l.more.older.runs
}

func (l *log) run(i int) *run {
	if older := l.older(); i < len(older) {
		return &older[i]
	}
	return &l.newest
}

func (l *log) total() int64 {
	if l.more == nil {
		return l.newest.cost
	}
	return l.newest.cost + l.more.older.cost
}

func (l *log) all(yield func(entry) bool) {
	for i := range len(l.older()) + 1 {
		for e := range l.run(i).all {
			if !yield(e) {
				return
			}
		}
	}
}

// runAfter finds the first run with an entry later than a time, or else the newest,
// and the cost of the runs before it.
func (l *log) runAfter(time Micros) (i int, before int64) {
	older := l.older()
	if len(older) == 0 || older[0].tail > time {
		return 0, 0
	}
	for i, before = len(older), l.more.older.cost; older[i-1].tail > time; i-- {
		before -= older[i-1].cost
	}
	return i, before
}

// through sums the entries up to a time, and returns the next, which is zero at the end.
func (l *log) through(time Micros) (sum int64, next entry) {
	if l.newest.tail <= time {
		return l.total(), entry{}
	}
	i, sum := l.runAfter(time)
	for e := range l.run(i).all {
		if e.time > time {
			return sum, e
		}
		sum += e.cost
	}
	return sum, entry{}
}

// timeOf is the time of the entry in which the sum reaches an amount.
func (l *log) timeOf(amount int64) Micros {
	if amount >= l.total() {
		return l.newest.tail
	}
	i, older := 0, l.older()
	for ; i < len(older) && older[i].cost < amount; i++ {
		amount -= older[i].cost
	}
	for e := range l.run(i).all {
		if amount -= e.cost; amount <= 0 {
			return e.time
		}
	}
	return l.newest.tail
}

// push adds an entry after all others, as one of its own.
func (l *log) push(e entry) {
	if l.newest.full() {
		l.insertOlder(len(l.older()), l.newest)
		l.newest = run{}
	}
	l.newest.push(e)
}

func (l *log) insertOlder(i int, r run) {
	o := &l.extras().older
	o.runs, o.cost, o.bytes = slices.Insert(o.runs, i, r), o.cost+r.cost, o.bytes+cap(r.packed)
	o.head = o.runs[0].head
}

// removeRuns removes runs from to to-1, of which the last may be the newest.
func (l *log) removeRuns(from, to int) {
	older := len(l.older())
	if to > older {
		if l.newest.dropThrough(maxTime); from > 0 {
			from--
			l.newest = l.older()[from]
		}
	}
	if to = min(to, older); from >= to {
		return
	}
	o := &l.more.older
	for _, r := range o.runs[from:to] {
		o.cost, o.bytes = o.cost-r.cost, o.bytes-cap(r.packed)
	}
	if o.runs = slices.Delete(o.runs, from, to); len(o.runs) == 0 {
		*o = olderRuns{}
	} else if o.head = o.runs[0].head; len(o.runs) < cap(o.runs)/4 {
		o.runs = slices.Clone(o.runs)
	}
}

func (o *olderRuns) size() int { return cap(o.runs)*int(unsafe.Sizeof(run{})) + o.bytes }

// changeRun keeps the sums in step with a change to one run, and removes it if it is left empty.
func (l *log) changeRun(i int, change func(*run)) {
	r := l.run(i)
	cost, bytes := r.cost, cap(r.packed)
	if change(r); r != &l.newest {
		l.more.older.cost += r.cost - cost
		l.more.older.bytes += cap(r.packed) - bytes
		l.more.older.head = l.more.older.runs[0].head
	}
	if r.cost == 0 {
		l.removeRuns(i, i+1)
	}
}

// dropThrough forgets the entries up to a time.
func (l *log) dropThrough(time Micros) {
	head := l.newest.head
	if len(l.older()) > 0 {
		head = l.more.older.head
	}
	if head > time || l.newest.cost == 0 {
		return
	}
	i, _ := l.runAfter(time)
	l.removeRuns(0, i)
	l.changeRun(0, func(r *run) { r.dropThrough(time) })
}

// editRun lets edit change the entries of one run. Those that it leaves at no cost are gone.
func (l *log) editRun(i int, edit func([]entry) []entry) {
	var entries []entry
	if r := l.run(i); len(r.packed) < 32 {
		entries = make([]entry, 0, 17)
	} else {
		entries = make([]entry, 0, len(r.packed)/2+1)
	}
	for e := range l.run(i).all {
		entries = append(entries, e)
	}
	entries = slices.DeleteFunc(edit(entries), func(e entry) bool { return e.cost == 0 })
	fill := func(r *run, entries []entry) {
		r.cost = 0
		for _, e := range entries {
			r.push(e)
		}
	}
	if half := len(entries) / 2; half > 0 && len(l.run(i).packed)-int(l.run(i).start) > 2*runBytes {
		var first run
		fill(&first, entries[:half])
		l.insertOlder(i, first)
		i, entries = i+1, entries[half:]
	}
	l.changeRun(i, func(r *run) { fill(r, entries) })
}

// adjust adds to the cost of the admission that was made at a time, or takes from it.
func (l *log) adjust(time Micros, by int64) {
	i, _ := l.runAfter(time - 1)
	l.editRun(i, func(entries []entry) []entry {
		j := slices.IndexFunc(entries, func(e entry) bool { return e.time >= time })
		switch {
		case j >= 0 && (by < 0 || entries[j].time-entries[j].spread < time+Millisecond):
			entries[j].cost = max(0, entries[j].cost+by)
		case by < 0:
		case j < 0:
			entries = append(entries, entry{time: time, cost: by})
		default:
			entries = slices.Insert(entries, j, entry{time: time, cost: by})
		}
		return entries
	})
}

// remove takes an amount of cost out of the log, after passing over the oldest skip.
func (l *log) remove(skip, amount int64) {
	for i := 0; amount > 0 && i <= len(l.older()); {
		runs, cost := len(l.older()), l.run(i).cost
		if skip >= cost {
			skip, i = skip-cost, i+1
			continue
		}
		whole := i
		for ; skip == 0 && whole < runs && l.run(whole).cost <= amount; whole++ {
			amount -= l.run(whole).cost
		}
		l.removeRuns(i, whole)
		wasNewest := i == len(l.older())
		l.editRun(i, func(entries []entry) []entry {
			for j := range entries {
				passed := min(skip, entries[j].cost)
				taken := min(amount, entries[j].cost-passed)
				skip, amount, entries[j].cost = skip-passed, amount-taken, entries[j].cost-taken
			}
			return entries
		})
		if wasNewest {
			return
		}
		i++ // if any amount is left, what was passed over keeps this run in its place
	}
}

// cutAfter removes the entries later than a time, and appends them to a list.
func (l *log) cutAfter(time Micros, later []entry) []entry {
	if l.newest.tail <= time {
		return later
	}
	first, _ := l.runAfter(time)
	kept, end := *l.run(first), len(l.older())+1
	later = kept.cutAfter(time, later)
	for i := first + 1; i < end; i++ {
		r := *l.run(i)
		later = r.cutAfter(time, later)
	}
	if first+1 < end {
		l.removeRuns(first+1, end)
	}
	if kept.cost > 0 {
		l.newest = kept
	} else {
		l.removeRuns(first, first+1)
	}
	return later
}
