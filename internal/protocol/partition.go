package protocol

import (
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/ringfence-go/ringfence/internal/wire"
	"github.com/ringfence-go/ringfence/window"
)

const (
	// sweepBudget is how many keys of one table a tick may look at.
	sweepBudget = 256
	// Messages that come too early are parked, up to this much and this long.
	// Their senders repeat them.
	maxParkedBytes = 256 << 10
	parkFor        = 2 * resendAfter
)

// A partition is one slice of the key space, as one node sees it. Every node
// calls on every partition, and holds some as their owner or backup.
type partition struct {
	mu       sync.Mutex
	core     *Core
	self     ID
	index    int
	now      Now
	borrowed *buffers

	standing *standing
	term     Term
	stamp    stamp
	stopped  bool

	held  *window.Table // this node's copy
	share *window.Table // what this node admitted while degraded
	local *window.Table // rules of local scope

	coverage coverage
	recovery recovery
	recents  recents
	calls    callQueue
	denials  denials
	offer    offer

	parked      []parkedMessage
	parkedBytes int
}

type parkedMessage struct {
	from    ID
	at      Micros
	message []byte
}

func newPartition(core *Core, index int, random *rand.Rand) *partition {
	return &partition{
		core: core, self: core.cfg.Self.ID, index: index, standing: &standing{},
		held:  window.NewTable(random.Uint64()).Account(&core.bytes),
		share: window.NewProvisionalTable(random.Uint64()).Account(&core.bytes),
		local: window.NewTable(random.Uint64()).Account(&core.bytes),
	}
}

// lock also keeps time from running backwards: callers read their clocks
// before they get here, in any order.
func (p *partition) lock(now Now) {
	p.mu.Lock()
	p.now = Now{max(now.Timers, p.now.Timers), max(now.Windows, p.now.Windows)}
}

func (p *partition) unlock() {
	if p.borrowed != nil {
		p.core.buffers.Put(p.borrowed)
		p.borrowed = nil
	}
	p.mu.Unlock()
}

// buffers are borrowed for one step. The pool keeps a set for each core, which is
// in its cache as a set for each partition would not be.
type buffers struct {
	query                window.Query
	patch, body, message []byte
}

func (p *partition) buffers() *buffers {
	if p.borrowed == nil {
		if p.borrowed, _ = p.core.buffers.Get().(*buffers); p.borrowed == nil {
			p.borrowed = &buffers{}
		}
	}
	return p.borrowed
}

// setStanding is also the fence: from here on, this node refuses whatever is
// stamped with an earlier term.
func (p *partition) setStanding(now Now, s *standing) {
	p.lock(now)
	defer p.unlock()
	before := p.standing
	p.standing = s
	rerouted := s.relay != before.relay
	if e := s.epoch; e != before.epoch {
		if before.epoch != nil && !e.continues(before.epoch.Mark) {
			p.disownPast()
		}
		if next := (stamp{e.Lineage.Branch, e.Term(p.index).Since}); next != p.stamp {
			p.term, p.stamp, rerouted = e.Term(p.index), next, true
			p.enterTerm(e.Terms[p.index])
		}
	}
	p.recover()
	p.resume(rerouted)
	p.pushOffer()
	p.releaseCopy()
}

// resume does what was waiting for a new term, a lease or a copy.
func (p *partition) resume(resendAll bool) {
	parked := p.parked
	p.parked, p.parkedBytes = nil, 0
	for _, m := range parked {
		// Only well-formed headers are parked, and a bad body can only be dropped.
		_ = p.dispatch(m)
	}
	p.resumeCalls(resendAll)
}

func (p *partition) park(m parkedMessage) {
	if p.parkedBytes < maxParkedBytes {
		m.message = slices.Clone(m.message)
		p.parked, p.parkedBytes = append(p.parked, m), p.parkedBytes+len(m.message)
	}
}

func (p *partition) receive(now Now, from ID, message []byte) error {
	p.lock(now)
	defer p.unlock()
	return p.dispatch(parkedMessage{from, p.now.Timers, message})
}

func (p *partition) dispatch(m parkedMessage) error {
	r := wire.NewReader(m.message)
	k, sent := readHeader(&r)
	switch {
	case r.Err() != nil:
		return r.Err()
	case p.stopped || p.now.Timers-m.at > parkFor:
		return nil
	case k == kindAnswer || k == kindOfferTaken:
		return p.onReply(k, &r)
	case sent.branch != p.stamp.branch || sent.since > p.stamp.since:
		p.park(m)
		return nil
	case k == kindCall:
		return p.onCall(m, &r)
	case k == kindOffer:
		return p.onOffer(m.from, &r)
	case sent != p.stamp:
		return nil
	case k == kindCopy:
		return p.onCopy(&r)
	case k == kindHoles:
		return p.onHoles(&r)
	case k == kindOfferCopy:
		return p.onOfferCopy(&r)
	case k == kindFetch:
		return p.onFetch(m, &r)
	case k == kindChunk:
		return p.onChunk(m.from, r) // a copy, or every message would put its reader on the heap
	}
	return wire.ErrMalformed
}

func (p *partition) tick(now Now) {
	p.lock(now)
	defer p.unlock()
	p.held.Sweep(p.now.Windows, sweepBudget)
	p.share.Sweep(p.now.Windows, sweepBudget)
	p.local.Sweep(p.now.Windows, sweepBudget)
	p.recents.expire(p.now.Timers)
	p.recover()
	p.resume(false)
	p.pushOffer()
	p.releaseCopy()
}

func (p *partition) stop(now Now) {
	p.lock(now)
	defer p.unlock()
	p.stopped = true
	p.resumeCalls(false)
}

func (p *partition) survey(h *holdings) {
	p.mu.Lock()
	defer p.mu.Unlock()
	h.calls += p.calls.open
	h.keys += p.held.Len() + p.local.Len()
	if _, spare := p.spareCopy(); p.coverage.held > 0 && !spare || p.offer.outstanding() {
		h.owed++
	}
	if !p.term.holds(p.self) {
		return
	}
	if p.recovery.active {
		h.recovering++
	} else if len(p.coverage.gaps) > 0 {
		h.lost++
	}
	for _, g := range p.coverage.gaps {
		for i, id := range g.holders {
			if g.tried[i] || id == 0 {
				continue
			}
			if h.newestGap = max(h.newestGap, g.since); !slices.Contains(h.wanted, id) {
				h.wanted = append(h.wanted, id)
			}
			if g.lostAt != 0 && !slices.Contains(h.awaited, id) {
				h.awaited = append(h.awaited, id)
			}
		}
	}
}

// begin starts a message for send to send.
func (p *partition) begin(k kind) *wire.Buffer {
	b := (*wire.Buffer)(&p.buffers().message)
	*b = (*b)[:0]
	appendHeader(b, k, p.index, p.stamp)
	return b
}

func (p *partition) send(to ID) { p.core.out.Send(to, p.borrowed.message) }
