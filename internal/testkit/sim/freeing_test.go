package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/ringfence-go/ringfence/internal/caller"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/window"
)

// This load frees quota, which the checker of admissions cannot follow. Its keys
// have a limit that is never reached, and at the end their usage must lie between
// what was certainly and what was possibly charged.

const (
	roomy     = 1_000_000
	slots     = 2
	slotLease = 3 * sec
)

type account struct {
	key         string
	limit       window.Limit
	least, most int64
	// degraded admissions can count again after each fault that meets them on their way to the owner.
	degraded int64
}

type hold struct{ from, until time.Duration }

type freeing struct {
	accounts []*account
	holds    []*hold
}

func (w *world) anyAwake() *node {
	if nodes := slices.DeleteFunc(w.staying(), func(n *node) bool { return n.frozen }); len(nodes) > 0 {
		return pick(w, nodes)
	}
	return nil
}

func (w *world) ask(q window.Query, then func(res peer.Result, tries int64)) {
	if n := w.anyAwake(); n != nil {
		n.ask(q, then)
	}
}

// ask calls then only if the node lives to answer.
func (n *node) ask(q window.Query, then func(res peer.Result, tries int64)) {
	w, c := n.world, &caller.Call{Query: q}
	c.Done = func() {
		if !n.dead {
			w.after(0, func() { then(c.Result, int64(c.Tries())) })
		}
	}
	n.core.Submit(n.now(), c)
}

func (w *world) open(key string) *account {
	a := &account{key: key, limit: window.Limit{Count: roomy, Window: 3600 * window.Second}}
	if w.chance(0.3) {
		a.limit.Kind, a.limit.Elapsed = window.Calendar, 3600*window.Second
	}
	w.freeing.accounts = append(w.freeing.accounts, a)
	return a
}

func (a *account) query(op window.Op) window.Query {
	return window.Query{Op: op, Rule: "ledger", Key: a.key, Cost: 1, Limits: []window.Limit{a.limit}, Reserve: op == window.Take}
}

func (w *world) charge(a *account, op window.Op, then func(receipt string)) {
	const unknown = 16 // more than a call can be tried
	a.most += unknown
	w.ask(a.query(op), func(res peer.Result, tries int64) {
		if a.most -= unknown; res.Cause != peer.Exact {
			a.most, a.degraded = a.most+tries+1, a.degraded+1
			return
		}
		if a.least, a.most = a.least+1, a.most+1; w.faulty() {
			a.most += tries - 1
		}
		then(res.Receipt)
	})
}

func (w *world) free(a *account, q window.Query, then func()) {
	a.least--
	w.ask(q, func(res peer.Result, _ int64) {
		if res.Cause == peer.Exact {
			a.most--
			then()
		}
	})
}

func (w *world) startFreeing() {
	refunded, undone, done := w.open("refunded"), w.open("undone"), func() {}
	var next func()
	next = func() {
		switch kind := w.random.IntN(6); {
		case w.load.paused || w.load.round > 0:
		case kind == 0:
			w.charge(pick(w, []*account{refunded, undone}), window.Record, func(string) {})
		case kind == 1:
			w.charge(refunded, window.Take, func(string) { w.free(refunded, refunded.query(window.Refund), done) })
		case kind == 2:
			w.charge(undone, window.Take, func(receipt string) {
				q := undone.query(window.Undo)
				q.Receipt = receipt
				w.free(undone, q, done)
			})
		case kind == 3:
			a := w.open(fmt.Sprint("reset", w.now))
			w.charge(a, window.Take, func(string) {
				w.free(a, a.query(window.Reset), func() { w.charge(a, window.Take, func(string) {}) })
			})
		default:
			w.holdSlot(window.Take, "", true)
		}
		w.after(w.between(0, 60*ms), next)
	}
	next()
}

// A slot that was granted degraded stays so, however it is renewed.
func (w *world) holdSlot(op window.Op, receipt string, exact bool) {
	asked := w.now
	limits := []window.Limit{{Count: slots, Window: window.Span(slotLease), Kind: window.Slots}}
	w.ask(window.Query{Op: op, Rule: "slots", Key: "k", Cost: 1, Limits: limits, Receipt: receipt}, func(res peer.Result, _ int64) {
		if res.Receipt == "" {
			return
		}
		h := &hold{w.now, asked + slotLease - ms}
		if exact = exact && res.Cause == peer.Exact; exact {
			w.freeing.holds = append(w.freeing.holds, h)
		}
		w.after(w.between(0, 300*ms), func() {
			h.until = min(h.until, w.now)
			w.holdSlot(pick(w, []window.Op{window.Renew, window.Release, window.Release}), res.Receipt, exact)
		})
	})
}

func (w *world) checkFreeing() {
	w.run(aftermath)
	for _, a := range w.freeing.accounts {
		w.ask(a.query(window.Peek), func(res peer.Result, _ int64) {
			used := roomy - res.Remaining
			if w.load.wild {
				a.most += offeredAgain * a.degraded
			} else {
				a.most += a.degraded * int64(len(w.nodes)-len(w.running()))
			}
			if res.Cause == peer.Exact && (used < a.least || used > a.most) || res.Cause != peer.Exact && !w.load.wild {
				w.failf("%s has %d used, not from %d to %d (cause %d)", a.key, used, a.least, a.most, res.Cause)
			}
		})
	}
	w.run(100 * ms)
	for _, h := range w.freeing.holds {
		held := 0
		for _, other := range w.freeing.holds {
			if other.from <= h.from && h.from < other.until {
				held++
			}
		}
		if held > slots {
			w.failf("%d slots were held at %s", held, h.from)
		}
	}
}
