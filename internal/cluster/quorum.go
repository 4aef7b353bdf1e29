package cluster

import "slices"

// votesOf gives each member one vote, and returns nil, unless one of three or more zones has
// half the members. Its votes then count for just under half, so that the others can do without it.
func votesOf(members []Member) (votes []int) {
	sizes, zones, largest := map[string]int{}, 0, ""
	for _, m := range members {
		if m.Zone == "" || sizes[m.Zone] == 0 {
			zones++
		}
		if m.Zone != "" {
			sizes[m.Zone]++
		}
		if sizes[m.Zone] > sizes[largest] {
			largest = m.Zone
		}
	}
	size, rest := sizes[largest], len(members)-sizes[largest]
	if zones < 3 || size < rest {
		return nil
	}
	for _, m := range members {
		if m.Zone == largest {
			votes = append(votes, 2*rest-1)
		} else {
			votes = append(votes, 2*size)
		}
	}
	return votes
}

// lead is the votes of the members that pass the test, less those of the others.
func lead(members []Member, votes []int, counts func(ID) bool) (lead int) {
	for i, m := range members {
		vote := 1
		if votes != nil {
			vote = votes[i]
		}
		if !counts(m.ID) {
			vote = -vote
		}
		lead += vote
	}
	return lead
}

// quorum reports whether the members that pass the test have a majority of the
// roster's votes. Exactly half wins if it has the oldest, so any two quorums meet.
func (e *Epoch) quorum(counts func(ID) bool) bool {
	lead := lead(e.Roster, e.votes, counts)
	return lead > 0 || lead == 0 && counts(e.Roster[0].ID)
}

// outnumber reports whether the nodes that are present would have a clear majority in a roster
// with the absent members. Newcomers change how zones are weighed, so against a quorum of this
// epoch they must also be more by head.
func (e *Epoch) outnumber(present, absent []Member) bool {
	all := slices.Concat(present, absent)
	return lead(all, votesOf(all), func(id ID) bool { return hasMember(present, id) }) > 0 &&
		(len(present) > len(absent) || !e.quorum(func(id ID) bool { return hasMember(absent, id) }))
}
