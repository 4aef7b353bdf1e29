package protocol

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/internal/peer/peerpb"
	"github.com/ringfence-go/ringfence/internal/replica"
	"github.com/ringfence-go/ringfence/internal/wire"
	"github.com/ringfence-go/ringfence/window"
)

// A Journal keeps a node's records in order. Its methods run under the protocol's locks.
type Journal interface {
	// Append has made a copy of the record outlast the process when it returns. The time is that of the windows.
	Append(now window.Micros, record []byte)
	// Hasten asks for the records so far to reach the disk without the usual delay.
	Hasten()
}

// A record starts with what it is. A reader passes over kinds and fields that it does not know.
const (
	recordPast      = iota // a peerpb.Saved
	recordPartition        // its number, and what one step changed, in these fields
)

const (
	fieldHeld = iota + 1
	fieldUnsent
	fieldLocal
	fieldOffer
	fieldReplicaState
	fieldLocalState
)

// tables are in the order of their fields.
func (p *partition) tables() [3]*window.Table {
	return [...]*window.Table{p.held, p.caller.Share.Unsent, p.local.table}
}

func (p *partition) startJournal() {
	start := wire.Buffer{recordPartition}
	start.Len(p.index)
	p.journal.Entries, p.recordStart = start, len(start)
	for i, table := range p.tables() {
		table.WriteTo(&p.journal, fieldHeld+i)
	}
	p.caller.WriteTo(&p.journal, fieldOffer)
	p.enterStates()
}

// writeJournal makes one record of all that has changed, so that a crash leaves all of it or none.
func (p *partition) writeJournal() {
	if p.core.cfg.Journal != nil && (p.replica.Unsaved() || p.local.unsaved) {
		p.enterStates()
	}
	p.appendEntries()
}

func (p *partition) enterStates() {
	enter := func(field int, m proto.Message) {
		b := (*wire.Buffer)(&p.journal.Entries)
		start := b.OpenField(field)
		*b = peer.AppendProto(*b, m)
		b.Close(start)
	}
	enter(fieldReplicaState, p.replica.Save(p.journal.Now))
	enter(fieldLocalState, p.local.save(p.journal.Now))
}

func (p *partition) appendEntries() {
	j := &p.journal
	if len(j.Entries) == p.recordStart {
		return
	}
	p.core.cfg.Journal.Append(j.Now, j.Entries)
	if j.Entries = j.Entries[:p.recordStart]; cap(j.Entries) > 1024 {
		j.Entries = slices.Clone(j.Entries)
	}
}

// savePast comes before any other node, or any partition, hears of a new epoch.
func (c *Core) savePast() {
	if past, j := c.cluster.Past(), c.cfg.Journal; j != nil {
		saved := &peerpb.Saved{Damaged: past.Damaged, Epoch: past.Epoch.Proto(), Legacy: past.Legacy.Proto(), HadReserves: past.HadReserves}
		j.Append(window.Micros(c.windows.Load()), peer.AppendProto([]byte{recordPast}, saved))
		j.Hasten()
	}
}

// A Snapshot is how far the writing of all state to the journal has come. It starts at zero.
// Once it has ended, the records from before its start are no longer needed.
type Snapshot struct {
	partition, table int
	at               window.Position
}

// Continue takes a snapshot a little further, and holds one lock meanwhile.
func (c *Core) Continue(now peer.Now, s *Snapshot) (more bool) {
	if *s == (Snapshot{}) {
		c.mu.Lock()
		c.savePast()
		c.mu.Unlock()
	}
	p := c.partitions[s.partition]
	p.lock(now)
	defer p.mu.Unlock()
	defer p.appendEntries()
	if s.at = p.tables()[s.table].Snapshot(s.at, replica.ChunkBytes); s.at == 0 {
		s.table++
	}
	if s.table == len(p.tables()) {
		p.caller.Snapshot()
		p.enterStates()
		*s = Snapshot{partition: s.partition + 1}
	}
	return s.partition < len(c.partitions)
}
