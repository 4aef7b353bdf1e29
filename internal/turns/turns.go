// Package turns is the state machine in which a key's owner keeps the order of its waiters.
//
// A waiter is admitted when there is room for it and for all who have waited longer. Until then
// it has a place, and sleeps on its own node for as long as it was told, unless it is woken.
// Places charge nothing and have no copy: after a takeover the waiters ask again, with their ages.
package turns

import (
	"slices"
	"strings"

	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/internal/line"
	"github.com/ringfence-go/ringfence/internal/peer"
	"github.com/ringfence-go/ringfence/window"
)

const (
	maxPlaces = 1 << 17
	// maxWoken is how far down a line one step looks. Each who passes brings in the next.
	maxWoken = 256
	// lateness is not worth a message.
	lateness = window.Millisecond
	// The first of a line is woken after silence, and is taken for gone after grace.
	silence, grace = 6 * window.Second, window.Second
	checkEvery     = 200 * window.Millisecond
)

// A Keeper has the lines for the keys of one table. It is not safe for concurrent use.
type Keeper struct {
	self      peer.ID
	partition int
	table     *window.Table
	byKey     map[keyName][]*queue
	queues    []*queue // the same, in an order that a simulation can repeat
	places    map[placeName]*place
	checkedAt window.Micros
}

type keyName struct{ rule, key string }

type placeName struct {
	keyName
	room, serial uint64
}

// A queue is for one set of limits. Others have room at other times, and wait apart.
type queue struct {
	line.Line[*place]
	name   keyName
	limits []window.Limit
}

type place struct {
	queue     *queue
	at        line.Position
	node, via peer.ID
	// due is when the waiter will ask next.
	due, heardAt window.Micros
}

// New returns a keeper with no lines.
func New(self peer.ID, partition int, table *window.Table) *Keeper {
	return &Keeper{self: self, partition: partition, table: table}
}

// Concerns is false if Ahead and Note would do nothing.
func (k *Keeper) Concerns(q *window.Query, turn *behalf.Turn) bool {
	return turn.Room != 0 || q.Op != window.Take && len(k.places) > 0 && q.Op.Traits().Frees
}

// HasLine reports whether any waiter has a place for the key.
func (k *Keeper) HasLine(q *window.Query) bool { return len(k.byKey[keyName{q.Rule, q.Key}]) > 0 }

func (k *Keeper) queueFor(q *window.Query) *queue {
	for _, queue := range k.byKey[keyName{q.Rule, q.Key}] {
		if slices.EqualFunc(queue.limits, q.Limits, window.Limit.SameRule) {
			return queue
		}
	}
	return nil
}

func (k *Keeper) find(now window.Micros, q *window.Query, turn *behalf.Turn) (*place, line.Position) {
	if p := k.places[placeName{keyName{q.Rule, q.Key}, turn.Room, turn.Serial}]; p != nil {
		return p, p.at
	}
	return nil, line.Position{Arrival: int64(now - turn.Age), Room: turn.Room, Serial: turn.Serial}
}

// Ahead is the cost of those who have waited longer.
func (k *Keeper) Ahead(now window.Micros, q *window.Query, turn *behalf.Turn) int64 {
	queue := k.queueFor(q)
	if queue == nil {
		return 0
	}
	_, at := k.find(now, q, turn)
	return queue.CostBefore(at)
}

// Note follows the decision on a query from a node. It sets the result's Ordered.
func (k *Keeper) Note(st *peer.Step, node, via peer.ID, q *window.Query, turn *behalf.Turn, res *peer.Result) {
	now := st.Now.Timers
	if turn.Room == 0 {
		for _, queue := range k.byKey[keyName{q.Rule, q.Key}] {
			k.wakeNext(st, queue)
		}
		return
	}
	p, at := k.find(now, q, turn)
	res.Ordered = res.Cause == peer.Exact && (p != nil || len(k.places) < maxPlaces)
	// A slot is nearly always free sooner than its lease says.
	inTime := res.RetryAfter < turn.Patience || turn.Patience > 0 && !res.Paused && q.Limits[res.Tightest].Kind == window.Slots
	stays := res.Ordered && inTime && !res.Crowded && (!res.Allowed || q.Op == window.Peek)
	if p != nil && (!stays || p.queue != k.queueFor(q)) {
		k.remove(p)
		k.wakeNext(st, p.queue)
		p = nil
	}
	if !stays {
		return
	} else if p == nil {
		p = k.add(q, at)
	}
	p.node, p.via, p.due, p.heardAt = node, via, now+res.RetryAfter, now
	copy(p.queue.limits, q.Limits) // a calendar period moves on
}

func (k *Keeper) add(q *window.Query, at line.Position) *place {
	if k.places == nil {
		k.places, k.byKey = map[placeName]*place{}, map[keyName][]*queue{}
	}
	p := &place{queue: k.queueFor(q), at: at}
	if p.queue == nil {
		p.queue = &queue{name: keyName{strings.Clone(q.Rule), strings.Clone(q.Key)}, limits: slices.Clone(q.Limits)}
		k.byKey[p.queue.name], k.queues = append(k.byKey[p.queue.name], p.queue), append(k.queues, p.queue)
	}
	p.queue.Add(at, q.Cost, p)
	k.places[placeName{p.queue.name, at.Room, at.Serial}] = p
	return p
}

func (k *Keeper) remove(p *place) {
	name := p.queue.name
	delete(k.places, placeName{name, p.at.Room, p.at.Serial})
	if p.queue.Remove(p.at); p.queue.Len() > 0 {
		return
	}
	if k.byKey[name] = slices.DeleteFunc(k.byKey[name], isEmpty); len(k.byKey[name]) == 0 {
		delete(k.byKey, name)
	}
}

func isEmpty(q *queue) bool { return q.Len() == 0 }

// wakeNext wakes those who would sleep through their turn.
func (k *Keeper) wakeNext(st *peer.Step, queue *queue) {
	if isEmpty(queue) {
		return
	}
	peek := window.Query{Op: window.Peek, Rule: queue.name.rule, Key: queue.name.key, Limits: queue.limits}
	left, looked := k.table.Apply(st.Now.Windows, &peek, nil).Remaining, 0
	for p, cost := range queue.All {
		var wait window.Micros
		if peek.Cost = cost; peek.Ahead+cost > left {
			wait = k.table.Apply(st.Now.Windows, &peek, nil).RetryAfter
		}
		if p.due > st.Now.Timers+wait+lateness {
			k.wake(st, p, p.at.Serial)
		}
		if peek.Ahead, looked = peek.Ahead+cost, looked+1; wait > 0 || looked == maxWoken {
			return
		}
	}
}

func (k *Keeper) wake(st *peer.Step, p *place, serial uint64) {
	p.due = st.Now.Timers
	st.SendWake(k.partition, k.self, &peer.Ticket{Caller: p.node, Via: p.via}, p.at.Room, serial)
}

// Tick keeps a waiter that has gone from holding up its line.
func (k *Keeper) Tick(st *peer.Step) {
	now := st.Now.Timers
	if len(k.queues) == 0 || now-k.checkedAt < checkEvery {
		return
	}
	for _, queue := range k.queues {
		if isEmpty(queue) {
			continue
		}
		if first := queue.First(); now > first.due+grace {
			k.evict(st, queue, func(p *place) bool { return p.at.Room == first.at.Room })
		} else if now > first.heardAt+silence && now < first.due {
			k.wake(st, first, first.at.Serial)
		}
	}
	if k.checkedAt, k.queues = now, slices.DeleteFunc(k.queues, isEmpty); len(k.queues) == 0 {
		k.queues, k.places, k.byKey = nil, nil, nil
	}
}

// Evict ends the places of some nodes' or rooms' waiters.
func (k *Keeper) Evict(st *peer.Step, gone func(node peer.ID, room uint64) bool) {
	for _, queue := range k.queues {
		k.evict(st, queue, func(p *place) bool { return gone(p.node, p.at.Room) })
	}
}

// evict tells the rooms, so that any waiter who is still there asks again.
func (k *Keeper) evict(st *peer.Step, queue *queue, gone func(*place) bool) {
	var evicted []*place
	for p := range queue.All {
		if gone(p) {
			evicted = append(evicted, p)
		}
	}
	told := map[uint64]bool{}
	for _, p := range evicted {
		if k.remove(p); !told[p.at.Room] {
			told[p.at.Room] = true
			k.wake(st, p, behalf.Everyone)
		}
	}
	k.wakeNext(st, queue)
}
