package protocol

import (
	"slices"

	"github.com/ringfence-go/ringfence/internal/wire"
	"github.com/ringfence-go/ringfence/window"
)

// A snapshot is a run of frames, each of which starts with what it is. They are
// stored by users, so a change to any encoding used here needs a new version of
// the file format, and a way to read the old one.
const (
	frameHeld = iota
	frameShare
	frameLocal
	frameState
)

// maxBoots bounds a line of restarts that never got as far as a roster.
const maxBoots = 8

// A legacy is what a node took over from earlier boots with their snapshot. It
// answers for them as a former holder would.
type legacy struct {
	boots []ID
	// complete means that they stopped serving before they wrote it.
	complete bool
}

func (l legacy) append(b *wire.Buffer) {
	b.Bool(l.complete)
	appendList(b, l.boots, appendID)
}

func readLegacy(r *wire.Reader) legacy { return legacy{complete: r.Bool(), boots: readList(r, readID)} }

func (p *partition) tables() [frameState]*window.Table {
	return [...]*window.Table{frameHeld: p.held, frameShare: p.share, frameLocal: p.local}
}

// Unsaved reports whether any count has changed since a Saver passed it.
func (c *Core) Unsaved() bool {
	return slices.ContainsFunc(c.partitions, func(p *partition) bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.held.Unsaved() || p.share.Unsaved() || p.local.Unsaved()
	})
}

// A Saver yields a snapshot's frames, holding one partition's lock briefly for each.
type Saver struct {
	core             *Core
	whole            bool
	partition, table int
	at               window.Position
	frame            wire.Buffer
}

// Save starts a snapshot: of everything, or of what has changed since the last.
func (c *Core) Save(whole bool) *Saver { return &Saver{core: c, whole: whole} }

// Next returns nil after the last frame. A frame is valid until the next call, and
// may be empty.
func (s *Saver) Next(now Now) []byte {
	s.frame = s.frame[:0]
	switch n := len(s.core.partitions); {
	case s.partition > n:
		return nil
	case s.partition == n:
		s.partition++
		s.core.appendState(&s.frame, now)
		return s.frame
	}
	s.frame.Byte(byte(s.table))
	s.frame.Len(s.partition)
	header, p := len(s.frame), s.core.partitions[s.partition]
	p.lock(now)
	s.frame, s.at = p.tables()[s.table].Save(p.now.Windows, s.at, chunkBytes, s.frame, s.whole)
	p.unlock()
	if s.at == (window.Position{}) {
		if s.table++; s.table == frameState {
			s.partition, s.table = s.partition+1, 0
		}
	}
	if len(s.frame) == header {
		return s.frame[:0]
	}
	return s.frame
}

func (c *Core) appendState(b *wire.Buffer, now Now) {
	cl := &c.cluster
	cl.mu.Lock()
	defer cl.mu.Unlock()
	b.Byte(frameState)
	b.Bool(cl.damaged)
	if cl.epoch == nil {
		return
	}
	appendEpoch(b, cl.epoch)
	// Earlier boots matter while the epoch knows them. If what they left was not
	// complete, and this boot never got to make that a loss, it still is not.
	left := legacy{complete: c.legacy.complete || cl.ready}
	for _, boot := range c.legacy.boots {
		if _, named := cl.epoch.former(boot); !cl.ready || named && c.legacy.complete {
			left.boots = append(left.boots, boot)
		}
	}
	left.complete = left.complete || len(left.boots) == 0
	if len(left.boots) >= maxBoots {
		left.boots = slices.Delete(left.boots, 1, 2)
	}
	left.boots = append(left.boots, c.cfg.Self.ID)
	left.append(b)
	for _, p := range c.partitions {
		p.lock(now)
		b.Uint(p.coverage.held)
		b.Bool(p.offer.owesHeld(p.held))
		p.coverage.append(b, p.now.Windows)
		p.unlock()
	}
}

// Restore takes the frames of a snapshot in the order written, each with the time
// that has passed since then. A frame that holds state is read into the Saved.
func (c *Core) Restore(now Now, age Micros, frame []byte, into *Saved) error {
	r, then := wire.NewReader(frame), now.Windows-age
	switch k := r.Byte(); {
	case k == frameState:
		if saved := readSaved(&r, len(c.partitions), then); r.Err() == nil {
			*into = saved
		}
	case k < frameState:
		p := c.partitions[r.UpTo(uint64(len(c.partitions)-1))]
		p.lock(now)
		defer p.unlock()
		if err := p.tables()[k].Import(then, r.Rest()); err != nil {
			return err
		}
	default:
		r.Fail()
	}
	return r.Err()
}

// Saved is what the newest snapshot says of the cluster. The zero Saved is for a
// node without one.
type Saved struct {
	// Final means that the node wrote it after Stop, and that no boot has used it.
	Final bool
	// Damaged means that some part of it could not be read.
	Damaged bool

	wasDamaged bool
	epoch      *Epoch
	legacy     legacy
	coverage   []coverage
	owesHeld   []bool
}

func readSaved(r *wire.Reader, partitions int, then Micros) (s Saved) {
	if s.wasDamaged = r.Bool(); !r.More() {
		return s
	}
	s.epoch, s.legacy = readEpoch(r, partitions), readLegacy(r)
	for range partitions {
		held, owes, covered := r.Uint(), r.Bool(), readCoverage(r, then)
		covered.held = held
		s.coverage, s.owesHeld = append(s.coverage, covered), append(s.owesHeld, owes)
	}
	return s
}

// Begin starts the node. A complete snapshot makes it a former holder. Any other
// is partial history, which it offers to the holders, whoever they turn out to be.
func (c *Core) Begin(now Now, saved Saved) {
	c.legacy = saved.legacy
	c.legacy.complete = saved.legacy.complete && saved.Final && !saved.Damaged
	for i, p := range c.partitions {
		p.lock(now)
		if c.legacy.complete {
			p.coverage = saved.coverage[i]
		}
		p.offer.heldChanged = p.held.Len() > 0 && (!c.legacy.complete || saved.owesHeld[i])
		p.offer.shareChanged = p.share.Len() > 0
		p.unlock()
	}
	cl := &c.cluster
	cl.bootedAt, cl.damaged = now.Timers, saved.Damaged || saved.wasDamaged
	cl.handle(now, func() {
		if saved.epoch != nil {
			cl.adopt(saved.epoch, true)
		}
	})
}
