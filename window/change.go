package window

import (
	"cmp"

	"github.com/ringfence-go/ringfence/internal/wire"
)

// A patch is a list of tagged pieces, for the logs of one key.
const (
	pieceChange = iota + 1 // one change, for a copy that is in step
	pieceWhole             // a whole log, for any copy
)

type verb uint8

const (
	rename  verb = iota // nothing but the new header
	admit               // add cost at time
	reserve             // the same, with a receipt
	settle              // set the cost of mark's admission
	refund              // remove cost, after passing over skip; a bucket refills skip microseconds later
	floor               // hide all so far from view, and keep the log until time
	wipe                // remove everything, and keep the log until time
	lend                // open a loan
	repay               // replace mark's loan by what was spent
	verbCount
)

// A change is one step of a log's writer. It gives the same log wherever it is applied.
type change struct {
	verb     verb
	at       Micros
	writerID uint32
	// header is nil if it stays as it is. With restart, the log had run out and starts anew.
	header  *header
	restart bool
	// vouches means that nothing before this change counts, so the log is whole. It is not encoded.
	vouches bool

	time       Micros
	cost, skip int64
	mark       mark
	view       view
	loan       *loan
	spent      []byte
}

func (l *log) apply(c *change) {
	if c.restart {
		l.replace(log{skew: l.skew})
	} else {
		l.trim(c.at)
	}
	if c.header != nil {
		if l.writerID != c.writerID || c.restart {
			l.handTo(c.at, c.writerID, c.header.author)
		}
		if c.restart {
			l.header, l.newest.head = c.header, c.at
		}
	}
	isBucket := l.header.kind == Tokens
	if isBucket {
		l.startBucketChange(c)
	}
	if c.header != nil {
		l.setHeader(c.at, c.header)
	}
	if c.verb != admit || c.header != nil || c.cost == 0 {
		l.edits++
	}
	if c.verb >= settle && c.verb <= wipe && l.newest.cost > 0 {
		l.keepUntil(l.endOf(l.newest.tail))
	}
	if c.verb >= floor && c.verb <= wipe && c.time > c.at {
		l.keepUntil(c.time)
	}
	if l.more != nil {
		l.more.mergeID = 0 // copies that follow this change were alike before it
	}
	if l.act(c, isBucket); l.more != nil && l.more.lending != nil {
		l.tidyLoans(c.at)
	}
	l.forgetWriters(c.at)
	l.dropIdleExtras(c.at)
}

// startBucketChange leaves a bucket that has loans out as it is, if the change can wait with those.
func (l *log) startBucketChange(c *change) {
	f := cmp.Or(c.header, l.header).refill
	if l.loans() != nil {
		if f == l.header.refill && (c.verb == admit || c.verb == lend || c.verb == repay) {
			return
		}
		l.foldTo(c.at)
	}
	l.drain(c.at, f)
}

func (l *log) act(c *change, isBucket bool) {
	switch c.verb {
	case admit, reserve:
		if l.charged += c.cost; isBucket && c.verb == admit && l.loans() != nil {
			l.more.lending.postpone(entry{time: c.at, cost: c.cost})
		} else if isBucket {
			l.takeTokens(c.cost)
		} else if (c.cost > 0 || l.header.kind == Calendar && l.total() > 0) && l.total() <= maxCost {
			l.admit(c.at, entry{time: c.time, cost: c.cost})
		}
		if c.verb == reserve {
			l.openReceipt(mark{l.writerID, l.edits, c.time, c.cost})
		}
	case settle:
		l.charged += max(0, c.cost-c.mark.cost)
		l.settle(c.at, c.mark, c.cost)
	case refund:
		if isBucket {
			// It may have been in the balance whenever that was lowest.
			for i, b := range l.openBlocks() {
				l.more.open[i].lowest = max(min(0, b.lowest), b.lowest-c.cost)
			}
			l.giveTokens(c.at, c.cost, Micros(c.skip))
		} else {
			l.remove(c.skip, c.cost)
		}
	case floor:
		l.setFloor(c.at, c.view)
	case wipe:
		l.newest = run{head: c.at}
		l.extras().older, l.more.open, l.more.lending = olderRuns{}, nil, nil
	case lend:
		o := *c.loan
		o.writerID, o.serial, l.charged = l.writerID, l.edits, l.charged+o.amount
		if l.addLoan(c.at, o); isBucket {
			l.takeTokens(0)
		}
	case repay:
		l.repay(c.at, c.mark, c.spent)
	default:
		if isBucket {
			l.takeTokens(0)
		}
	}
}

// A changePiece is a change on its way to a copy.
type changePiece struct {
	change
	name logName
	// before is the version that the change applies to, and after is the writer's work with it.
	before uint64
	after  writer
}

const (
	flagHeader = 1 << iota
	flagRestart
)

// appendChange follows apply.
func (l *log) appendChange(b *wire.Buffer, before uint64, c *change) {
	start := b.OpenField(pieceChange)
	l.header.logName.append(b)
	b.Byte(byte(c.verb))
	b.Fixed(before)
	b.Fixed(uint64(l.writerID)<<32 | uint64(l.edits))
	b.Uint(uint64(l.charged))
	b.Fixed(uint64(c.at))
	b.Uint(uint64(c.cost))
	switch {
	case c.header == nil:
		b.Byte(0)
	case c.restart:
		b.Byte(flagHeader | flagRestart)
		c.header.append(b)
	default:
		b.Byte(flagHeader)
		c.header.append(b)
	}
	switch c.verb {
	case admit, reserve, wipe:
		b.Uint(uint64(c.time - c.at))
	case settle:
		c.mark.append(b)
	case refund:
		b.Uint(uint64(c.skip))
	case floor:
		b.Uint(uint64(c.time - c.at))
		c.view.append(b)
	case lend:
		c.loan.append(b)
	case repay:
		c.mark.append(b)
		b.Bytes(c.spent)
	default:
	}
	b.Close(start)
}

// readChange leaves the rest unread if the kind or the verb is from a later release.
func (t *Table) readChange(p *changePiece, data []byte) error {
	r := wire.NewReader(data)
	p.name, p.verb, p.before = readLogName(&r), verb(r.Byte()), r.Fixed()
	id := r.Fixed()
	p.writerID, p.after = uint32(id>>32), writer{id: uint32(id >> 32), edits: uint32(id), charged: int64(r.UpTo(4 * maxCost))}
	if p.at, p.cost = Micros(r.Fixed()), int64(r.UpTo(maxCost)); p.at < -maxTime/2 || p.at > maxTime/2 {
		r.Fail()
	}
	if !p.known() {
		return r.Err()
	}
	if flags := r.Byte(); flags&flagHeader != 0 {
		p.header, p.restart = t.headers.read(&r, p.name), flags&flagRestart != 0
	}
	switch p.verb {
	case admit, reserve, wipe:
		p.time = p.at + Micros(r.UpTo(2*maxSpan))
	case settle:
		p.mark = readMark(&r)
	case refund:
		p.skip = int64(r.UpTo(4 * maxCost))
	case floor:
		p.time, p.view = p.at+Micros(r.UpTo(2*maxSpan)), readView(&r)
	case lend:
		p.loan, t.hasLent = new(readLoan(&r)), true
	case repay:
		p.mark, p.spent = readMark(&r), r.Bytes()
	default:
	}
	return r.SkipFields()
}

func (p *changePiece) known() bool { return p.name.kind < kindCount && p.verb < verbCount }

// has reports whether the change has been applied to the log, which may be nil.
func (l *log) has(p *changePiece) bool {
	if l != nil {
		for w := range l.writers {
			if w.id == p.writerID {
				return !p.after.isAheadOf(w)
			}
		}
	}
	return false
}
