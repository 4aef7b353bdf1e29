package window

import "github.com/ringfence-go/ringfence/internal/wire"

// Journals hold logs in this form too, so it may only grow, by new fields.
const (
	fieldEntries = iota + 1
	fieldBucket
	fieldWriter
	fieldNote
	fieldBlock
	fieldKeptFor
	fieldMergeID
	fieldLoan
	fieldRecent
)

// appendWhole writes times relative to the log's present, which keeps them short.
func (l *log) appendWhole(b *wire.Buffer, now Micros) {
	at := now - l.skew
	field := func(number int, values ...int64) {
		start := b.OpenField(number)
		for _, v := range values {
			b.Int(v)
		}
		b.Close(start)
	}
	piece := b.OpenField(pieceWhole)
	l.header.logName.append(b)
	l.header.append(b)
	b.Int(int64(at))
	b.Fixed(uint64(l.writerID)<<32 | uint64(l.edits))
	b.Uint(uint64(l.charged))
	if l.header.kind == Tokens {
		field(fieldBucket, int64(l.newest.head-at), l.newest.cost)
	} else {
		l.appendEntries(b, at)
	}
	if x := l.more; x != nil {
		for _, w := range x.earlier {
			start := b.OpenField(fieldWriter)
			b.Fixed(uint64(w.id)<<32 | uint64(w.edits))
			w.author.append(b)
			b.Uint(uint64(w.charged))
			b.Int(int64(w.last - at))
			b.Close(start)
		}
		for _, n := range x.notes {
			field(fieldNote, int64(n.window), int64(n.grain), int64(n.keptUntil), int64(n.floorUntil), int64(n.floorAt), n.hidden)
		}
		for _, o := range x.open {
			field(fieldBlock, int64(o.writerID), int64(o.first), int64(o.bits), int64(o.newest-at), int64(o.shift), int64(o.ended), o.lowest, int64(o.lowestPart))
		}
		if x.lending != nil {
			x.lending.append(b)
		}
		b.UintField(fieldKeptFor, uint64(max(0, x.keepUntil-at)))
		b.UintField(fieldMergeID, uint64(x.mergeID))
	}
	b.Close(piece)
}

func (x *lending) append(b *wire.Buffer) {
	for i := range x.loans {
		start := b.OpenField(fieldLoan)
		x.loans[i].append(b)
		b.Close(start)
	}
	start := b.OpenField(fieldRecent)
	b.Int(int64(x.foldedTo))
	for _, e := range x.recent {
		b.Int(int64(e.time - x.foldedTo))
		b.Uint(uint64(e.cost))
	}
	b.Close(start)
}

func (l *log) appendEntries(b *wire.Buffer, at Micros) {
	start, previous, horizon := b.OpenField(fieldEntries), at, l.horizon(at)
	for e := range l.all {
		if e.time > horizon {
			b.Int(int64(e.time - previous))
			b.Uint(uint64(e.spread))
			b.Uint(uint64(e.cost))
			previous = e.time
		}
	}
	b.Close(start)
}

// readWhole gives a log without a header if its kind is from a later release.
func (t *Table) readWhole(now Micros, data []byte) (l log, err error) {
	r := wire.NewReader(data)
	name := readLogName(&r)
	if name.kind >= kindCount {
		return l, r.Err()
	}
	l.header = t.headers.read(&r, name)
	at, id := readTime(&r), r.Fixed()
	l.skew, l.writerID, l.edits, l.charged = now-at, uint32(id>>32), uint32(id), int64(r.UpTo(4*maxCost))
	for r.More() {
		f := r.Field()
		values := wire.NewReader(f.Bytes)
		if l.readField(at, f, &values); values.Err() != nil || len(l.notes()) > 4*MaxWindows {
			r.Fail()
		}
	}
	t.hasLent = t.hasLent || l.loans() != nil
	return l, r.Err()
}

func (l *log) readField(at Micros, f wire.Field, r *wire.Reader) {
	within := func(least, most int64) int64 { return min(max(r.Int(), least), most) }
	switch isBucket := l.header.kind == Tokens; {
	case f.Number == fieldEntries && !isBucket:
		for time := at; r.More(); {
			e := entry{time + readTime(r), Micros(r.UpTo(maxSpan)), int64(r.UpTo(4 * maxCost))}
			if time = e.time; e.cost == 0 || l.total() > 0 && time < l.newest.tail || l.total() > 2*maxCost || time < -maxTime/2 || time > maxTime/2 {
				r.Fail()
			} else {
				l.push(e)
			}
		}
	case f.Number == fieldBucket && isBucket:
		l.newest.head = at + readTime(r)
		l.takeTokens(within(0, 2*maxCost))
	case f.Number == fieldWriter:
		id := r.Fixed()
		w := writer{uint32(id >> 32), uint32(id), readAuthor(r), int64(r.UpTo(4 * maxCost)), at + readTime(r)}
		l.extras().earlier = append(l.extras().earlier, w)
	case f.Number == fieldNote:
		n := note{view{Micros(within(0, maxSpan)), Micros(within(0, maxSpan))}, readTime(r), readTime(r), readTime(r), within(0, 4*maxCost)}
		l.extras().notes = append(l.extras().notes, n)
	case f.Number == fieldBlock:
		l.addBlocks(receiptBlock{uint32(r.Int()), uint32(r.Int()), uint64(r.Int()), at + readTime(r), readTime(r), readTime(r), within(-maxCost, maxCost), Micros(within(0, maxSpan))})
	case f.Number == fieldKeptFor:
		l.keepUntil(at + Micros(min(f.Uint, 4*maxSpan)))
	case f.Number == fieldLoan:
		l.addLoan(at, readLoan(r))
	case f.Number == fieldRecent && l.loans() != nil:
		x := l.more.lending
		for x.foldedTo = readTime(r); r.More(); {
			x.recent = append(x.recent, entry{time: x.foldedTo + readTime(r), cost: int64(r.UpTo(maxCost))})
		}
	case f.Number == fieldMergeID:
		l.extras().mergeID = uint32(f.Uint)
	}
}
