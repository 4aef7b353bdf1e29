package window

import (
	"math"
	"slices"

	"github.com/ringfence-go/ringfence/internal/wire"
)

// A receipt is a list of marks, one for each log that was charged. A mark says when and how
// much, so the log need only know whether it is still open: one bit.
type mark struct {
	writerID, serial uint32
	time             Micros
	cost             int64
}

func (m mark) append(b *wire.Buffer) {
	b.Fixed(uint64(m.writerID)<<32 | uint64(m.serial))
	b.Int(int64(m.time))
	b.Uint(uint64(m.cost))
}

func readMark(r *wire.Reader) mark {
	id := r.Fixed()
	return mark{uint32(id >> 32), uint32(id), readTime(r), int64(r.UpTo(maxCost))}
}

func readTime(r *wire.Reader) Micros {
	time := r.Int()
	if time < -maxTime/2 || time > maxTime/2 {
		r.Fail()
		return 0
	}
	return Micros(time)
}

func readUint32(r *wire.Reader) uint32 { return uint32(r.UpTo(math.MaxUint32)) }

// maxBlocks is a third of a megabyte. Past it the oldest receipts keep their estimates.
const maxBlocks = 6000

// A receiptBlock has a bit for each of 64 serial numbers of one writer, from first on.
type receiptBlock struct {
	writerID, first uint32
	bits            uint64
	// newest is the time of the latest entry or, in a token bucket, when the receipt ends.
	newest Micros
	// shift converts a mark's time, if the block came from a log on another clock.
	shift Micros
	// Marks through this time of theirs have ended, though a longer window has been named since.
	ended Micros
	// lowest is for a token bucket, in which each receipt has a block to itself. Of the
	// last of those tokens, as much had come back as does in lowestPart.
	lowest     int64
	lowestPart Micros
}

func (l *log) openBlocks() []receiptBlock {
	if l.more == nil {
		return nil
	}
	return l.more.open
}

// findOpen returns the block in which a mark is open, or -1.
func (l *log) findOpen(m mark) int {
	for i, b := range slices.Backward(l.openBlocks()) {
		if b.writerID == m.writerID && m.serial-b.first < 64 && b.bits>>(m.serial-b.first)&1 == 1 {
			return i
		}
	}
	return -1
}

// holds reports whether a mark is open, and its admission has not ended.
func (l *log) holds(at Micros, m mark) bool {
	i := l.findOpen(m)
	if i < 0 {
		return false
	} else if l.header.kind == Tokens {
		return l.more.open[i].newest > at
	}
	return m.time > l.more.open[i].ended && m.time+l.more.open[i].shift > l.horizon(at)
}

func (l *log) openReceipt(m mark) {
	x := l.extras()
	l.keepUntil(l.endOf(m.time))
	if n := len(x.open); n > 0 && l.header.kind != Tokens {
		if b := &x.open[n-1]; b.writerID == m.writerID && m.serial-b.first < 64 {
			b.bits, b.newest = b.bits|1<<(m.serial-b.first), max(b.newest, m.time)
			return
		}
	}
	l.addBlocks(receiptBlock{writerID: m.writerID, first: m.serial, bits: 1, newest: m.time, lowest: maxCost})
}

func (l *log) addBlocks(blocks ...receiptBlock) {
	x := l.extras()
	if x.open = append(x.open, blocks...); len(x.open) > maxBlocks {
		x.open = slices.Delete(x.open, 0, len(x.open)-maxBlocks*15/16)
	}
}

// settle closes a mark, and sets the cost of its admission.
func (l *log) settle(at Micros, m mark, cost int64) {
	i := l.findOpen(m)
	if i < 0 {
		return
	}
	x, by := l.more, min(cost-m.cost, max(0, maxCost-l.total()))
	if time := m.time + x.open[i].shift; l.header.kind == Tokens {
		l.settleTokens(at, i, by)
	} else if by != 0 {
		l.adjust(time, by)
		for j, n := range x.notes {
			// Which side of the reset it was on is not known. This errs toward counting it.
			if n.floorAt == time && by < 0 {
				x.notes[j].hidden = max(0, n.hidden+by)
			}
		}
	}
	if x.open[i].bits &^= 1 << (m.serial - x.open[i].first); x.open[i].bits == 0 {
		x.open = slices.Delete(x.open, i, i+1)
	}
}

// marks yields each mark of a receipt that is open, with its log.
func (rec *record) marks(now Micros, receipt string) func(func(*log, mark) bool) {
	return func(yield func(*log, mark) bool) {
		for r := wire.NewReader([]byte(receipt)); r.More(); {
			m := readMark(&r)
			for l := range rec.logs {
				if r.Err() == nil && l.holds(now-l.skew, m) && !yield(l, m) {
					return
				}
			}
		}
	}
}

// Holds reports whether the query's receipt is open in this table, for what the query does.
func (t *Table) Holds(now Micros, q *Query) bool {
	if rec := t.find(q.Rule, q.Key); rec != nil {
		for l := range rec.marks(now, q.Receipt) {
			if q.Op.touches(l.header.kind) {
				return true
			}
		}
	}
	return false
}

// touches says which marks of a receipt an operation is for.
func (op Op) touches(kind Kind) bool {
	return op == Undo || op == Revoke || (op == Settle) != (kind == Slots)
}
