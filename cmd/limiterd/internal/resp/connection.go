package resp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/ringfence-go/ringfence/internal/request"
)

const (
	// patience is for showing a token, for the rest of a command, and for taking a reply.
	patience   = 10 * time.Second
	leastInput = 4 << 10
	// Some clients read nothing until they have sent all of a pipeline. So after one of longPipeline
	// commands, replies queue for a writer of their own, in up to maxQueued writes.
	longPipeline, maxQueued = 32, 1024
	maxQueuedBytes          = 16 << 20
	pipelineInput           = 32 << 10
)

type connection struct {
	session
	conn     net.Conn
	input    []byte
	words    [][]byte
	pipeline pipeline
	timed    bool // a read deadline is set
	queued   chan reply
	room     *semaphore.Weighted // in queued, in bytes
	writer   sync.WaitGroup
}

func (s *Server) newConnection(conn net.Conn) *connection {
	c := &connection{session: session{Server: s, id: s.lastID.Add(1), protocol: 2, throttleRule: ThrottleRule}, conn: conn, input: make([]byte, 0, leastInput)}
	c.pipeline.limiter = s.Limiter
	c.pipeline.async, _ = s.Limiter.(request.AsyncLimiter)
	c.present("")
	return c
}

func (c *connection) serve(stopping, forced context.Context) {
	defer c.conn.Close()
	defer context.AfterFunc(forced, func() { _ = c.conn.Close() })()
	defer context.AfterFunc(stopping, func() { _ = c.conn.SetReadDeadline(time.Now()) })()
	for !c.quitting && c.read(stopping) {
		if !c.write(c.runAll()) {
			break
		}
	}
	if c.queued != nil {
		close(c.queued)
		c.writer.Wait()
	}
}

func (c *connection) read(stopping context.Context) bool {
	if hurried := len(c.input) > 0 || !c.admitted(); hurried && !c.timed {
		c.timed, _ = true, c.conn.SetReadDeadline(time.Now().Add(patience))
	} else if !hurried && c.timed {
		c.timed, _ = false, c.conn.SetReadDeadline(time.Time{})
	}
	// A stop sets a deadline too, which the lines above may have replaced.
	if stopping.Err() != nil {
		return false
	}
	if len(c.input) == cap(c.input) {
		c.input = slices.Grow(c.input, len(c.input))
	}
	n, _ := c.conn.Read(c.input[len(c.input):cap(c.input)])
	c.input = c.input[:len(c.input)+n]
	return n > 0
}

// runAll answers the commands that have arrived.
func (c *connection) runAll() reply {
	rest, commands := c.input, 0
	for !c.quitting {
		rest = bytes.TrimLeft(rest, "\r\n") // redis-cli --pipe sends a blank line
		words, size, err := parse(rest, boundsFor(c.admitted()), c.words[:0])
		if c.words = words; errors.Is(err, errIncomplete) {
			break
		} else if c.quitting = err != nil; err != nil {
			c.pipeline.next().out.fail(fmt.Errorf("protocol error: %w", err))
			break
		}
		c.run(&c.pipeline, words)
		rest, commands = rest[size:], commands+1
	}
	if commands > 0 && c.timed && c.admitted() {
		c.timed, _ = false, c.conn.SetReadDeadline(time.Time{})
	}
	if commands >= longPipeline && c.queued == nil && c.admitted() {
		c.startWriter()
		c.input = make([]byte, 0, max(pipelineInput, cap(c.input)))
	} else if len(rest) == 0 && cap(c.input) > pipelineInput {
		c.input = make([]byte, 0, pipelineInput)
	}
	c.input = append(c.input[:0], rest...)
	return c.pipeline.finish()
}

func (c *connection) startWriter() {
	c.queued, c.room = make(chan reply, maxQueued), semaphore.NewWeighted(maxQueuedBytes)
	c.writer.Go(func() {
		for replies := range c.queued {
			if !c.send(replies) {
				_ = c.conn.Close()
			}
			c.room.Release(min(int64(len(replies)), maxQueuedBytes))
		}
	})
}

func (c *connection) write(replies reply) bool {
	if c.queued != nil && len(replies) > 0 {
		_ = c.room.Acquire(context.Background(), min(int64(len(replies)), maxQueuedBytes)) // each write ends by its deadline
		c.queued <- slices.Clone(replies)
		return true
	}
	return len(replies) == 0 || c.send(replies)
}

func (c *connection) send(replies reply) bool {
	_ = c.conn.SetWriteDeadline(time.Now().Add(patience))
	_, err := c.conn.Write(replies)
	return err == nil
}
