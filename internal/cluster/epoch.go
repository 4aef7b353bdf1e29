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
	// maxDrops is how many a node may miss while it is away, and still make up for.
	maxDrops = 64
)

// A Member is one boot of a node.
type Member struct {
	ID                        ID
	Name, Addr, Zone, Version string
	// CallOnly means that it never holds counts.
	CallOnly bool
	// Seat is its name on the ring, if it has taken another holder's place there.
	Seat string
}

func (m Member) seat() string { return cmp.Or(m.Seat, m.Name) }

func (m Member) onRing() ring.Member { return ring.Member{Name: m.seat(), Zone: m.Zone} }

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
	Roster []Member // the holders, oldest first
	Former []FormerMember
	// AcceptedAt is the last epoch in which an operator accepted every loss.
	AcceptedAt uint64
	// Interim means that some partitions have not reached their place on the ring,
	// and another epoch follows once this one has settled.
	Interim bool
	// Terms lists each partition's terms, from the last one known to have had
	// both copies complete to the current one.
	Terms [][]Term
	// UsualSize is that of the roster, with the members that are likely just away.
	UsualSize int
	// GrownTo is how many holders the counts need for their memory, or zero.
	GrownTo int
	// Drops are the last few that operators asked for, oldest first.
	Drops []Drop

	votes []int // by roster position; nil if all are equal
}

// A Drop says that a rule's counts from before an epoch are to be forgotten.
type Drop struct {
	Rule  string
	Epoch uint64
}

// DroppedSince names the rules whose counts were dropped after an earlier epoch of the same cluster.
func (e *Epoch) DroppedSince(earlier Mark) (rules []string) {
	for _, d := range e.Drops {
		if earlier.Number > 0 && earlier.Lineage.Cluster == e.Lineage.Cluster && d.Epoch > earlier.Number {
			rules = append(rules, d.Rule)
		}
	}
	return rules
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

// Continues reports whether a node in the earlier epoch shares e's past, so
// that its term numbers mean the same.
func (e *Epoch) Continues(earlier Mark) bool {
	return earlier.Lineage == e.Lineage || earlier.Lineage == e.Parent.Lineage && earlier.Number <= e.Parent.Number
}
