package sim

import (
	"fmt"

	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/internal/degraded"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/window"
)

// This load is of local scope, whose only copy is the journal.
const localLimit = 30

// localLoad counts unmarked admissions by machine and key.
type localLoad map[[2]uint64]int64

func (w *world) startLocal() {
	w.local = localLoad{}
	var next func()
	next = func() {
		if n := w.anyAwake(); n != nil && !w.load.paused {
			n.callLocally(w.random.Uint64N(3))
		}
		w.after(w.between(0, 40*ms), next)
	}
	next()
}

func (n *node) callLocally(key uint64) {
	var res peer.Result
	w, name := n.world, [2]uint64{uint64(n.machine), key}
	q := window.Query{Rule: "local", Key: fmt.Sprint(w.load.round, "/", key), Cost: 1, Limits: []window.Limit{{Count: localLimit, Window: 3600 * window.Second}}}
	if ok, _ := n.core.DecideAtOnce(&res, n.now(), &q, &behalf.Step{}, degraded.Fallback{}, true); !ok || n.dead || w.load.round > 0 {
		return
	}
	if res.Cause != peer.Exact && !w.load.wild {
		w.failf("a call of local scope at %s has the cause %d", n.Name, res.Cause)
	}
	if res.Allowed {
		w.local[name]++
	}
	if counted := localLimit - res.Remaining; res.Cause == peer.Exact && (counted < w.local[name] || counted > w.local[name] && !w.load.wild) {
		w.failf("%s counts %d of %d local admissions, which is %d over the limit", n.Name, counted, w.local[name], w.local[name]-counted)
	}
}
