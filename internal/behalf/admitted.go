package behalf

import (
	"iter"
	"slices"

	"github.com/ringfence-go/ringfence/internal/wire"
)

// maxAdmitted is several times what one client can have open.
const maxAdmitted = 4096

// Admitted lists the remote clients' calls that a node has answered by itself, as far as they may yet be repeated.
type Admitted []Origin

// Full reports that no more can be added.
func (a Admitted) Full() bool { return len(a) >= maxAdmitted }

// Add forgets the same client's calls that have ended, before it grows.
func (a *Admitted) Add(o *Origin) {
	if len(*a) == cap(*a) || len(*a) == maxAdmitted-1 {
		*a = slices.DeleteFunc(*a, func(old Origin) bool { return old.Client == o.Client && old.ID < o.Floor })
		*a = slices.Grow(*a, len(*a)/2)
	}
	*a = append(*a, *o)
}

// Bytes leaves out those that the last call shows to have ended.
func (a Admitted) Bytes() []byte {
	var b wire.Buffer
	for _, o := range a {
		if last := &a[len(a)-1]; o.Client != last.Client || o.ID >= last.Floor {
			b.Fixed(o.Client)
			b.Uint(o.ID)
			b.Uint(o.Floor)
		}
	}
	return b
}

// ReadAdmitted undoes Bytes.
func ReadAdmitted(data []byte) iter.Seq[Origin] {
	return func(yield func(Origin) bool) {
		for r := wire.NewReader(data); r.More(); {
			if o := (Origin{Client: r.Fixed(), ID: r.Uint(), Floor: r.Uint()}); r.Err() != nil || !yield(o) {
				return
			}
		}
	}
}
