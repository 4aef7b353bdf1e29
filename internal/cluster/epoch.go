package cluster

import (
	"cmp"
	"slices"

	"github.com/ringfence-go/ringfence/ring"
)

const (
	// MaxTerms bounds a partition's list of terms. Older ones are replaced by
	// a term without holders, which can only be recovered from a later copy.
	MaxTerms = 16
	// maxFormer is how many departed members are remembered beyond those that
	// terms still name.
	maxFormer = 64
)

// A Member is one boot of a node.
type Member struct {
	ID         ID
	Name, Addr string
}

// A Lineage is a line of epochs, each agreed by a majority of the one before.
// Founding starts one, and so does a minority that goes on by itself.
type Lineage struct {
	Cluster uint64
	Forks   uint64
	Branch  uint32
}

// A Mark identifies an epoch. The zero Mark is that of a node without one.
type Mark struct {
	Lineage Lineage
	Number  uint64
}

// supersedes orders all epochs, so that nodes which meet agree on one.
func (m Mark) supersedes(other Mark) bool {
	if m.Number == 0 || other.Number == 0 {
		return m.Number > other.Number
	}
	a, b := m.Lineage, other.Lineage
	return cmp.Or(
		cmp.Compare(b.Cluster, a.Cluster), cmp.Compare(a.Forks, b.Forks),
		cmp.Compare(a.Branch, b.Branch), cmp.Compare(m.Number, other.Number),
	) > 0
}

// A Term is a run of epochs in which a partition keeps its two holders. Every
// admission of a term is on both of them.
type Term struct {
	Since         uint64 // the first epoch
	Owner, Backup ID     // there is no backup in a cluster of one
}

// Holds reports whether a node is the owner or the backup.
func (t Term) Holds(id ID) bool { return id != 0 && (t.Owner == id || t.Backup == id) }

// A FormerMember has left the roster, and may still have copies.
type FormerMember struct {
	Member
	// Forgotten means that an operator accepted the loss of those copies.
	Forgotten bool
}

// An Epoch is the one value that a cluster agrees on. It never changes.
type Epoch struct {
	Mark
	// Parent is the epoch that this lineage forked from, if any.
	Parent Mark
	Roster []Member // oldest first
	Former []FormerMember
	// AcceptedAt is the last epoch in which an operator accepted every loss.
	AcceptedAt uint64
	// Interim means that some partitions have not reached their place on the ring,
	// and another epoch follows once this one has settled.
	Interim bool
	// Terms lists each partition's terms, from the last one known to have had
	// both copies complete to the current one.
	Terms [][]Term
}

func (e *Epoch) mark() Mark {
	if e == nil {
		return Mark{}
	}
	return e.Mark
}

// Term is the current term of a partition.
func (e *Epoch) Term(partition int) Term { return e.Terms[partition][len(e.Terms[partition])-1] }

// Has reports whether a node is in the roster. The epoch may be nil.
func (e *Epoch) Has(id ID) bool { return e != nil && hasMember(e.Roster, id) }

func hasMember(members []Member, id ID) bool {
	return slices.ContainsFunc(members, func(m Member) bool { return m.ID == id })
}

// FormerMember finds a node that has left the roster.
func (e *Epoch) FormerMember(id ID) (FormerMember, bool) {
	i := slices.IndexFunc(e.Former, func(f FormerMember) bool { return f.ID == id })
	if i < 0 {
		return FormerMember{}, false
	}
	return e.Former[i], true
}

// quorum reports whether the members that pass the test are a majority of the
// roster. Exactly half wins if it has the oldest, so any two quorums meet.
func (e *Epoch) quorum(counts func(ID) bool) bool {
	n := 0
	for _, m := range e.Roster {
		if counts(m.ID) {
			n++
		}
	}
	return 2*n > len(e.Roster) || 2*n == len(e.Roster) && counts(e.Roster[0].ID)
}

// Continues reports whether a node in the earlier epoch shares e's past, so
// that its term numbers mean the same.
func (e *Epoch) Continues(earlier Mark) bool {
	return earlier.Lineage == e.Lineage || earlier.Lineage == e.Parent.Lineage && earlier.Number <= e.Parent.Number
}

// A change is what the next epoch is to be made from.
type change struct {
	lineage      Lineage
	roster       []Member
	forget       []ID
	acceptLosses bool
	// lostPast puts a term that nobody holds before the epoch, so that answers are marked.
	lostPast bool
	// settled reports whether a member has all its copies for the present epoch.
	settled func(ID) bool
}

func foundingEpoch(partitions int, ch change) *Epoch {
	before := Epoch{Mark: Mark{Lineage: ch.lineage}, Terms: make([][]Term, partitions)}
	return before.next(ch)
}

func (e *Epoch) next(ch change) *Epoch {
	n := &Epoch{Mark: Mark{ch.lineage, e.Number + 1}, Parent: e.Parent, Roster: ch.roster, AcceptedAt: e.AcceptedAt}
	forked := ch.lineage != e.Lineage
	if forked {
		n.Parent = e.Mark
	}
	if ch.lostPast {
		n.Number++
	}
	for p, term := range place(ch.roster, len(e.Terms)) {
		terms := slices.Clone(e.Terms[p])
		var last Term
		if len(terms) > 0 {
			last = e.Term(p)
			settled := ch.settled(last.Owner) && (last.Backup == 0 || ch.settled(last.Backup))
			if settled {
				terms = terms[len(terms)-1:]
			}
			term = n.approach(term, last, settled)
		}
		if ch.lostPast {
			last = Term{Since: e.Number + 1}
			terms = append(terms, last)
		}
		if forked || last.Owner != term.Owner || last.Backup != term.Backup {
			term.Since = n.Number
			terms = append(terms, term)
		}
		for len(terms) > MaxTerms {
			terms = terms[1:]
			terms[0] = Term{Since: terms[0].Since}
		}
		n.Terms = append(n.Terms, terms)
	}
	if ch.acceptLosses {
		n.AcceptedAt = n.Number
	}
	n.rememberFormer(e, ch.forget)
	return n
}

// approach makes a partition's next owner its backup first, while a holder that
// stays goes on serving. So calls do not wait for a copy, however large.
func (e *Epoch) approach(goal, last Term, settled bool) Term {
	keeper := last.Owner
	if !e.Has(keeper) {
		keeper = last.Backup
	}
	if !e.Has(keeper) || keeper == goal.Owner || settled && last.Holds(goal.Owner) {
		return goal
	}
	e.Interim = true
	return Term{Owner: keeper, Backup: goal.Owner}
}

func place(roster []Member, partitions int) []Term {
	names, ids := make([]string, len(roster)), make(map[string]ID, len(roster))
	for i, m := range roster {
		names[i], ids[m.Name] = m.Name, m.ID
	}
	table, err := ring.New(names, partitions)
	if err != nil {
		panic(err) // rosters are built by admit, which rules this out
	}
	terms := make([]Term, partitions)
	for p := range terms {
		terms[p] = Term{Owner: ids[table.Owner(p)], Backup: ids[table.Backup(p)]}
	}
	return terms
}

// admit adds a member to a roster, unless its name is taken.
func admit(roster []Member, m Member) []Member {
	if m.Name == "" || slices.ContainsFunc(roster, func(other Member) bool { return other.Name == m.Name }) {
		return roster
	}
	return append(roster, m)
}

func (e *Epoch) rememberFormer(before *Epoch, forget []ID) {
	all := slices.Clone(before.Former)
	for _, m := range before.Roster {
		all = append(all, FormerMember{Member: m})
	}
	all = slices.DeleteFunc(all, func(f FormerMember) bool { return e.Has(f.ID) })
	named := e.pastHolders()
	for i, f := range all {
		f.Forgotten = f.Forgotten || slices.Contains(forget, f.ID)
		if named[f.ID] || i >= len(all)-maxFormer {
			e.Former = append(e.Former, f)
		}
	}
}

func (e *Epoch) pastHolders() map[ID]bool {
	holders := map[ID]bool{}
	for _, terms := range e.Terms {
		for _, t := range terms[:len(terms)-1] {
			holders[t.Owner], holders[t.Backup] = true, true
		}
	}
	return holders
}
