package window

import (
	"cmp"
	"slices"

	"github.com/ringfence-go/ringfence/internal/wire"
)

// LoanLife is how long a borrower may spend a loan, from when it asked.
const LoanLife = 900 * Millisecond

// A loan is cost that another node may admit by itself. It counts in full until that node has
// said what it spent and when, or until it is written off as all spent at its end.
type loan struct {
	writerID, serial uint32
	Borrower
	// terms is the digest of the limits that it was made under.
	terms  uint64
	amount int64
	start  Micros
	// keep is when its cost stops counting, unless the log is sliding.
	keep Micros
}

// A Borrower is a node, and the call with which it asked.
type Borrower struct{ Node, Call uint64 }

func (o *loan) end() Micros { return o.start + LoanLife }

func (o *loan) append(b *wire.Buffer) {
	b.Fixed(uint64(o.writerID)<<32 | uint64(o.serial))
	b.Fixed(o.Node)
	b.Uint(o.Call)
	b.Fixed(o.terms)
	b.Uint(uint64(o.amount))
	b.Int(int64(o.start))
	b.Uint(uint64(o.keep - o.start))
}

func readLoan(r *wire.Reader) loan {
	id := r.Fixed()
	o := loan{writerID: uint32(id >> 32), serial: uint32(id), Borrower: Borrower{r.Fixed(), r.Uint()}, terms: r.Fixed(), amount: int64(r.UpTo(maxCost / maxLoans)), start: readTime(r)}
	o.keep = o.start + Micros(r.UpTo(4*maxSpan))
	return o
}

// maxLoans bounds those of one log.
const maxLoans = 1024

// lending is what a log has while loans are out.
type lending struct {
	loans []loan
	// A token bucket must take its admissions in order. So it stands as it was at foldedTo,
	// and later ones wait in recent until no loan can bring earlier ones.
	recent   []entry
	foldedTo Micros
}

func (l *log) loans() []loan {
	if l.more == nil || l.more.lending == nil {
		return nil
	}
	return l.more.lending.loans
}

func (l *log) lent() (amount int64) {
	for _, o := range l.loans() {
		amount += o.amount
	}
	return amount
}

func (l *log) findLoan(m mark) int {
	return slices.IndexFunc(l.loans(), func(o loan) bool { return o.writerID == m.writerID && o.serial == m.serial })
}

func (l *log) addLoan(at Micros, o loan) {
	x := l.extras()
	if x.lending == nil {
		x.lending = &lending{foldedTo: at}
	}
	if len(x.lending.loans) < 2*maxLoans {
		x.lending.loans = append(x.lending.loans, o)
	}
}

// repay replaces a loan by what was spent of it.
func (l *log) repay(at Micros, m mark, spent []byte) {
	i := l.findLoan(m)
	if i < 0 {
		return
	}
	x := l.more.lending
	o := x.loans[i]
	x.loans = slices.Delete(x.loans, i, i+1)
	entries, cost := make([]entry, 0, 64), int64(0)
	for r, time := wire.NewReader(spent), o.start; r.More() && cost < o.amount; {
		time = min(time+Micros(r.UpTo(uint64(LoanLife))), o.end())
		if e := (entry{time: min(time, at), cost: min(int64(r.UpTo(maxCost)), o.amount-cost)}); e.cost > 0 {
			entries, cost = append(entries, e), cost+e.cost
		}
	}
	switch {
	case cost == 0:
	case l.header.kind == Sliding:
		l.include(at, entries)
	case l.header.kind == Calendar:
		l.admit(at, entry{time: o.keep, cost: cost})
	default:
		// A revocation must know of all that may have been taken since its admission.
		l.charged += cost
		x.recent = append(x.recent, entries...)
		slices.SortStableFunc(x.recent, func(a, b entry) int { return cmp.Compare(a.time, b.time) })
	}
}

// writeOffRepaid ends the loans that another copy has seen repaid. Their borrowers will not
// repay them again, so a recall would wait in vain.
func (l *log) writeOffRepaid(at Micros, other *log) {
	for _, o := range slices.Clone(l.loans()) {
		m := mark{writerID: o.writerID, serial: o.serial}
		for w := range other.writers {
			if w.id == o.writerID && w.edits > o.serial && other.findLoan(m) < 0 {
				l.repay(at, m, AllSpent())
				l.tidyLoans(at)
				break
			}
		}
	}
}

// postpone keeps a bucket's admission for later, joined with others of its millisecond.
func (x *lending) postpone(e entry) {
	if n := len(x.recent); n > 0 && x.recent[n-1].time >= e.time.floor(Millisecond) {
		x.recent[n-1].time, x.recent[n-1].cost = max(e.time, x.recent[n-1].time), min(x.recent[n-1].cost+e.cost, maxCost)
	} else {
		x.recent = append(x.recent, e)
	}
}

// foldTo lets a bucket take its recent admissions up to a time. Any earlier one that a
// loan brings afterwards counts as made then, which errs toward denying.
func (l *log) foldTo(time Micros) {
	x, folded := l.more.lending, 0
	for ; folded < len(x.recent) && x.recent[folded].time <= time; folded++ {
		x.foldedTo = max(x.foldedTo, x.recent[folded].time)
		l.drain(x.foldedTo, l.header.refill)
		l.takeTokens(x.recent[folded].cost)
	}
	x.recent, x.foldedTo = x.recent[folded:], max(x.foldedTo, time)
}

// tidyLoans ends each change to a log that has had loans.
func (l *log) tidyLoans(at Micros) {
	if l.header.kind == Tokens {
		oldest := at
		for _, o := range l.loans() {
			oldest = min(oldest, o.start)
		}
		l.foldTo(max(oldest, at-2*LoanLife))
	}
	if len(l.loans()) == 0 {
		l.more.lending = nil
	}
}

// refilledDespiteLoans is a time by which a bucket is full, given one by which its loans have ended.
func (l *log) refilledDespiteLoans(end Micros) Micros {
	owed := l.lent()
	for _, e := range l.more.lending.recent {
		end, owed = max(end, e.time), min(owed+e.cost, 2*maxCost)
	}
	return end + l.header.refill.timeFor(owed)
}

// folded is the bucket as it would be if no loan brought any more admissions.
func (l *log) folded() *log {
	if l.loans() == nil || len(l.more.lending.recent) == 0 {
		return l
	}
	x := *l.more.lending
	bucket := &log{newest: l.newest, header: l.header, skew: l.skew, more: &extras{lending: &x}}
	bucket.foldTo(maxTime)
	bucket.more = nil
	return bucket
}
