package resp

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/internal/request"
)

// A pipeline decides commands together, and answers in their order. One waits only for those
// before it that may be on the same key.
type pipeline struct {
	limiter ringfence.Limiter
	async   request.AsyncLimiter // the same, or nil
	slots   []*slot
	used    int
	running sync.WaitGroup
	// open has the keys of the commands that may not have ended.
	open    map[string]bool
	replies reply
}

// A slot is where one command's reply goes. It is used again, so that most commands allocate little.
type slot struct {
	out     reply
	format  func(*reply, ringfence.Decision)
	decided func(ringfence.Decision, error)
	ended   atomic.Bool
}

func (p *pipeline) next() *slot {
	if p.used == len(p.slots) {
		s := &slot{}
		s.decided = func(d ringfence.Decision, err error) {
			if err != nil {
				s.out.fail(err)
			} else {
				s.format(&s.out, d)
			}
			s.ended.Store(true)
			p.running.Done()
		}
		p.slots = append(p.slots, s)
	}
	s := p.slots[p.used]
	p.used, s.out = p.used+1, s.out[:0]
	return s
}

// maxOpenKeys bounds the calls that one connection has open.
const maxOpenKeys = 1024

func (p *pipeline) awaitTurn(key string) {
	if p.open[key] || len(p.open) >= maxOpenKeys {
		p.running.Wait()
		clear(p.open)
	}
}

func (p *pipeline) noteOpen(key string) {
	if p.open == nil {
		p.open = map[string]bool{}
	}
	p.open[key] = true
}

// allow is for the commonest command, which needs no goroutine.
func (p *pipeline) allow(req ringfence.Request, format func(*reply, ringfence.Decision)) {
	if p.async == nil {
		p.start([]ringfence.Request{req}, func(ctx context.Context, out *reply) error {
			d, err := p.limiter.Allow(ctx, req)
			format(out, d)
			return err
		})
		return
	}
	s := p.next()
	p.awaitTurn(req.Key)
	s.format = format
	s.ended.Store(false)
	p.running.Add(1)
	if p.async.AllowFor(behalf.Call{}, req, time.Time{}, s.decided); !s.ended.Load() {
		p.noteOpen(req.Key)
	}
}

// start runs any other command on those keys. If that fails, what it has written is dropped.
func (p *pipeline) start(on []ringfence.Request, run func(context.Context, *reply) error) {
	s := p.next()
	for i := range on {
		p.awaitTurn(on[i].Key)
	}
	for i := range on {
		p.noteOpen(on[i].Key)
	}
	p.running.Go(func() {
		// Calls end by the limiter's own timeout.
		if err := run(context.Background(), &s.out); err != nil {
			s.out = s.out[:0]
			s.out.fail(err)
		}
	})
}

// finish returns all the replies, which are valid until the next command.
func (p *pipeline) finish() reply {
	const keptSlots, keptBytes = 1024, 64 << 10
	p.running.Wait()
	clear(p.open)
	if p.replies = p.replies[:0]; cap(p.replies) > keptBytes {
		p.replies = nil
	}
	for _, s := range p.slots[:p.used] {
		if p.replies = append(p.replies, s.out...); cap(s.out) > keptBytes/keptSlots*4 {
			s.out = nil
		}
	}
	p.used, p.slots = 0, p.slots[:min(len(p.slots), keptSlots)]
	return p.replies
}
