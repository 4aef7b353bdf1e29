// Package client is a ringfence.Limiter that asks a limiterd cluster. It suits
// scripts, and processes that cannot take connections.
package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/api/limiterv1"
	"github.com/ringfence-go/ringfence/internal/apiconv"
	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/internal/engine"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/window"
)

// ErrAccess means that the token is missing, wrong, or does not allow the call.
var ErrAccess = request.ErrAccess

// Config says which cluster to ask.
type Config struct {
	// Addrs are the nodes' gRPC addresses, whose port defaults to 8081. A DNS name
	// stands for all its addresses, and is looked up again whenever a node is lost.
	Addrs []string
	Token string
	// TLS is needed if limiterd has --tls-cert.
	TLS *tls.Config
	// Timeout is how long a call may go without an answer from any node before it
	// fails with ringfence.ErrUnavailable. Zero means 5s, which outlasts a takeover.
	Timeout time.Duration
}

type limiter = request.FullLimiter

// A Client is a [ringfence.Limiter] and a [ringfence.Admin], and is safe for concurrent use. It batches
// calls on a stream to one node. If that node dies or falls silent, it repeats them
// on another, and they are charged once; a refund or reset fails instead.
type Client struct {
	limiter
	cfg      Config
	ops      map[window.Op]limiterv1.Call_Op
	calls    pendingCalls
	room     atomic.Pointer[behalf.Room] // once any call has waited
	answered sync.Pool                   // calls that can be used again
	stop     context.CancelFunc
	running  sync.WaitGroup
}

// New returns at once, and connects behind.
func New(cfg Config) (*Client, error) {
	if len(cfg.Addrs) == 0 || cfg.Timeout < 0 {
		return nil, errors.New("a client needs an address, and a timeout that is not negative")
	}
	c := &Client{cfg: cfg, ops: map[window.Op]limiterv1.Call_Op{}}
	c.cfg.Timeout, c.cfg.Addrs = cmp.Or(cfg.Timeout, 5*time.Second), nil
	for _, addr := range cfg.Addrs {
		host, port, err := net.SplitHostPort(addr)
		if err != nil {
			host, port = strings.Trim(addr, "[]"), "8081"
		}
		if host == "" || strings.ContainsAny(addr, "/, ") {
			return nil, fmt.Errorf("address %q is not a host or host:port", addr)
		}
		c.cfg.Addrs = append(c.cfg.Addrs, net.JoinHostPort(host, port))
	}
	for wire, op := range apiconv.Ops() {
		c.ops[op] = wire
	}
	c.calls.init()
	ctx, stop := context.WithCancel(context.Background())
	c.limiter, c.stop = engine.NewLimiter((*backend)(c), ctx.Done()), stop
	c.running.Go(func() { c.stayConnected(ctx) })
	c.running.Go(func() { c.calls.expire(ctx, c.cfg.Timeout) })
	return c, nil
}

// Close fails the calls in flight, and later ones, with ringfence.ErrClosed.
func (c *Client) Close() error {
	c.stop()
	c.running.Wait()
	c.calls.close()
	return nil
}

type backend Client

func (b *backend) Do(ctx context.Context, op window.Op, req ringfence.Request) (ringfence.Decision, error) {
	decisions, err := b.ask(ctx, b.ops[op], op.Traits().OnceOnly, nil, req)
	if err != nil {
		return ringfence.Decision{}, err
	}
	return decisionOn(&req, decisions[0]), nil
}

func (b *backend) All(ctx context.Context, reqs []ringfence.Request) (ds ringfence.Decisions, err error) {
	try := behalf.TryOf(ctx)
	if try != nil {
		b.room.Store(try.Room)
	}
	decisions, err := b.ask(ctx, limiterv1.Call_OP_ALLOW_ALL, false, try, reqs...)
	for i, d := range decisions {
		ds = append(ds, decisionOn(&reqs[i], d))
	}
	return ds, err
}

func (b *backend) Each(ctx context.Context, reqs []ringfence.Request) []ringfence.Outcome {
	outcomes, calls := make([]ringfence.Outcome, len(reqs)), make([]*call, len(reqs))
	for _, round := range engine.Rounds(reqs) {
		for _, i := range round {
			calls[i], outcomes[i].Err = b.start(ctx, limiterv1.Call_OP_ALLOW, false, nil, reqs[i])
		}
		for _, i := range round {
			if o := &outcomes[i]; o.Err == nil {
				var decisions []*limiterv1.Decision
				if decisions, o.Err = b.finish(ctx, calls[i], nil); o.Err == nil {
					o.Decision = decisionOn(&reqs[i], decisions[0])
				}
			}
		}
	}
	return outcomes
}

// decisionOn leaves out a receipt that came only in case the call was cancelled.
func decisionOn(req *ringfence.Request, in *limiterv1.Decision) ringfence.Decision {
	d := apiconv.Decision(in)
	if !req.Reserve {
		d.Receipt = ""
	}
	return d
}

func (c *Client) wake(serials ...uint64) {
	for i, room := 0, c.room.Load(); room != nil && i < len(serials); i++ {
		room.Wake(serials[i])
	}
}

func (b *backend) ask(ctx context.Context, op limiterv1.Call_Op, onceOnly bool, try *behalf.Try, reqs ...ringfence.Request) ([]*limiterv1.Decision, error) {
	c, err := b.start(ctx, op, onceOnly, try, reqs...)
	if err != nil {
		return nil, err
	}
	return b.finish(ctx, c, try)
}

func (b *backend) start(ctx context.Context, op limiterv1.Call_Op, onceOnly bool, try *behalf.Try, reqs ...ringfence.Request) (*call, error) {
	c, _ := b.answered.Get().(*call)
	if c == nil {
		c = &call{message: &limiterv1.Call{}, done: make(chan struct{}, 1)}
	}
	c.onceOnly, c.sent = onceOnly, false
	c.message.Revocable = ctx.Done() != nil && (op == limiterv1.Call_OP_ALLOW || op == limiterv1.Call_OP_ALLOW_ALL)
	c.message.Op, c.message.Try, c.message.Requests = op, apiconv.TryProto(try), apiconv.Resize(c.message.Requests, len(reqs))
	for i := range reqs {
		// One request that could not be encoded would break the stream for all.
		var malformed error
		if op != limiterv1.Call_OP_EXCEPTIONS || reqs[i].Key != "" {
			malformed = request.Check(&reqs[i])
		}
		if err := cmp.Or(request.CheckRuleName(reqs[i].Rule), malformed, ctx.Err()); err != nil {
			return nil, err
		} else if !utf8.ValidString(reqs[i].Lease) || !utf8.ValidString(reqs[i].Receipt) {
			return nil, request.Invalid("the lease or receipt is not one that a decision gave")
		}
		apiconv.SetRequest(c.message.Requests[i], &reqs[i])
	}
	if c.size() > apiconv.MaxRequestBytes {
		return nil, request.Invalid(fmt.Sprintf("the requests take more than %d KiB together", apiconv.MaxRequestBytes>>10))
	}
	c.deadline, _ = ctx.Deadline()
	return c, b.calls.add(c)
}

func (b *backend) finish(ctx context.Context, c *call, try *behalf.Try) ([]*limiterv1.Decision, error) {
	b.await(ctx, c)
	// A call that ended any other way may still be on its way out.
	decisions := c.answer.GetDecisions()
	if c.err != nil {
		return nil, c.err
	} else if asked := len(c.message.GetRequests()); len(decisions) != asked {
		return nil, fmt.Errorf("%d decisions came back for %d requests", len(decisions), asked)
	}
	if try != nil {
		try.Ordered = c.answer.GetOrdered()
	}
	b.answered.Put(c)
	return decisions, nil
}

func (b *backend) await(ctx context.Context, c *call) {
	if ctx.Done() != nil {
		select {
		case <-c.done:
			return
		case <-ctx.Done():
			b.calls.abandon(c, ctx.Err())
		}
	}
	<-c.done
}
