package compare

import (
	"context"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/window"
)

type name struct{ rule, key string }

// A run is consecutive calls on a key whose order does not matter: admissions, or
// denials, or releases. They go to the second side together, after the run before.
// So a total that every call shares does not put them all in single file.
type run struct {
	name
	op      window.Op
	refused bool
	open    int
	after   <-chan struct{}
	done    chan struct{}
}

// order holds the newest run of each key that has calls to be mirrored.
type order map[name]*run

func refused(d ringfence.Decision) bool { return !d.Allowed || d.WouldDeny }

func (o order) enter(j job) (runs []*run) {
	allowed := j.primary.Allowed()
	for i, req := range j.reqs {
		if j.op == window.Take && !allowed && j.primary[i].Allowed {
			continue // it was neither charged nor the cause
		}
		key, denial := name{req.Rule, req.Key}, j.op == window.Take && refused(j.primary[i])
		r := o[key]
		if r == nil || r.op != j.op || r.refused != denial || j.op != window.Take && j.op != window.Release {
			next := &run{name: key, op: j.op, refused: denial, done: make(chan struct{})}
			if r != nil {
				next.after = r.done
			}
			o[key], r = next, next
		}
		r.open++
		runs = append(runs, r)
	}
	return runs
}

func (o order) leave(runs []*run) {
	for _, r := range runs {
		if r.open--; r.open == 0 {
			if close(r.done); o[r.name] == r {
				delete(o, r.name)
			}
		}
	}
}

// awaitEarlier reports false if ctx ends first.
func awaitEarlier(ctx context.Context, runs []*run) bool {
	for _, r := range runs {
		if r.after != nil {
			select {
			case <-r.after:
			case <-ctx.Done():
				return false
			}
		}
	}
	return true
}
