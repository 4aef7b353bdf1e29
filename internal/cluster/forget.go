package cluster

import (
	"errors"
	"fmt"
	"slices"
)

// Forget declares every absent node of that name gone for good, and accepts the
// loss of what only it held. A minority stops counting it as absent.
func (c *State) Forget(now micros, name string) (err error) {
	c.handle(now, func() { err = c.forget(name) })
	return err
}

func (c *State) forget(name string) error {
	if c.epoch == nil {
		return fmt.Errorf("cannot forget %q: this node is not in a cluster yet", name)
	}
	if other := c.otherVersion(); other != "" {
		return fmt.Errorf("cannot forget %q: %s", name, other)
	}
	var absent []ID
	running := name == c.self.Name
	for _, m := range c.epoch.Roster {
		if m.Name == name && m.ID != c.self.ID {
			if c.suspects(c.contacts[m.ID]) {
				absent = append(absent, m.ID)
			} else {
				running = true
			}
		}
	}
	for _, f := range c.epoch.Former {
		if p := c.contacts[f.ID]; f.Name == name && f.ID != c.self.ID && (p == nil || !c.reaches(p)) {
			absent = append(absent, f.ID)
		}
	}
	switch {
	case len(absent) == 0 && running:
		return fmt.Errorf("cannot forget %q: it is running", name)
	case len(absent) == 0:
		return fmt.Errorf("cannot forget %q: the cluster knows no node of that name", name)
	}
	for _, id := range absent {
		if c.canForget(id) && !slices.Contains(c.forgetting, id) {
			c.forgetting = append(c.forgetting, id)
		}
	}
	return nil
}

// canForget is false once an epoch records it, and when the node is back.
func (c *State) canForget(id ID) bool {
	if p := c.contacts[id]; id == c.self.ID || p != nil && c.reaches(p) {
		return false
	}
	f, isFormer := c.epoch.FormerMember(id)
	return c.epoch.Has(id) || isFormer && !f.Forgotten
}

// toForget gathers what operators told this node and those that it reaches.
func (c *State) toForget() []ID {
	ids := slices.Clone(c.forgetting)
	for _, p := range c.order {
		if c.reaches(p) {
			ids = append(ids, p.last.forget...)
		}
	}
	return slices.DeleteFunc(ids, func(id ID) bool { return !c.canForget(id) })
}

// AcceptLosses ends the marking of answers for every loss so far.
func (c *State) AcceptLosses(now micros) (err error) {
	c.handle(now, func() {
		if other := c.otherVersion(); other != "" {
			err = errors.New("cannot accept losses: " + other)
		} else if c.standing.CutOff || c.epoch == nil {
			err = errors.New("cannot accept losses without a majority; forget the absent nodes first")
		} else {
			c.acceptingIn = c.epoch.Number
		}
	})
	return err
}

func (c *State) toAcceptLosses() bool {
	return c.acceptingIn > 0 || slices.ContainsFunc(c.order, func(p *contact) bool {
		return p.last.acceptLosses && p.last.mark == c.epoch.Mark && c.reaches(p)
	})
}

// Drop has every node forget a rule's counts. It is done once an epoch lists the rule as dropped since this one.
func (c *State) Drop(now micros, rule string) (since Mark, err error) {
	c.handle(now, func() {
		switch since = c.epoch.mark(); {
		case c.standing.CutOff || c.epoch == nil:
			err = errors.New("cannot drop counts without a majority")
		case len(c.dropping) >= maxDrops:
			err = errors.New("too many drops are under way")
		case !slices.Contains(c.dropping, rule):
			c.dropping = append(c.dropping, rule)
		}
	})
	return since, err
}

func (c *State) toDrop() []string {
	rules := slices.Clone(c.dropping)
	for _, p := range c.order {
		if p.last.mark == c.epoch.Mark && c.reaches(p) {
			rules = append(rules, p.last.dropping...)
		}
	}
	slices.Sort(rules)
	return slices.Compact(rules)
}
