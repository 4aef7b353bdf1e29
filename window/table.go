package window

import (
	"hash/maphash"
	"math"

	"github.com/ringfence-go/ringfence/internal/wire"
)

const (
	// A block fills one of the allocator's size classes, with its header.
	blockRecords = 31
	blockBytes   = 4096
	minSlots     = 8
	// keyBytes is a key's part of the blocks and the index.
	keyBytes = blockBytes/blockRecords + 12
	// sweepPause keeps a table whose keys expire all the time from being
	// scanned without rest.
	sweepPause = Second
)

// A block is padded past the allocator's header, so that each record takes two cache lines and not three.
type block struct {
	_       [56]byte
	records [blockRecords]record
}

// A Table holds the logs of many keys. It is not safe for concurrent use.
//
// Records lie side by side, and removing one moves the last into its place.
// A scan from the last record down therefore never misses a key that was there
// when it began, however the table changes between its steps.
type Table struct {
	blocks []*block
	len    int
	// slots is an open-addressed index: a hash in the high half, a position
	// plus one in the low half. The seed keeps chosen keys from colliding.
	slots []uint64
	seed  maphash.Seed

	author   Author
	loss     Loss
	amending step // spares amend an allocation
	hasLent  bool // or has copied a log that may have
	journal  *Journal
	bytes    int
	ledger   Ledger
	sweepDue Micros // no key expires before this
	// stubEra moves on with whatever makes a key's stubs void.
	stubEra      uint32
	journalField int
	scratch      wire.Buffer
	unsent       []byte // a patch that only the journal wants

	// A plain admission touches nothing below, which spares it cache misses.
	lastID    uint32
	voided    *voidedKeys
	sweepRest Micros // no scan starts before this
	sweepLeft int    // records that the running scan has yet to see
	headers   headers
	rules     ruleNames
	// draft is for one step at a time, which then allocates nothing.
	draft struct {
		record record
		header header
		views  [MaxLimits]view
	}
}

// NewTable returns an empty table whose author is anonymous. It numbers its writers from
// the given value on, which must be random if the table is ever merged with another.
func NewTable(firstID uint32) *Table {
	return &Table{seed: maphash.MakeSeed(), lastID: firstID, stubEra: firstID, sweepDue: math.MaxInt64}
}

// Author is who writes the table's logs now.
func (t *Table) Author() Author { return t.author }

// SetAuthor changes that. No other table may ever have the same.
func (t *Table) SetAuthor(a Author) { t.author = a }

func (t *Table) newID() uint32 {
	t.lastID = max(t.lastID+1, 1)
	return t.lastID
}

// Len is the number of keys held, some of which may await a sweep.
func (t *Table) Len() int { return t.len }

// Bytes estimates the heap that the table holds.
func (t *Table) Bytes() int { return t.bytes }

// A Ledger adds up the memory of many tables.
type Ledger interface {
	// Grow takes a change in what a table holds.
	Grow(bytes int)
	// Open returns the account of a rule's keys, and Charge takes a change in their part of that.
	Open(rule string) (account uint16)
	Charge(account uint16, bytes int)
}

// ReportTo makes an empty table keep a ledger up to date.
func (t *Table) ReportTo(ledger Ledger) *Table {
	t.ledger = ledger
	return t
}

func (t *Table) grow(bytes int) {
	if t.bytes += bytes; bytes != 0 && t.ledger != nil {
		t.ledger.Grow(bytes)
	}
}

func (t *Table) charge(rec *record, bytes int) {
	if bytes != 0 && t.ledger != nil {
		t.ledger.Charge(rec.account, bytes)
	}
}

func (t *Table) growKey(rec *record, bytes int) {
	t.grow(bytes)
	t.charge(rec, bytes)
}

// Has reports whether the table holds the key.
func (t *Table) Has(rule, key string) bool { return t.find(rule, key) != nil }

// Clear forgets every key.
func (t *Table) Clear() {
	if t.len > 0 {
		t.enter(cleared, "", "", nil)
	}
	for position := range t.len {
		rec := t.record(position)
		t.charge(rec, -keyBytes-rec.nameBytes()-rec.bytes())
	}
	t.blocks, t.slots, t.len, t.sweepLeft = nil, nil, 0, 0
	t.grow(-t.bytes)
}

// DropRule forgets every key of a rule.
func (t *Table) DropRule(rule string) {
	before := t.len
	for position := t.len - 1; position >= 0; position-- {
		if own, _ := t.record(position).names(); own == rule {
			t.remove(position)
		}
	}
	if t.len < before {
		t.enter(ruleDropped, rule, "", nil)
	}
}

// Sweep frees keys whose entries have all expired, looking at no more than
// budget of them. It costs nothing while no key is due.
func (t *Table) Sweep(now Micros, budget int) {
	if t.sweepLeft == 0 {
		if now < t.sweepDue || now < t.sweepRest {
			return
		}
		t.sweepLeft, t.sweepDue, t.sweepRest = t.len, math.MaxInt64, now+sweepPause
	}
	for ; budget > 0 && t.sweepLeft > 0; budget-- {
		t.sweepLeft--
		if last := t.record(t.sweepLeft).expiry(); last <= now {
			t.remove(t.sweepLeft)
		} else {
			t.sweepDue = min(t.sweepDue, last)
		}
	}
}

// changed does the accounting after a record's logs were changed.
func (t *Table) changed(rec *record, bytesBefore int) {
	t.growKey(rec, rec.bytes()-bytesBefore)
	t.sweepDue = min(t.sweepDue, rec.expiry())
}

func (t *Table) record(position int) *record {
	return &t.blocks[uint(position)/blockRecords].records[uint(position)%blockRecords]
}

func (t *Table) hash(rule, key string) uint32 {
	return uint32(maphash.String(t.seed, key) + 31*maphash.String(t.seed, rule))
}

func (t *Table) home(hash uint32) int { return int(uint64(hash) * uint64(len(t.slots)) >> 32) }

func (t *Table) after(slot int) int {
	if slot++; slot == len(t.slots) {
		return 0
	}
	return slot
}

func (t *Table) find(rule, key string) *record { return t.findHashed(t.hash(rule, key), rule, key) }

func (t *Table) findHashed(hash uint32, rule, key string) *record {
	if position := t.position(hash, rule, key); position >= 0 {
		return t.record(position)
	}
	return nil
}

// position is -1 for a key that is not there.
func (t *Table) position(hash uint32, rule, key string) int {
	if t.len == 0 {
		return -1
	}
	for i := t.home(hash); t.slots[i] != 0; i = t.after(i) {
		if position := int(uint32(t.slots[i])) - 1; uint32(t.slots[i]>>32) == hash && t.record(position).is(rule, key) {
			return position
		}
	}
	return -1
}

func (t *Table) findOrInsert(rule, key string) *record {
	hash := t.hash(rule, key)
	if rec := t.findHashed(hash, rule, key); rec != nil {
		return rec
	}
	return t.insert(hash, rule, key)
}

func (t *Table) insert(hash uint32, rule, key string) *record {
	if (t.len+1)*5 > len(t.slots)*4 {
		t.reindex(max(minSlots, len(t.slots)*3/2))
	}
	if t.len == len(t.blocks)*blockRecords {
		t.blocks = append(t.blocks, new(block))
		t.grow(blockBytes)
	}
	rec := t.record(t.len)
	*rec = t.rules.newRecord(rule, key)
	if t.len++; t.ledger != nil {
		rec.account = t.ledger.Open(rule)
	}
	t.grow(rec.nameBytes())
	t.charge(rec, keyBytes+rec.nameBytes())
	t.place(uint64(hash)<<32 | uint64(t.len))
	return rec
}

func (t *Table) place(slot uint64) {
	i := t.home(uint32(slot >> 32))
	for t.slots[i] != 0 {
		i = t.after(i)
	}
	t.slots[i] = slot
}

func (t *Table) reindex(size int) {
	old := t.slots
	t.slots = make([]uint64, size)
	t.grow(8 * (size - len(old)))
	for _, slot := range old {
		if slot != 0 {
			t.place(slot)
		}
	}
}

func (t *Table) slotOf(position int) int {
	i := t.home(t.hash(t.record(position).names()))
	for int(uint32(t.slots[i])) != position+1 {
		i = t.after(i)
	}
	return i
}

func (t *Table) remove(position int) {
	rec, last := t.record(position), t.len-1
	t.grow(-rec.nameBytes() - rec.bytes())
	t.charge(rec, -keyBytes-rec.nameBytes()-rec.bytes())
	t.vacate(t.slotOf(position))
	if position != last {
		t.slots[t.slotOf(last)] -= uint64(last - position)
		*rec = *t.record(last)
	}
	*t.record(last) = record{}
	t.len--
	t.sweepLeft = min(t.sweepLeft, t.len)
	if t.len%blockRecords == 0 {
		t.blocks[t.len/blockRecords] = nil
		t.blocks = t.blocks[:t.len/blockRecords]
		t.grow(-blockBytes)
	}
	if t.len == 0 {
		t.Clear()
	} else if len(t.slots) > minSlots && t.len*4 < len(t.slots) {
		t.reindex(max(minSlots, t.len*2))
	}
}

// vacate empties a slot, and moves back the slots whose probes passed over it.
func (t *Table) vacate(hole int) {
	distance := func(from, to int) int { return (to - from + len(t.slots)) % len(t.slots) }
	for i := t.after(hole); t.slots[i] != 0; i = t.after(i) {
		if distance(t.home(uint32(t.slots[i]>>32)), i) >= distance(hole, i) {
			t.slots[hole], hole = t.slots[i], i
		}
	}
	t.slots[hole] = 0
}
