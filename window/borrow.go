package window

import "github.com/ringfence-go/ringfence/internal/wire"

// A Loan is what a borrower is told of one.
type Loan struct {
	Amount int64
	// Marks name it when it is repaid. Stubs are what Receipt makes its own from.
	Marks, Stubs []byte
}

// stubMoves, as the cost of a loan's stub, says that its time is the loan's start.
const stubMoves = 1

// Receipt is good for a Revoke of what was spent so long after the loan arrived, which is no later than the owner will have it.
func (l *Loan) Receipt(after Micros, cost int64) string {
	var room [64]byte
	b := wire.Buffer(room[:0])
	for r := wire.NewReader(l.Stubs); r.More(); {
		m := readMark(&r)
		if m.writerID != 0 {
			if m.cost == stubMoves {
				m.time += after
			}
			m.cost = cost
		}
		m.append(&b)
	}
	return string(b)
}

// Spending notes what is spent of a loan. The admissions of one millisecond are joined at the latest.
type Spending struct {
	packed wire.Buffer
	// packedAt is the time of the last entry in packed, and newest is yet to be packed.
	packedAt, newestAt Micros
	newest             int64
}

// NewSpending has room for about twice as many bytes as the last one took.
func NewSpending(last int) Spending { return Spending{packed: make(wire.Buffer, 0, 16+2*last)} }

// Add takes a cost, and how long after the loan was asked for it was admitted.
func (s *Spending) Add(after Micros, cost int64) {
	if after/Millisecond != s.newestAt/Millisecond {
		s.pack()
	}
	s.newestAt, s.newest = max(after, s.newestAt), s.newest+cost
}

func (s *Spending) pack() {
	if s.newest > 0 {
		s.packed.Uint(uint64(s.newestAt - s.packedAt))
		s.packed.Uint(uint64(s.newest))
		s.packedAt, s.newest = s.newestAt, 0
	}
}

// Bytes is for Credit.Spent.
func (s *Spending) Bytes() []byte {
	s.pack()
	return s.packed
}

// AllSpent is the Credit.Spent of a loan that is written off: all of it, at its end.
func AllSpent() []byte {
	var all Spending
	all.Add(LoanLife, maxCost)
	return all.Bytes()
}
