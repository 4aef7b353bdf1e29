package transport

import (
	"fmt"
	"iter"
	"slices"
	"sync"

	"google.golang.org/grpc/mem"

	"github.com/ringfence-go/ringfence/internal/wire"
)

// A Batch is a run of messages, each after its length.
type Batch []byte

// Messages yields each message. A damaged length ends the batch.
func (b Batch) Messages() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for r := wire.NewReader(b); r.More(); {
			if message := r.Bytes(); r.Err() != nil || !yield(message) {
				return
			}
		}
	}
}

// A queue gathers one peer's messages into batches.
type queue struct {
	mu      sync.Mutex
	full    []Batch
	filling wire.Buffer
	bytes   int
	wake    chan struct{}
}

func (q *queue) add(message []byte) bool {
	q.mu.Lock()
	wasEmpty, fits := q.bytes == 0, q.bytes < maxQueuedBytes
	if fits {
		if len(q.filling) >= batchBytes {
			q.full, q.filling = append(q.full, Batch(q.filling)), nil
		}
		before := len(q.filling)
		q.filling.Bytes(message)
		q.bytes += len(q.filling) - before
	}
	q.mu.Unlock()
	if wasEmpty {
		q.poke()
	}
	return fits
}

func (q *queue) size() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.bytes
}

func (q *queue) poke() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// take returns the oldest batch, and takes a used one in exchange.
func (q *queue) take(used Batch) (next Batch, more bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.full) > 0 {
		next = q.full[0]
		q.full = slices.Delete(q.full, 0, 1)
	} else {
		next, q.filling = Batch(q.filling), wire.Buffer(reusable(used))
	}
	q.bytes -= len(next)
	return next, q.bytes > 0
}

func (q *queue) discard() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.full, q.filling, q.bytes = nil, nil, 0
}

// reusable empties a batch, and lets go of one that a large message stretched.
func reusable(b Batch) Batch {
	if cap(b) > 2*batchBytes {
		return nil
	}
	return b[:0]
}

// frameCodec sends batches as they are. Both directions copy, because gRPC
// holds on to what it is given and frees what it gives.
type frameCodec struct{}

func (frameCodec) Name() string { return "ringfence" }

func (frameCodec) Marshal(v any) (mem.BufferSlice, error) {
	b, ok := v.(*Batch)
	if !ok {
		return nil, fmt.Errorf("cannot send a %T", v)
	}
	return mem.BufferSlice{mem.Copy(*b, mem.DefaultBufferPool())}, nil
}

func (frameCodec) Unmarshal(data mem.BufferSlice, v any) error {
	b, ok := v.(*Batch)
	if !ok {
		return fmt.Errorf("cannot receive a %T", v)
	}
	*b = slices.Grow(reusable(*b), data.Len())[:data.Len()]
	data.CopyTo(*b)
	return nil
}
