package protocol

import (
	"github.com/ringfence-go/ringfence/internal/wire"
	"github.com/ringfence-go/ringfence/window"
)

// An offer pushes admissions that no term accounts for to both holders: those
// made while degraded, and those from another lineage.
type offer struct {
	shareChanged, heldChanged bool

	table    *window.Table // being pushed, if not nil
	at, next window.Position
	serial   uint64
	resendAt Micros
}

func (o *offer) markShare() { o.shareChanged = true }
func (o *offer) markHeld()  { o.heldChanged = true }

func (o *offer) outstanding() bool { return o.shareChanged || o.heldChanged || o.table != nil }

func (o *offer) owesHeld(held *window.Table) bool { return o.heldChanged || o.table == held }

func (p *partition) pushOffer() {
	o := &p.offer
	if !o.outstanding() || p.standing.cutOff || p.term.Owner == 0 || p.now.Timers < o.resendAt {
		return
	}
	switch {
	case o.table != nil:
	case o.heldChanged:
		o.table, o.heldChanged = p.held, false
	default:
		o.table, o.shareChanged = p.share, false
	}
	o.serial++
	o.resendAt = p.now.Timers + 2*resendAfter
	t := p.ticket(o.serial, o.serial, 0)
	var chunk []byte
	chunk, o.next = o.table.Export(p.now.Windows, o.at, chunkBytes, nil)
	if p.term.Owner == p.self {
		_ = p.takeOffer(&t, chunk) // this node has just written it
	} else {
		p.sendOffer(kindOffer, &t, chunk, p.firstHop(&t))
	}
}

func (p *partition) sendOffer(k kind, t *ticket, chunk []byte, to ID) {
	b := p.begin(k)
	t.append(b)
	b.Raw(chunk)
	p.send(to)
}

func (p *partition) onOffer(from ID, r *wire.Reader) error {
	t := readTicket(r)
	switch chunk := r.Rest(); {
	case r.Err() != nil:
	case p.term.Owner == p.self:
		return p.takeOffer(&t, chunk)
	case t.via == p.self && from == t.caller:
		p.sendOffer(kindOffer, &t, chunk, p.term.Owner)
	}
	return r.Err()
}

func (p *partition) onOfferCopy(r *wire.Reader) error {
	if t := readTicket(r); r.Err() == nil && p.term.Backup == p.self {
		return p.takeOffer(&t, r.Rest())
	}
	return r.Err()
}

func (p *partition) takeOffer(t *ticket, chunk []byte) error {
	if err := p.held.Import(p.now.Windows, chunk); err != nil {
		return err
	}
	if p.term.Owner == p.self && p.term.Backup != 0 {
		p.sendOffer(kindOfferCopy, t, chunk, p.term.Backup)
	} else {
		p.reply(kindOfferTaken, t, &Result{})
	}
	return nil
}

func (p *partition) onOfferTaken(serial uint64) {
	o := &p.offer
	if o.table == nil || serial != o.serial {
		return
	}
	if o.at = o.next; o.at == (window.Position{}) {
		// The next pass starts no sooner than the timer, however much is admitted.
		o.table = nil
		return
	}
	o.resendAt = 0
	p.pushOffer()
}
