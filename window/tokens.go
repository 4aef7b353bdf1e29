package window

import (
	"math/bits"
	"slices"
)

// A token bucket keeps no entries. Its run says that cost tokens have been taken since
// head, and that all are back at tail. Tokens are counted from head in whole numbers, so
// no rate drifts.

// A refill is a rate.
type refill struct {
	count int64
	every Micros
}

func (l *Limit) refill() refill { return refill{l.Count, l.Window} }

// scale is a×b/c, or most if that is more. It rounds up or down.
func scale(a, b, c, most int64, up bool) int64 {
	high, low := bits.Mul64(uint64(max(a, 0)), uint64(b))
	if high >= uint64(c) {
		return most
	}
	quotient, rest := bits.Div64(high, low, uint64(c))
	if quotient = min(quotient, uint64(most)); up && rest > 0 {
		quotient++
	}
	return min(int64(quotient), most)
}

func (f refill) tokensIn(d Micros) int64 {
	return scale(int64(d), f.count, int64(f.every), 4*maxCost, false)
}

func (f refill) timeFor(tokens int64) Micros {
	return Micros(scale(tokens, int64(f.every), f.count, maxSpan, true))
}

// balance is the tokens that are out, counting a part of one as whole. Below zero it is
// those that came back to a full bucket.
func (l *log) balance(at Micros) int64 {
	return l.newest.cost - l.header.refill.tokensIn(at-l.newest.head)
}

func (l *log) owed(at Micros) int64 { return max(0, l.balance(at)) }

// catchUp is how many more tokens have come back at another rate, since the override that
// gave the bucket its own has ended.
func (l *log) catchUp(at Micros, f refill) int64 {
	from := max(l.header.refillUntil, l.newest.head)
	if l.header.refillUntil == 0 || at <= from || f == l.header.refill {
		return 0
	}
	return max(0, f.tokensIn(at-from)-(l.balance(from)-l.balance(at)))
}

func (l *log) owedUnder(at Micros, f refill) int64 { return max(0, l.balance(at)-l.catchUp(at, f)) }

func (l *log) timeToOwe(at Micros, f refill, room int64) Micros {
	if f != l.header.refill {
		return f.timeFor(l.owedUnder(at, f) - room)
	}
	r := &l.newest
	return r.head + f.timeFor(r.cost-room) - at
}

// drain starts a change to the bucket, whose rate is f from now on.
//
// An open receipt follows the lowest balance since its admission, as if the bucket had no
// brim. That is how much less the admission could have cost before tokens would have spilled.
func (l *log) drain(at Micros, f refill) {
	l.newest.cost -= l.catchUp(at, f)
	r, old, balance := &l.newest, l.header.refill, l.balance(at)
	for i, b := range l.openBlocks() {
		if balance <= 0 {
			l.more.open[i].lowest = max(min(b.lowest, 0)+balance, -maxCost)
		}
	}
	l.noteBalance(at)
	if l.more != nil {
		l.more.open = shrunk(slices.DeleteFunc(l.more.open, func(b receiptBlock) bool { return b.newest <= at }))
	}
	if balance <= 0 || f != old {
		r.head, r.cost = at, max(0, balance)
	} else {
		periods := max(0, at-r.head) / f.every
		r.head, r.cost = r.head+periods*f.every, r.cost-int64(periods)*f.count
	}
}

func (l *log) noteBalance(at Micros) {
	for i, b := range l.openBlocks() {
		f, elapsed := l.header.refill, max(0, at-l.newest.head)
		owed, part := l.owed(at), max(0, elapsed-f.timeFor(f.tokensIn(elapsed)))
		if owed < b.lowest || owed == b.lowest && part > b.lowestPart {
			l.more.open[i].lowest, l.more.open[i].lowestPart = owed, part
		}
	}
}

// giveTokens gives back an amount, less what comes back in a part of a token's time.
func (l *log) giveTokens(at Micros, amount int64, part Micros) {
	r, f := &l.newest, l.header.refill
	if r.head += part; part > 0 && r.head > at {
		r.head, r.cost = r.head-f.every, r.cost+f.count
	}
	l.takeTokens(-amount)
}

// takeTokens gives some back if the amount is negative.
func (l *log) takeTokens(amount int64) {
	r := &l.newest
	r.cost = min(max(0, r.cost+amount), 2*maxCost)
	r.tail = r.head + l.header.refill.timeFor(r.cost)
}

// settleTokens changes the cost of the admission with the i-th open receipt, as if at its time.
func (l *log) settleTokens(at Micros, i int, by int64) {
	open := l.more.open
	lowest := open[i].lowest
	if by >= 0 {
		spilled := min(by, max(0, -lowest))
		for j, b := range open {
			open[j].lowest = max(b.lowest, min(0, b.lowest+spilled))
		}
		l.takeTokens(by - spilled)
		return
	}
	back, part := min(-by, max(0, lowest)), Micros(0)
	if back > 0 && back == lowest {
		part = open[i].lowestPart
	}
	for j, b := range open {
		if j > i && b.lowest > 0 {
			open[j].lowest, open[j].lowestPart = max(0, b.lowest-back), max(0, b.lowestPart-part)
		} else if back > 0 && lowest-back <= b.lowest {
			open[j].lowest, open[j].lowestPart = lowest-back, max(b.lowestPart, open[i].lowestPart)
		}
	}
	l.giveTokens(at, back, part)
}
