// Package budget adds up the memory of counts by rule, and says which rule must give way
// when it runs short. A live count is never dropped to make room, but for a shadow rule's.
package budget

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/window"
)

// Rules that requests make up get an account each until there are maxUndeclared. The rest share the first.
const maxAccounts, maxUndeclared = 4096, 256

// A Budget is a window.Ledger. It is safe for concurrent use.
type Budget struct {
	total, most atomic.Int64
	mu          sync.Mutex // for replacing index
	index       atomic.Pointer[index]
}

type index struct {
	numbers    map[string]uint16
	accounts   []*account
	undeclared int
}

type account struct {
	rule   string
	bytes  atomic.Int64
	shadow atomic.Bool
}

// New returns a budget of so many bytes.
func New(most int64) *Budget {
	b := &Budget{}
	b.most.Store(most)
	b.index.Store(&index{numbers: map[string]uint16{}, accounts: []*account{{}}})
	return b
}

// Resize changes the cap.
func (b *Budget) Resize(most int64) { b.most.Store(most) }

// Total is what all tables hold.
func (b *Budget) Total() int64 { return b.total.Load() }

// Grow is window.Ledger's.
func (b *Budget) Grow(bytes int) { b.total.Add(int64(bytes)) }

// Charge is window.Ledger's.
func (b *Budget) Charge(number uint16, bytes int) {
	b.index.Load().accounts[number].bytes.Add(int64(bytes))
}

// Open is window.Ledger's.
func (b *Budget) Open(rule string) uint16 {
	in := b.index.Load()
	if number, ok := in.numbers[rule]; ok || in.undeclared >= maxUndeclared || len(in.accounts) == maxAccounts {
		return number
	}
	return b.change(func(in *index) {
		in.open(rule)
		in.undeclared++
	}).numbers[rule]
}

// Declare gives each rule an account, and notes which are shadows.
func (b *Budget) Declare(rules []ringfence.Rule) {
	b.change(func(in *index) {
		shadows := map[string]bool{}
		for _, r := range rules {
			in.open(r.Name)
			shadows[r.Name] = r.Shadow
		}
		for _, a := range in.accounts {
			a.shadow.Store(shadows[a.rule])
		}
	})
}

func (b *Budget) change(edit func(*index)) *index {
	b.mu.Lock()
	defer b.mu.Unlock()
	in := *b.index.Load()
	in.numbers, in.accounts = maps.Clone(in.numbers), slices.Clone(in.accounts)
	edit(&in)
	b.index.Store(&in)
	return &in
}

func (in *index) open(rule string) {
	if _, ok := in.numbers[rule]; !ok && len(in.accounts) < maxAccounts {
		rule = strings.Clone(rule)
		in.numbers[rule], in.accounts = uint16(len(in.accounts)), append(in.accounts, &account{rule: rule})
	}
}

// short is the total from which the largest rule takes no new keys.
func short(most int64) int64 { return most / 3 * 2 }

// Refuses reports whether a query must go uncounted. The key is new if neither table has it.
func (b *Budget) Refuses(q *window.Query, shadow bool, table, other *window.Table) bool {
	total, most := b.total.Load(), b.most.Load()
	if total < most/2 || q.Op.Traits().Amends && q.Op != window.Pause {
		return false
	}
	isNew := !table.Has(q.Rule, q.Key) && (other == nil || !other.Has(q.Rule, q.Key))
	if shadow && isNew || total < short(most) || !isNew && total < most {
		return shadow && isNew
	}
	in := b.index.Load()
	own := in.accounts[in.numbers[q.Rule]].bytes.Load()
	enforced, largest := in.weigh(total)
	if !isNew {
		return enforced >= most && own >= largest
	}
	return takesNoNewKeys(own, largest, enforced, most)
}

// weigh leaves out the shadow rules, which are about to be dropped if they are in the way.
func (in *index) weigh(total int64) (enforced, largest int64) {
	for _, a := range in.accounts {
		if bytes := a.bytes.Load(); a.shadow.Load() {
			total -= bytes
		} else {
			largest = max(largest, bytes)
		}
	}
	return total, largest
}

// takesNoNewKeys stops the largest rule first, and ever smaller ones as the total nears the
// cap. What the largest has beyond its bound, by keys that have grown, counts against no other.
func takesNoNewKeys(own, largest, total, most int64) bool {
	if total < short(most) || own >= largest {
		return total >= short(most)
	}
	bounded := min(largest, short(most))
	left := float64(most-(total-largest+bounded)) / float64(most-short(most))
	return float64(own) >= left*float64(bounded)
}

// ShadowsInTheWay names the shadow rules whose counts are to be dropped now.
func (b *Budget) ShadowsInTheWay() (rules []string) {
	if b.total.Load() < short(b.most.Load()) {
		return nil
	}
	for _, a := range b.index.Load().accounts {
		if a.shadow.Load() && a.bytes.Load() > 0 {
			rules = append(rules, a.rule)
		}
	}
	return rules
}

// A Use is the memory of one rule, or of all that have no account.
type Use struct {
	Rule  string
	Bytes int64
	// Refused means that it takes no new keys.
	Refused bool
}

// Uses lists the rules that hold anything, the largest first.
func (b *Budget) Uses() (uses []Use) {
	in, total, most := b.index.Load(), b.total.Load(), b.most.Load()
	enforced, largest := in.weigh(total)
	for _, a := range in.accounts {
		if bytes := a.bytes.Load(); bytes > 0 {
			uses = append(uses, Use{a.rule, bytes, a.shadow.Load() && total >= most/2 || takesNoNewKeys(bytes, largest, enforced, most)})
		}
	}
	slices.SortStableFunc(uses, func(a, b Use) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return uses
}
