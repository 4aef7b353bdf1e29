package protocol

import (
	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/degraded"
	"github.com/ringfence-go/ringfence/internal/wire"
	"github.com/ringfence-go/ringfence/window"
)

// An admission travels from caller to owner to backup, and the backup answers
// the caller. So an answer proves that both holders have it, and the owner has
// nothing to wait for: a caller that hears nothing asks again.

// serving reports whether this node may decide calls. The only member of a
// cluster needs no lease, since no epoch can end without it.
func (p *partition) serving() bool {
	return p.term.Owner == p.self && !p.recovery.active && !p.stopped && (p.term.Backup == 0 || p.core.leased(p.now))
}

func (p *partition) onCall(m parkedMessage, r *wire.Reader) error {
	t, o := readTicket(r), readOrder(r)
	q := &p.buffers().query
	if err := q.Decode(r.Rest()); err != nil {
		return err
	}
	t.life -= p.now.Timers - m.at
	switch {
	case t.life <= 0:
	case p.serving():
		p.serve(&t, o, q)
	case p.term.Owner == p.self:
		p.park(m)
	case t.via == p.self && m.from == t.caller:
		p.core.out.Send(p.term.Owner, m.message)
	}
	return nil
}

func (p *partition) serve(t *ticket, o order, q *window.Query) {
	memory := p.recents.of(t, p.now.Timers)
	if t.id < memory.floor {
		return
	}
	if o.repeated || q.Op.OnceOnly() {
		body := memory.find(t.id)
		switch c, err := readCommit(body); {
		case err != nil:
		case o.firstTerm != p.stamp.since && p.mayHaveMissed(&c, *q):
			p.reply(kindAnswer, t, &Result{Cause: Unanswered})
			return
		case p.stillStands(&c, *q):
			p.conclude(t, q.Op, &c, body)
			return
		}
	}
	if q.Op.OnceOnly() {
		// Even a first try may be a duplicate: it can sit in a cut link while a
		// second is answered by another way, and arrive minutes later.
		if o.firstTerm < p.recents.completeFrom || t.id < memory.evictedBelow {
			p.reply(kindAnswer, t, &Result{Cause: Unanswered})
			return
		}
		memory.expires = max(memory.expires, p.now.Timers+longestDelay)
	}
	c, buf := commit{rule: q.Rule, key: q.Key}, p.buffers()
	buf.patch = buf.patch[:0]
	p.decide(&c.result, q, o.policy, &buf.patch)
	c.patch = buf.patch
	buf.body = buf.body[:0]
	c.append((*wire.Buffer)(&buf.body))
	memory.add(t.id, buf.body)
	p.conclude(t, q.Op, &c, buf.body)
}

// stillStands reports whether an earlier decision may be repeated. Consider an
// owner that admits a call and is cut off before the copy goes out. Its successor
// fills the limit without knowing of it, and only then inherits the record. The
// log holds the admission by then, so it stands only if the log is within limits.
func (p *partition) stillStands(c *commit, q window.Query) bool {
	if !c.result.Allowed || c.result.Cause != Exact || q.Op != window.Take && q.Op != window.Renew {
		return true
	}
	q = q.AsPeek()
	q.Cost = 0
	var res Result
	p.decide(&res, &q, ringfence.Share, nil)
	return res.Allowed && res.Cause == Exact
}

// mayHaveMissed reports whether a reset, or a refund that found nothing, may have left
// what it should have freed. Its record can come from an owner that had been replaced,
// and never saw the key's last admissions. To apply it again could create quota.
func (p *partition) mayHaveMissed(c *commit, q window.Query) bool {
	if !q.Op.OnceOnly() || q.Op != window.Reset && len(c.patch) > 0 {
		return false
	}
	limits := q.Limits
	q = q.AsPeek()
	q.Cost = 0
	for i := range limits {
		if q.Limits = limits[i : i+1]; p.held.Apply(p.now.Windows, &q, nil).Remaining < limits[i].Count {
			return true
		}
	}
	return false
}

// conclude sends even a reset that found nothing through the backup: an owner that
// has just been replaced may have found nothing because it is out of date.
func (p *partition) conclude(t *ticket, op window.Op, c *commit, body []byte) {
	if len(c.patch) == 0 && !op.Frees() || p.term.Backup == 0 {
		p.reply(kindAnswer, t, &c.result)
		return
	}
	p.core.noteAdmission(p.now)
	b := p.begin(kindCopy)
	t.append(b)
	b.Raw(body)
	p.send(p.term.Backup)
}

// decide fills in a zero Result.
func (p *partition) decide(res *Result, q *window.Query, policy ringfence.Policy, patch *[]byte) {
	switch {
	case p.refusesNew(p.held, q):
		*res = byPolicy(policy, Full)
	case !p.coverage.lossReaches(p.now.Windows, q.Limits):
		p.held.ApplyInto(&res.Verdict, p.now.Windows, q, patch)
	case policy == ringfence.Deny && q.Op <= window.Charge:
		*res = byPolicy(policy, Lost)
	default:
		res.Verdict, res.Cause = degraded.Apply(p.held, p.now.Windows, *q, policy, patch), Lost
	}
}

func (p *partition) refusesNew(table *window.Table, q *window.Query) bool {
	return p.core.full() && !q.Op.Frees() && !table.Has(q.Rule, q.Key)
}

func (p *partition) onCopy(r *wire.Reader) error {
	t := readTicket(r)
	body := r.Rest()
	c, err := readCommit(body)
	if err != nil || p.term.Backup != p.self {
		return err
	}
	holes, err := p.held.Merge(p.now.Windows, c.rule, c.key, c.patch)
	if err != nil {
		return err
	}
	if len(holes) > 0 {
		c.patch = holes
		p.sendCommit(kindHoles, &t, &c, p.term.Owner)
		return nil
	}
	p.core.noteAdmission(p.now)
	p.recents.of(&t, p.now.Timers).add(t.id, body)
	p.reply(kindAnswer, &t, &c.result)
	return nil
}

func (p *partition) onHoles(r *wire.Reader) error {
	t := readTicket(r)
	c, err := readCommit(r.Rest())
	if err != nil || p.term.Owner != p.self {
		return err
	}
	if c.patch, err = p.held.Fill(p.now.Windows, c.rule, c.key, c.patch, nil); err == nil {
		p.sendCommit(kindCopy, &t, &c, p.term.Backup)
	}
	return err
}

func (p *partition) sendCommit(k kind, t *ticket, c *commit, to ID) {
	b := p.begin(k)
	t.append(b)
	c.append(b)
	p.send(to)
}
