package cluster

import (
	"slices"

	"github.com/ringfence-go/ringfence/ring"
)

// A change is what the next epoch is to be made from.
type change struct {
	lineage      Lineage
	roster       []Member
	forget       []ID
	acceptLosses bool
	drop         []string
	// resize takes the members that are away to be gone for good.
	resize  bool
	grownTo int
	// lostPast puts a term before the epoch that nobody here holds, so that answers are
	// marked. The return of a holder that lostWith names ends that.
	lostPast bool
	lostWith Term
	// settled reports whether a member has all its copies for the present epoch.
	settled func(ID) bool
}

func foundingEpoch(partitions int, ch change) *Epoch {
	before := Epoch{Mark: Mark{Lineage: ch.lineage}, Terms: make([][]Term, partitions)}
	return before.next(ch)
}

func (e *Epoch) next(ch change) *Epoch {
	n := &Epoch{Mark: Mark{ch.lineage, e.Number + 1}, Parent: e.Parent, Roster: ch.roster, AcceptedAt: e.AcceptedAt, GrownTo: ch.grownTo, votes: votesOf(ch.roster)}
	if n.UsualSize = len(ch.roster); !ch.resize {
		n.UsualSize = min(max(e.UsualSize, len(ch.roster)), (3*len(ch.roster)+1)/2)
	}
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
			last = Term{e.Number + 1, ch.lostWith.Owner, ch.lostWith.Backup}
			terms = append(terms, last)
		}
		// A drop starts a term, so that no holder takes a change from one that has yet to see it.
		if forked || len(ch.drop) > 0 || last.Owner != term.Owner || last.Backup != term.Backup {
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
	n.Drops = slices.DeleteFunc(slices.Clone(e.Drops), func(d Drop) bool { return slices.Contains(ch.drop, d.Rule) })
	for _, rule := range ch.drop {
		n.Drops = append(n.Drops, Drop{rule, n.Number})
	}
	n.Drops = n.Drops[max(0, len(n.Drops)-maxDrops):]
	n.rememberFormer(e, ch.forget)
	return n
}

// approach makes a partition's next owner its backup first, while a holder that
// stays goes on serving. So calls do not wait for a copy, however large.
func (e *Epoch) approach(goal, last Term, settled bool) Term {
	keeper, other := last.Owner, last.Backup
	if !e.Has(keeper) {
		keeper, other = other, 0
	}
	if !e.Has(keeper) || keeper == goal.Owner || settled && last.Holds(goal.Owner) {
		return goal
	}
	// If the keeper is in the next owner's zone, a holder in another must take its place first.
	switch e.Interim = true; {
	case !e.inOneZone(keeper, goal.Owner) || e.inOneZone(goal.Owner, goal.Backup):
		return Term{Owner: keeper, Backup: goal.Owner}
	case !e.Has(other) || e.inOneZone(keeper, other):
		return Term{Owner: keeper, Backup: goal.Backup}
	case settled:
		return Term{Owner: other, Backup: goal.Owner}
	}
	return Term{Owner: keeper, Backup: other}
}

func (e *Epoch) inOneZone(a, b ID) bool {
	member := func(id ID) ring.Member {
		return e.Roster[slices.IndexFunc(e.Roster, func(m Member) bool { return m.ID == id })].onRing()
	}
	return member(a).SharesZone(member(b))
}

func place(roster []Member, partitions int) []Term {
	members, ids := make([]ring.Member, len(roster)), make(map[string]ID, len(roster))
	for i, m := range roster {
		members[i], ids[m.seat()] = m.onRing(), m.ID
	}
	table, err := ring.NewInZones(members, partitions)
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
	if m.Name == "" || m.CallOnly || hasName(roster, m.Name) {
		return roster
	}
	for hasSeat(roster, m.seat()) {
		m.Seat = m.seat() + "'"
	}
	return append(roster, m)
}

func hasName(members []Member, name string) bool {
	return slices.ContainsFunc(members, func(m Member) bool { return m.Name == name })
}

func hasSeat(members []Member, seat string) bool {
	return slices.ContainsFunc(members, func(m Member) bool { return m.seat() == seat })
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
