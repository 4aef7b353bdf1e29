package replica

import (
	"cmp"
	"errors"
	"strings"

	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/internal/degraded"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/internal/wire"
	"github.com/ringfence-go/ringfence/window"
)

// An admission travels from caller to owner to backup, and the backup answers
// the caller. So an answer proves that both holders have it, and the owner has
// nothing to wait for: a caller that hears nothing asks again.

// serving reports whether this node may decide calls. The only member of a
// cluster needs no lease, since no epoch can end without it.
func (r *State) serving(leased bool) bool {
	return r.term.Owner == r.self && !r.recovery.active && (r.term.Backup == 0 || leased)
}

// ServesAlone reports whether this node is the only holder, and no waiter has a part in a
// call, so that Decide is all of it.
func (r *State) ServesAlone(now window.Micros, q *window.Query, turn *behalf.Turn) bool {
	return r.term.Backup == 0 && r.serving(false) && !r.held.HasLoans(now, q) && !r.turns.Concerns(q, turn) && (q.Op != window.Reset || len(r.coverage.gaps) == 0)
}

func (r *State) onCall(st *peer.Step, kind peer.Kind, m message, in *wire.Reader) error {
	t, o, age := peer.ReadTicket(in), peer.ReadOrder(in), window.Micros(0)
	if kind == peer.Offer {
		age = window.Micros(in.UpTo(1 << 50))
	}
	body, turn := in.Bytes(), peer.ReadTurn(in)
	t.Life -= st.Now.Timers - m.at
	switch {
	case in.Err() != nil:
		return in.Err()
	case t.Life <= 0:
	case r.serving(st.Leased) && kind == peer.Offer:
		return r.takeOffer(st, &t, age, body)
	case r.serving(st.Leased):
		turn.Age += st.Now.Timers - m.at
		return r.serve(st, m, &t, o, &turn, body)
	case r.term.Owner == r.self:
		r.park(m)
	case t.Via == r.self && m.from == t.Caller:
		st.Forward(r.term.Owner, m.data)
	}
	return nil
}

func (r *State) serve(st *peer.Step, m message, t *peer.Ticket, o peer.Order, turn *behalf.Turn, query []byte) error {
	q := &st.Query
	if err := q.Decode(query); errors.Is(err, window.ErrUnknown) {
		r.refuse(st, t, peer.Unsupported)
		return nil
	} else if err != nil {
		return err
	}
	// A reset ends the marking of its key, so the lost holders must be unable to admit after it.
	if q.Op == window.Reset && st.Now.Timers < r.recovery.rivalsUntil {
		r.park(m)
		return nil
	}
	traits := q.Op.Traits()
	memory, id, superseded := r.recents.ofCall(t, st.Now.Timers)
	// A first try that went through a relay, or was parked, can be overtaken by its repeat.
	overtaken := (t.Via != 0 || m.parked) && id <= memory.highest
	mayBeRepeat := o.Repeated || traits.OnceOnly || overtaken
	if t.Origin.Repeated { // the client's new node must first learn of the key's override
		mayBeRepeat = !r.held.Outdated(&window.Verdict{}, st.Now.Windows, q)
	}
	if superseded {
		r.refuse(st, t, peer.Unanswered)
		return nil
	} else if id < memory.floor || mayBeRepeat && r.repeat(st, t, o, memory.find(id)) {
		return nil
	}
	if traits.OnceOnly {
		// Even a first try may be a duplicate: it can sit in a cut link while a
		// second is answered by another way, and arrive minutes later.
		if o.FirstTerm < r.recents.completeFrom || id < memory.evictedBelow {
			r.refuse(st, t, peer.Unanswered)
			return nil
		}
		memory.expires = max(memory.expires, st.Now.Timers+longestDelay)
	}
	var res peer.Result
	st.Patch = st.Patch[:0]
	if r.setAuthor(); turn.Room != 0 && !r.held.Lacks(st.Now.Windows, q) {
		q.Ahead = r.turns.Ahead(st.Now.Timers, q, turn)
	}
	if r.takeRepayment(st, q); len(st.Patch) > 0 && len(r.parked) > 0 && !r.held.HasLoans(st.Now.Windows, q) {
		defer r.resume(st)
	}
	if r.held.Outdated(&res.Verdict, st.Now.Windows, q) {
		r.passOnRepayment(st, q)
		st.Patch = st.Patch[:0]
		r.commit(st, t, &res, keyName{}, false)
		return nil
	}
	if r.awaitsLoans(st, q, t.Origin.Repeated) {
		r.park(m)
		r.passOnRepayment(st, q)
		return nil
	}
	if q.Op != window.Repay {
		r.Decide(&res, st.Now.Windows, q, o.Fallback, &st.Patch)
	}
	if q.Op != window.Repay && r.turns.Concerns(q, turn) {
		r.turns.Note(st, t.Caller, t.Via, q, turn, &res)
	}
	if q.Credit != nil {
		r.lend(st, t, q, &res)
		memory, _, _ = r.recents.ofCall(t, st.Now.Timers) // a repayment can move it
	}
	// Even a reset that found nothing goes through the backup: an owner that has just
	// been replaced may have found nothing because it is out of date.
	name := keyName{q.Rule, q.Key}
	if len(st.Patch) == 0 && !traits.Frees {
		name = keyName{}
	}
	if record := r.commit(st, t, &res, name, false); q.Op != window.List {
		memory.add(id, record)
	}
	r.recents.void(t, st.Now.Timers)
	return nil
}

// commit sends a decision on its way, with the step's patch, and returns the record of it.
func (r *State) commit(st *peer.Step, t *peer.Ticket, res *peer.Result, name keyName, whole bool) []byte {
	st.Body = st.Body[:0]
	peer.AppendCommit((*wire.Buffer)(&st.Body), res, name.rule, name.key, st.Patch)
	r.conclude(st, t, st.Body, name, whole)
	return st.Body
}

// fieldWhole, in a copy, has all of the key. The backup then needs no patch.
const fieldWhole = 1

func (r *State) conclude(st *peer.Step, t *peer.Ticket, body []byte, name keyName, whole bool) {
	if name.key == "" || r.term.Backup == 0 {
		in := wire.NewReader(body)
		st.SendAnswer(r.header(peer.Answer), r.self, t, in.Bytes())
		return
	}
	b := st.Begin(r.header(peer.Copy))
	t.Append(b)
	if b.Bytes(body); whole {
		start := b.OpenField(fieldWhole)
		*b = r.held.Whole(st.Now.Windows, name.rule, name.key, *b)
		r.wholes.note(st.Now.Timers, name, len(*b)-start)
		b.Close(start)
	}
	st.Send(r.term.Backup)
}

func (r *State) refuse(st *peer.Step, t *peer.Ticket, cause peer.Cause) {
	st.Patch = st.Patch[:0]
	r.commit(st, t, &peer.Result{Cause: cause}, keyName{}, false)
}

// takeOffer merges admissions that were made without the owner, once however often they come.
func (r *State) takeOffer(st *peer.Step, t *peer.Ticket, age window.Micros, chunk []byte) error {
	memory := r.recents.of(t, st.Now.Timers)
	if t.ID < memory.floor {
		return nil
	}
	return window.EachKey(chunk, func(rule, key string, patch []byte) (err error) {
		if r.setAuthor(); memory.find(t.ID) == nil {
			_, err = r.held.Merge(st.Now.Windows-age, rule, key, patch)
		}
		st.Patch = st.Patch[:0]
		memory.add(t.ID, r.commit(st, t, &peer.Result{}, keyName{rule, key}, true))
		return err
	})
}

func (r *State) setAuthor() {
	r.held.SetAuthor(window.Author{Branch: r.stamp.Branch, Term: r.ownerSince, Whole: len(r.coverage.gaps) == 0})
	r.held.SetLoss(r.coverage.loss())
}

// Decide fills in a zero Result, as the owner.
func (r *State) Decide(res *peer.Result, now window.Micros, q *window.Query, f degraded.Fallback, patch *[]byte) {
	r.setAuthor()
	res.Cause = peer.CauseOf(degraded.Decide(&res.Verdict, r.held, r.budget, now, q, f, patch))
}

func (r *State) onCopy(st *peer.Step, in *wire.Reader) error {
	t, body := peer.ReadTicket(in), in.Bytes()
	c, err := peer.ReadCommit(body)
	whole := false
	for in.More() {
		if f := in.Field(); f.Number == fieldWhole {
			c.Patch, whole = f.Bytes, true
		}
	}
	if err = cmp.Or(in.Err(), err); err != nil || r.term.Backup != r.self {
		return err
	}
	outcome, err := r.held.Merge(st.Now.Windows, c.Rule, c.Key, c.Patch)
	switch {
	case err != nil:
		return err
	case outcome.Behind && !whole:
		b := st.Begin(r.header(peer.Behind))
		t.Append(b)
		b.Bytes(body)
		st.Send(r.term.Owner)
		return nil
	case outcome.Ahead:
		r.owed.add(c.Rule, c.Key)
	}
	if t.Caller == 0 { // nobody waits for it
		return nil
	}
	memory, id, _ := r.recents.ofCall(&t, st.Now.Timers)
	memory.add(id, body)
	r.recents.void(&t, st.Now.Timers)
	st.SendAnswer(r.header(peer.Answer), r.self, &t, c.Result)
	return nil
}

func (r *State) onBehind(st *peer.Step, in *wire.Reader) error {
	t, body := peer.ReadTicket(in), in.Bytes()
	c, err := peer.ReadCommit(body)
	if err = cmp.Or(in.SkipFields(), err); err == nil && r.term.Owner == r.self {
		name := keyName{c.Rule, c.Key}
		r.conclude(st, &t, body, name, !r.wholes.onItsWay(st.Now.Timers, name))
	}
	return err
}

// sentWholes remembers the large keys that were lately sent whole. One lost copy leaves the
// backup behind for every copy that follows it, and one whole key mends them all.
type sentWholes struct {
	sent [4]struct {
		name  keyName
		until window.Micros
	}
	next int
}

func (w *sentWholes) note(now window.Micros, name keyName, bytes int) {
	if bytes > ChunkBytes/4 {
		s := &w.sent[w.next]
		s.name, s.until = keyName{strings.Clone(name.rule), strings.Clone(name.key)}, now+peer.ResendAfter/3
		w.next = (w.next + 1) % len(w.sent)
	}
}

func (w *sentWholes) onItsWay(now window.Micros, name keyName) bool {
	for _, s := range w.sent {
		if s.name == name && now < s.until {
			return true
		}
	}
	return false
}
