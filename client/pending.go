package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/api/limiterv1"
	"github.com/ringfence-go/ringfence/internal/apiconv"
	"github.com/ringfence-go/ringfence/internal/request"
)

const (
	maxPending  = 100_000
	batchBytes  = apiconv.MaxRequestBytes / 4
	expireEvery = 100 * time.Millisecond
)

type call struct {
	message  *limiterv1.Call
	onceOnly bool
	deadline time.Time
	tick     int // when it was added
	sent     bool

	done   chan struct{} // nil if nobody waits for it
	answer *limiterv1.Answer
	err    error
}

// size is at least what the call takes on the wire.
func (c *call) size() (n int) {
	for _, r := range c.message.GetRequests() {
		n += 96 + len(r.GetReceipt()) + len(r.GetRule()) + len(r.GetKey()) + len(r.GetRawKey()) + len(r.GetLease())
		for _, l := range r.GetLimits() {
			n += 112 + len(l.GetName())
		}
	}
	return n
}

// pendingCalls outlive any one stream.
type pendingCalls struct {
	mu     sync.Mutex
	byID   map[uint64]*call // nil once closed
	unsent []uint64
	// The cluster knows a call by the client and its id, whichever stream it comes on.
	client, streams, lastID, floor uint64
	ticks                          int
	lastErr                        error // why there is no stream
	wake                           chan struct{}
}

func (p *pendingCalls) init() {
	p.byID, p.wake, p.client = map[uint64]*call{}, make(chan struct{}, 1), rand.Uint64()|1
}

func (p *pendingCalls) add(c *call) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.addLocked(c)
}

func (p *pendingCalls) addLocked(c *call) error {
	switch {
	case p.byID == nil:
		return ringfence.ErrClosed
	case len(p.byID) >= maxPending:
		return fmt.Errorf("%w: %d calls are pending", ringfence.ErrUnavailable, maxPending)
	}
	p.lastID++
	c.message.Id, c.tick = p.lastID, p.ticks
	p.byID[p.lastID], p.unsent = c, append(p.unsent, p.lastID)
	if len(p.unsent) == 1 {
		select {
		case p.wake <- struct{}{}:
		default:
		}
	}
	return nil
}

func (p *pendingCalls) endLocked(c *call, answer *limiterv1.Answer, err error) {
	if p.byID[c.message.GetId()] == c {
		delete(p.byID, c.message.GetId())
		if c.answer, c.err = answer, err; c.done != nil {
			c.done <- struct{}{}
		} else if c.message.GetRevocable() {
			p.giveBack(c)
		}
	}
}

// abandon leaves an orphan to wait for the answer to a call that may be admitted.
func (p *pendingCalls) abandon(c *call, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	id := c.message.GetId()
	open := p.byID[id] == c
	if p.endLocked(c, nil, err); open && c.sent && c.message.GetRevocable() {
		p.byID[id] = &call{message: c.message, tick: c.tick, sent: true}
	}
}

// giveBack frees what an orphan was given. If that fails, it stays charged.
func (p *pendingCalls) giveBack(orphan *call) {
	decisions := orphan.answer.GetDecisions()
	for i, d := range decisions[:min(len(decisions), len(orphan.message.GetRequests()))] {
		req := proto.CloneOf(orphan.message.GetRequests()[i])
		req.Cost, req.Receipt, req.Lease = 0, d.GetReceipt(), d.GetLease()
		if req.GetReceipt() != "" {
			_ = p.addLocked(&call{message: &limiterv1.Call{Op: limiterv1.Call_OP_SETTLE, Requests: []*limiterv1.Request{req}}, onceOnly: true})
		}
		if req.GetLease() != "" {
			_ = p.addLocked(&call{message: &limiterv1.Call{Op: limiterv1.Call_OP_RELEASE, Requests: []*limiterv1.Request{req}}})
		}
	}
}

// nextBatch has no calls if none is waiting to be sent.
func (p *pendingCalls) nextBatch() *limiterv1.Calls {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.unsent) == 0 {
		return nil
	}
	for p.floor < p.lastID && p.byID[p.floor] == nil {
		p.floor++
	}
	taken, batch := 0, make([]*limiterv1.Call, 0, min(len(p.unsent), batchBytes/64))
	for size := 0; taken < len(p.unsent); taken++ {
		c := p.byID[p.unsent[taken]]
		if c == nil {
			continue
		}
		if size += c.size(); size > batchBytes && len(batch) > 0 {
			break
		}
		if c.message.Again, c.message.Timeout = c.sent, nil; !c.deadline.IsZero() {
			c.message.Timeout = durationpb.New(max(1, request.Patience(time.Until(c.deadline))))
		}
		c.sent, batch = true, append(batch, c.message)
	}
	p.unsent = slices.Delete(p.unsent, 0, taken)
	return &limiterv1.Calls{Calls: batch, Client: p.client, Stream: p.streams, Floor: p.floor}
}

func (p *pendingCalls) answer(answers []*limiterv1.Answer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lastErr = nil
	for _, a := range answers {
		if c := p.byID[a.GetId()]; c != nil {
			p.endLocked(c, a, apiconv.Error(a.GetError()))
		}
	}
}

// streamLost lines the calls up for the next stream, but for those that must not
// be repeated. A refused token would be refused everywhere.
func (p *pendingCalls) streamLost(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lastErr, p.streams = err, p.streams+1
	for _, c := range p.byID {
		if errors.Is(err, ErrAccess) {
			p.endLocked(c, nil, err)
		} else if c.sent && c.onceOnly {
			p.endLocked(c, nil, fmt.Errorf("%w: the node was lost before it confirmed the call: %w", ringfence.ErrUnavailable, err))
		}
	}
	p.unsent = slices.Sorted(maps.Keys(p.byID))
}

// expire times calls out in sweeps, which spares each a timer of its own.
func (p *pendingCalls) expire(ctx context.Context, timeout time.Duration) {
	ticker := time.NewTicker(expireEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		p.mu.Lock()
		p.ticks++
		for _, c := range p.byID {
			if time.Duration(p.ticks-c.tick-1)*expireEvery >= timeout {
				p.endLocked(c, nil, errors.Join(fmt.Errorf("%w: no answer in %s", ringfence.ErrUnavailable, timeout), p.lastErr))
			}
		}
		p.unsent = slices.DeleteFunc(p.unsent, func(id uint64) bool { return p.byID[id] == nil })
		p.mu.Unlock()
	}
}

func (p *pendingCalls) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.byID {
		p.endLocked(c, nil, ringfence.ErrClosed)
	}
	p.byID, p.unsent = nil, nil
}
