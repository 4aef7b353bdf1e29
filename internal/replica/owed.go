package replica

import (
	"slices"
	"strings"

	"github.com/ringfence-go/ringfence/window"
)

// maxOwedKeys is enough, since a key that finds no room comes up again with its next call.
const maxOwedKeys = 64

// owed is what this copy has that no term accounts for, and is to be offered to the owner:
// all of a copy from another lineage or a partial journal, or the keys in which a backup
// is ahead.
type owed struct {
	all  bool
	at   window.Position // how far the offering of all has come
	keys []keyName
	// unconfirmed means that some of it is on its way.
	unconfirmed bool
}

func (o *owed) any() bool { return o.all || len(o.keys) > 0 || o.unconfirmed }

func (o *owed) add(rule, key string) {
	if len(o.keys) < maxOwedKeys && !slices.Contains(o.keys, keyName{rule, key}) {
		o.keys = append(o.keys, keyName{strings.Clone(rule), strings.Clone(key)})
	}
}

// NextOwed returns a key to offer to the owner, as a chunk, or nothing for now.
func (r *State) NextOwed(now window.Micros) (chunk []byte) {
	o := &r.owed
	if n := len(o.keys); n > 0 {
		chunk, o.keys = r.held.ExportKey(now, o.keys[n-1].rule, o.keys[n-1].key, nil), o.keys[:n-1]
	} else if o.all {
		chunk, o.at = r.held.Export(now, o.at, 1, nil)
		o.all = o.at != 0
	}
	o.unconfirmed = o.unconfirmed || len(chunk) > 0
	return chunk
}

// OffersTaken reports that the holders have all that NextOwed has given.
func (r *State) OffersTaken() { r.owed.unconfirmed = false }
