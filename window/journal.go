package window

import "github.com/ringfence-go/ringfence/internal/wire"

// A Journal gathers every change to some tables, as tagged fields that Replay reads.
// Its owner keeps Now up to date, and takes the entries away.
type Journal struct {
	Now     Micros
	Entries []byte
}

// What an entry says.
const (
	keyChanged = iota
	keyRemoved
	ruleDropped
	cleared
)

// WriteTo makes the table enter its changes in a journal, under a field number of its own.
func (t *Table) WriteTo(j *Journal, field int) { t.journal, t.journalField = j, field }

func (t *Table) enter(what byte, rule, key string, patch []byte) {
	if t.journal != nil {
		b, start := t.openEntry(what, rule, key)
		b.Raw(patch)
		b.Close(start)
	}
}

func (t *Table) enterWhole(rec *record) {
	if t.journal != nil {
		rule, key := rec.names()
		b, start := t.openEntry(keyChanged, rule, key)
		rec.appendLogs(b, t.journal.Now)
		b.Close(start)
	}
}

func (t *Table) openEntry(what byte, rule, key string) (b *wire.Buffer, start int) {
	b = (*wire.Buffer)(&t.journal.Entries)
	start = b.OpenField(t.journalField)
	b.Byte(what)
	b.Text(rule)
	b.Text(key)
	return b, start
}

// Snapshot enters about size bytes of whole keys in the journal, going on as Export does.
// Once it has ended, the entries from before its start are no longer needed.
func (t *Table) Snapshot(from Position, size int) Position {
	size += len(t.journal.Entries)
	return t.scan(t.journal.Now, from, func(rec *record) bool {
		t.enterWhole(rec)
		return len(t.journal.Entries) < size
	})
}

// Replay repeats what one entry says, as of the time that it was made. A change to a key
// that a snapshot has yet to bring is passed over.
func (t *Table) Replay(then Micros, entry []byte) error {
	r := wire.NewReader(entry)
	what, rule, key := r.Byte(), r.Text(), r.Text()
	switch {
	case r.Err() != nil:
	case what == keyChanged:
		return t.replayPatch(then, t.findOrInsert(rule, key), &r)
	case what == keyRemoved:
		if position := t.position(t.hash(rule, key), rule, key); position >= 0 {
			t.remove(position)
		}
	case what == ruleDropped:
		t.DropRule(rule)
	case what == cleared:
		t.Clear()
	}
	return r.Err()
}

func (t *Table) replayPatch(then Micros, rec *record, r *wire.Reader) error {
	defer t.changed(rec, rec.bytes())
	for r.More() {
		switch f := r.Field(); f.Number {
		case pieceChange:
			var p changePiece
			if err := t.readChange(&p, f.Bytes); err != nil {
				return err
			}
			if l := rec.find(p.name); p.known() && (p.restart || l != nil && l.version() == p.before) {
				rec.repeat(then, l, &p)
			}
		case pieceWhole:
			l, err := t.readWhole(then, f.Bytes)
			if err != nil {
				return err
			} else if l.header != nil {
				rec.makeRoomFor(then, l.header.logName).replace(l)
			}
		}
	}
	return r.Err()
}
