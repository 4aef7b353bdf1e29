package server

import (
	"context"
	"errors"
	"io"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/api/limiterv1"
	"github.com/ringfence-go/ringfence/internal/apiconv"
	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/window"
)

const (
	maxStreamCalls = 1024
	// maxAnswerDecisions keeps a message well under a client's default limit.
	maxAnswerDecisions = 1024
	signOfLifeEvery    = 200 * time.Millisecond
)

// A callStream has a reader, a dispatcher and a writer. When the client does not
// read, they stall in turn, and so does it.
type callStream struct {
	limiter  ringfence.Limiter
	async    request.AsyncLimiter // the same, or nil
	stream   limiterv1.Limiter_StreamServer
	ops      map[limiterv1.Call_Op]window.Op
	refusals [request.Admin + 1]error
	open     *semaphore.Weighted
	answers  chan *limiterv1.Answer
	sent     sync.Pool // answers that have been encoded, and can be used again
	wakes    wakes
	room     *behalf.Room // once the client has named itself
}

func (s limiterService) Stream(stream limiterv1.Limiter_StreamServer) error {
	cs := &callStream{
		limiter: s.cfg.Limiter, stream: stream, ops: apiconv.Ops(),
		wakes: wakes{ready: make(chan struct{}, 1)}, open: semaphore.NewWeighted(maxStreamCalls), answers: make(chan *limiterv1.Answer, maxStreamCalls),
	}
	cs.async, _ = cs.limiter.(request.AsyncLimiter)
	for needs := range cs.refusals {
		cs.refusals[needs] = s.refusal(stream.Context(), request.Level(needs))
	}
	// Only the end of this handler frees a blocked Recv, so the server waits for
	// the reader, and the handler does not.
	batches, ended := make(chan *limiterv1.Calls), make(chan error, 1)
	s.running.Go(func() { ended <- cs.read(batches) })
	var writer sync.WaitGroup
	writer.Go(cs.write)
	err := cs.dispatch(s.stopping, batches, ended)
	close(cs.answers)
	writer.Wait()
	return err
}

func (cs *callStream) read(batches chan<- *limiterv1.Calls) error {
	for {
		batch, err := cs.stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		select {
		case batches <- batch:
		case <-cs.stream.Context().Done():
		}
	}
}

// dispatch returns once every call that it took has its answer.
func (cs *callStream) dispatch(stopping context.Context, batches <-chan *limiterv1.Calls, ended <-chan error) error {
	var workers sync.WaitGroup
	defer workers.Wait()
	defer cs.reserve(maxStreamCalls)
	for {
		select {
		case err := <-ended:
			return err
		case <-stopping.Done():
			return apiconv.Status(ringfence.ErrClosed)
		case batch := <-batches:
			now := time.Now()
			for _, call := range batch.GetCalls() {
				var deadline time.Time
				if timeout := call.GetTimeout(); timeout != nil {
					deadline = now.Add(timeout.AsDuration())
				}
				by := behalf.Call{Revocable: call.GetRevocable(), Origin: behalf.Origin{
					Client: batch.GetClient(), Stream: batch.GetStream(), Repeated: call.GetAgain(),
					ID: call.GetId() << behalf.BatchBits, Floor: batch.GetFloor() << behalf.BatchBits,
				}}
				if cs.reserve(1); !cs.startAllow(by, call, deadline) {
					cs.startOther(&workers, by, call, deadline)
				}
			}
		}
	}
}

func (cs *callStream) startOther(workers *sync.WaitGroup, by behalf.Call, call *limiterv1.Call, deadline time.Time) {
	if try := call.GetTry(); try != nil {
		if by.Origin.Client == 0 || call.GetOp() != limiterv1.Call_OP_ALLOW_ALL || len(try.GetClaims()) != len(call.GetRequests()) {
			cs.answer(call.GetId(), false, request.Invalid("a try needs a client, OP_ALLOW_ALL and a claim for each request"))
			return
		}
		if cs.room == nil {
			cs.room = &behalf.Room{ID: by.Origin.Client, Wake: cs.wakes.add, Gone: cs.stream.Context().Done()}
		}
		by.Try = apiconv.Try(try, cs.room)
	}
	if op := cs.ops[call.GetOp()]; (op == window.Usage || op == window.List) && len(call.GetRequests()) == 1 && cs.refusals[request.LevelOf(op)] == nil {
		workers.Go(func() {
			a, err := inspect(cs.stream.Context(), cs.limiter, op, call.GetRequests()[0])
			a.Id, a.Error = call.GetId(), apiconv.ErrorProto(err)
			cs.answers <- a
		})
		return
	}
	workers.Go(func() {
		ds, err := cs.decide(&by, call, deadline)
		cs.answer(call.GetId(), by.Try != nil && by.Try.Ordered, err, ds...)
	})
}

// reserve waits for room in answers, which the writer makes even on a broken stream.
func (cs *callStream) reserve(answers int64) { _ = cs.open.Acquire(context.Background(), answers) }

// startAllow takes the commonest call, if it can do without a goroutine.
func (cs *callStream) startAllow(by behalf.Call, call *limiterv1.Call, deadline time.Time) bool {
	if cs.async == nil || call.GetOp() != limiterv1.Call_OP_ALLOW || len(call.GetRequests()) != 1 {
		return false
	}
	id := call.GetId()
	if req, err := withoutWait(call.GetRequests()[0]); err != nil {
		cs.answer(id, false, err)
	} else {
		cs.async.AllowFor(by, req, deadline, func(d ringfence.Decision, err error) { cs.answer(id, false, err, d) })
	}
	return true
}

// answer does not block, since its room was reserved.
func (cs *callStream) answer(id uint64, ordered bool, err error, ds ...ringfence.Decision) {
	a, _ := cs.sent.Get().(*limiterv1.Answer)
	if a == nil {
		a = &limiterv1.Answer{}
	}
	if err != nil {
		ds = nil
	}
	a.Id, a.Ordered, a.Decisions, a.Error = id, ordered, apiconv.SetDecisions(a.Decisions, ds...), apiconv.ErrorProto(err)
	a.Usage, a.Exceptions = nil, nil
	cs.answers <- a
}

func (cs *callStream) decide(by *behalf.Call, call *limiterv1.Call, deadline time.Time) (ringfence.Decisions, error) {
	// Calls end by the limiter's own timeout, so they need not watch the stream.
	ctx := behalf.With(context.Background(), by)
	if !deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	op, single := cs.ops[call.GetOp()]
	switch {
	case call.GetOp() == limiterv1.Call_OP_ALLOW_ALL:
		reqs, err := batchOf(call.GetRequests())
		if err != nil {
			return nil, err
		}
		return cs.limiter.AllowAll(ctx, reqs...)
	case !single || len(call.GetRequests()) != 1:
		return nil, request.Invalid("a call needs an op and one request")
	case cs.refusals[request.LevelOf(op)] != nil:
		return nil, cs.refusals[request.LevelOf(op)]
	}
	req, err := withoutWait(call.GetRequests()[0])
	if err != nil {
		return nil, err
	}
	d, err := request.Do(ctx, cs.limiter, op, req)
	return ringfence.Decisions{d}, err
}

// write goes on draining after the stream has broken, so that calls can end.
func (cs *callStream) write() {
	ticker := time.NewTicker(signOfLifeEvery)
	defer ticker.Stop()
	_ = cs.stream.Send(&limiterv1.Answers{})
	for {
		batch := &limiterv1.Answers{}
		select {
		case <-ticker.C:
		case <-cs.wakes.ready:
			batch.Wake = cs.wakes.take()
		case first, open := <-cs.answers:
			if !open {
				return
			}
			runtime.Gosched() // lets the calls that are nearly done join in
			batch.Answers = append(make([]*limiterv1.Answer, 0, 1+len(cs.answers)), first)
			for size := 0; size < maxAnswerDecisions && len(cs.answers) > 0; {
				next := <-cs.answers
				batch.Answers, size = append(batch.Answers, next), size+1+len(next.GetDecisions())+len(next.GetExceptions().GetExceptions())
			}
		}
		cs.open.Release(int64(len(batch.GetAnswers())))
		_ = cs.stream.Send(batch)
		for _, a := range batch.GetAnswers() {
			cs.sent.Put(a)
		}
	}
}
