package protocol

import (
	"math"

	"github.com/ringfence-go/ringfence/internal/budget"
	"github.com/ringfence-go/ringfence/internal/cluster"
	"github.com/ringfence-go/ringfence/internal/degraded"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/internal/peer/peerpb"
	"github.com/ringfence-go/ringfence/internal/turns"
	"github.com/ringfence-go/ringfence/window"
)

// local is a partition's part of the rules of local scope. They have no other copy, so
// whatever the journal lacks is lost.
type local struct {
	table  *window.Table
	turns  *turns.Keeper
	budget *budget.Budget
	// lostIn is the first epoch that had this node after a loss. Only a later one can accept it.
	lostIn  uint64
	unsaved bool
}

func (l *local) decide(res *peer.Result, now window.Micros, q *window.Query, f degraded.Fallback) {
	res.Cause = peer.CauseOf(degraded.Decide(&res.Verdict, l.table, l.budget, now, q, f, nil))
}

// lose starts a new branch, so that a reset from before this loss no longer vouches for its key.
func (l *local) lose(at window.Micros, branch uint32) {
	l.table.SetAuthor(window.Author{Branch: branch})
	l.table.SetLoss(window.Loss{Term: math.MaxUint32, FoundAt: at, Until: max(1, at)})
	l.lostIn = 0
}

func (l *local) setEpoch(e *cluster.Epoch, self peer.ID) {
	switch {
	case l.table.Loss().Until == 0 || !e.Has(self):
	case l.lostIn == 0:
		l.lostIn, l.unsaved = e.Number, true
	case e.AcceptedAt > l.lostIn:
		l.table.SetLoss(window.Loss{})
		l.unsaved = true
	}
}

func (l *local) save(now window.Micros) *peerpb.SavedLocal {
	l.unsaved = false
	saved := &peerpb.SavedLocal{Branch: l.table.Author().Branch}
	if until := l.table.Loss().Until; until != 0 {
		saved.Lost, saved.LostAfter, saved.LostIn = true, int64(until-now), l.lostIn
	}
	return saved
}

func (l *local) restore(then window.Micros, saved *peerpb.SavedLocal) {
	l.lose(then+window.Micros(saved.GetLostAfter()), saved.GetBranch())
	if l.lostIn = saved.GetLostIn(); !saved.GetLost() {
		l.table.SetLoss(window.Loss{})
	}
}
