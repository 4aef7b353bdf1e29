package degraded

import (
	"maps"

	"github.com/cespare/xxhash/v2"

	"github.com/ringfence-go/ringfence/window"
)

// spentKeys remembers the exact denials that have not ended, so that no degraded answer
// admits what is known not to fit.
type spentKeys struct {
	byName  map[uint64]spent
	sweptAt window.Micros
}

type spent struct {
	limits                   uint64 // their digest
	cost                     int64
	madeAt, until, wholeFrom window.Micros
	tightest                 uint8
}

// maxSpent is for a whole process, whose shares divide it among them.
const maxSpent = 1 << 18

// NameOf is a hash of the rule and the key.
func NameOf(q *window.Query) uint64 {
	return xxhash.Sum64String(q.Key) + 0x9e3779b97f4a7c15*xxhash.Sum64String(q.Rule)
}

// Learn takes an exact answer to a query that was made at the given time. Of a process's
// keys, this share has one in so many parts.
func (s *Share) Learn(madeAt window.Micros, q *window.Query, v *window.Verdict, parts int) {
	k := &s.spent
	if v.Allowed || q.Op.Traits().Frees {
		if len(k.byName) == 0 {
			return
		}
		// An admission takes a longer way than a denial, so an earlier one may be heard of later.
		if known := k.byName[NameOf(q)]; q.Op.Traits().Frees || q.Cost >= known.cost && madeAt > known.madeAt {
			delete(k.byName, NameOf(q))
		}
		return
	}
	// A slot may be released at any time, and a wait behind others says nothing of this cost.
	if !q.Op.Traits().Judges || v.Crowded || q.Ahead > 0 || q.Limits[v.Tightest].Kind == window.Slots && !v.Paused {
		return
	}
	name, denial := NameOf(q), spent{window.Digest(q.Limits), q.Cost, madeAt, madeAt + v.RetryAfter, madeAt + v.ResetAfter, v.Tightest}
	known, isKnown := k.byName[name]
	if isKnown && known.limits == denial.limits && known.cost < denial.cost && known.until > madeAt {
		return
	}
	if k.byName == nil {
		k.byName = map[uint64]spent{}
	}
	if !isKnown && len(k.byName) >= maxSpent/parts {
		for other := range k.byName { // any one makes room
			delete(k.byName, other)
			break
		}
	}
	k.byName[name] = denial
}

func (k *spentKeys) denial(now window.Micros, q *window.Query) (v window.Verdict, ok bool) {
	d, ok := k.byName[NameOf(q)]
	if !ok || now >= d.until || q.Cost < d.cost || d.limits != window.Digest(q.Limits) {
		return v, false
	}
	return window.Verdict{Tightest: d.tightest, RetryAfter: d.until - now, ResetAfter: d.wholeFrom - now}, true
}

// Sweep frees what has run out, and looks at no more than so many keys of each table.
func (s *Share) Sweep(now window.Micros, keys int) {
	s.Admitted.Sweep(now, keys)
	s.Unsent.Sweep(now, keys)
	if k := &s.spent; len(k.byName) > 0 && now-k.sweptAt > 10*window.Second {
		k.sweptAt = now
		if maps.DeleteFunc(k.byName, func(_ uint64, d spent) bool { return d.until <= now }); len(k.byName) == 0 {
			k.byName = nil
		}
	}
}

// Empty reports that there is nothing to sweep.
func (s *Share) Empty() bool { return s.Admitted.Len()+s.Unsent.Len()+len(s.spent.byName) == 0 }

// DropRule forgets a rule's admissions, and every denial.
func (s *Share) DropRule(rule string) {
	s.Admitted.DropRule(rule)
	s.Unsent.DropRule(rule)
	s.spent.byName = nil
}
