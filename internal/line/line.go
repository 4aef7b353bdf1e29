// Package line keeps waiters in order, and says how much cost stands before any of them.
package line

import "cmp"

// maxCost is where sums stop.
const maxCost = 1 << 60

// A Position orders waiters by arrival. No two in one line have the same.
type Position struct {
	Arrival      int64
	Room, Serial uint64
}

func (p Position) before(o Position) bool {
	return cmp.Or(cmp.Compare(p.Arrival, o.Arrival), cmp.Compare(p.Room, o.Room), cmp.Compare(p.Serial, o.Serial)) < 0
}

// A Line is a treap, so each step takes logarithmic time. The zero Line is empty.
type Line[T any] struct {
	root  *node[T]
	len   int
	added uint64
}

type node[T any] struct {
	at          Position
	value       T
	cost, sum   int64
	priority    uint64
	left, right *node[T]
}

func (n *node[T]) total() int64 {
	if n == nil {
		return 0
	}
	return n.sum
}

func (n *node[T]) summed() *node[T] {
	n.sum = min(n.left.total()+n.cost+n.right.total(), maxCost)
	return n
}

func (n *node[T]) split(at Position) (before, rest *node[T]) {
	if n == nil {
		return nil, nil
	} else if n.at.before(at) {
		n.right, rest = n.right.split(at)
		return n.summed(), rest
	}
	before, n.left = n.left.split(at)
	return before, n.summed()
}

func (n *node[T]) join(later *node[T]) *node[T] {
	if n == nil || later == nil {
		return cmp.Or(n, later)
	} else if n.priority > later.priority {
		n.right = n.right.join(later)
		return n.summed()
	}
	later.left = n.join(later.left)
	return later.summed()
}

func (n *node[T]) without(at Position) *node[T] {
	switch {
	case n.at == at:
		return n.left.join(n.right)
	case n.at.before(at):
		n.right = n.right.without(at)
	default:
		n.left = n.left.without(at)
	}
	return n.summed()
}

func (n *node[T]) each(yield func(T, int64) bool) bool {
	return n == nil || n.left.each(yield) && yield(n.value, n.cost) && n.right.each(yield)
}

// Len counts the waiters.
func (l *Line[T]) Len() int { return l.len }

// Add needs a position that is free.
func (l *Line[T]) Add(at Position, cost int64, value T) {
	l.len, l.added = l.len+1, l.added+1
	// A scrambled count does for a random number, and keeps simulations repeatable.
	priority := l.added * 0x9e3779b97f4a7c15
	priority = (priority ^ priority>>32) * 0xd6e8feb86659fd93
	before, rest := l.root.split(at)
	l.root = before.join((&node[T]{at: at, value: value, cost: cost, priority: priority}).summed()).join(rest)
}

// Remove needs a position that is taken.
func (l *Line[T]) Remove(at Position) { l.root, l.len = l.root.without(at), l.len-1 }

// CostBefore takes any position.
func (l *Line[T]) CostBefore(at Position) (cost int64) {
	for n := l.root; n != nil; {
		if n.at.before(at) {
			cost, n = min(cost+n.left.total()+n.cost, maxCost), n.right
		} else {
			n = n.left
		}
	}
	return cost
}

// All yields each waiter with its cost, in order. The line must not change meanwhile.
func (l *Line[T]) All(yield func(T, int64) bool) { l.root.each(yield) }

// First needs a line that is not empty.
func (l *Line[T]) First() T {
	n := l.root
	for n.left != nil {
		n = n.left
	}
	return n.value
}
