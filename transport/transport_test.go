package transport_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/ringfence-go/ringfence/transport"
)

const patience = time.Minute

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// An end is a transport that keeps what it receives.
type end struct {
	*transport.Transport
	transport.Peer
	mu                sync.Mutex
	messages          []string
	batches           int
	refused, replaced atomic.Bool
	// backlog holds up every batch that is not small.
	backlog sync.RWMutex
}

func (e *end) Receive(_ uint64, batch transport.Batch) error {
	if len(batch) > 1000 {
		e.backlog.RLock()
		defer e.backlog.RUnlock()
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.batches++
	for m := range batch.Messages() {
		e.messages = append(e.messages, string(m))
	}
	return nil
}

func (e *end) Refused(uint64)  { e.refused.Store(true) }
func (e *end) Replaced(uint64) { e.replaced.Store(true) }

func (*end) Incompatible(uint64, uint8) {}

func (e *end) received() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.messages)
}

func listen(t *testing.T) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return l
}

func start(t *testing.T, id uint64, version uint8, secrets ...string) *end {
	l := listen(t)
	e := &end{Peer: transport.Peer{ID: id, Name: fmt.Sprint("nœud ", id), Addr: l.Addr().String()}}
	var err error
	e.Transport, err = transport.New(transport.Config{Self: e.Peer, Version: version, Secrets: secrets, Handler: e, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	e.Serve(l)
	t.Cleanup(e.Close)
	return e
}

func TestMessagesArriveInOrderAndInBatches(t *testing.T) {
	a, b := start(t, 1, 1, "secret"), start(t, 2, 1, "secret")
	a.Link(b.Peer)
	want := []string{"", strings.Repeat("x", transport.MaxMessageBytes)}
	for i := range 50_000 {
		want = append(want, fmt.Sprint(i))
	}
	for _, m := range want {
		require.True(t, a.Send(b.ID, transport.Bulk, []byte(m)))
	}
	require.Eventually(t, func() bool { return b.received() == len(want) }, patience, time.Millisecond)
	b.Close()
	assert.True(t, assert.ObjectsAreEqual(want, b.messages))
	assert.Less(t, b.batches, len(want)/2)
	assert.False(t, a.Send(b.ID, transport.Bulk, make([]byte, transport.MaxMessageBytes+1)))
	assert.False(t, a.Send(99, transport.Bulk, nil), "not linked")
}

func TestUrgentMessagesPassABacklog(t *testing.T) {
	a, b := start(t, 1, 1), start(t, 2, 1)
	b.backlog.Lock()
	release := sync.OnceFunc(b.backlog.Unlock)
	defer release()
	a.Link(b.Peer)
	queued := 0
	for megabyte := make([]byte, 1<<20); queued < 1000 && a.Send(b.ID, transport.Bulk, megabyte); {
		queued++
	}
	for sent := 1; sent <= 20; sent++ {
		require.True(t, a.Send(b.ID, transport.Urgent, []byte("heartbeat")))
		require.Eventually(t, func() bool { return b.received() == sent }, patience, time.Millisecond)
	}
	release()
	require.Eventually(t, func() bool { return b.received() == 20+queued }, patience, time.Millisecond)
}

func TestUrgentMessagesStopWhileABatchHangs(t *testing.T) {
	t.Parallel()
	a, b := start(t, 1, 1), start(t, 2, 1)
	b.backlog.Lock()
	release := sync.OnceFunc(b.backlog.Unlock)
	defer release()
	a.Link(b.Peer)
	require.True(t, a.Send(b.ID, transport.Bulk, make([]byte, 2000)))
	sent := 0
	missing := func() int {
		a.Send(b.ID, transport.Urgent, []byte("heartbeat"))
		sent++
		return sent - b.received()
	}
	require.Eventually(t, func() bool { return missing() > 20 }, patience, 50*time.Millisecond)
	heard := b.received()
	release()
	require.Eventually(t, func() bool { missing(); return b.received() > heard+5 }, patience, 50*time.Millisecond)
}

func TestPeersThatDoNotMatchAreToldWhy(t *testing.T) {
	secured, plain := start(t, 1, 1, "old", "new"), start(t, 2, 1)
	for _, c := range []struct {
		from, to *end
		why      string
	}{
		{start(t, 3, 1, "wrong"), secured, "different cluster secret"},
		{plain, secured, "it has a cluster secret, and this node has none"},
		{secured, plain, "this node has a cluster secret, and it has none"},
		{start(t, 4, 2), plain, "it speaks protocol version 1, and this node version 2"},
	} {
		_, err := c.from.Probe(t.Context(), c.to.Addr)
		require.ErrorIs(t, err, transport.ErrIncompatible)
		assert.ErrorContains(t, err, c.why)
	}
	_, err := start(t, 5, 1, "wrong", "old").Probe(t.Context(), secured.Addr)
	require.Error(t, err, "trusting the server does not make the server trust the client")

	peer, err := start(t, 6, 1, "new", "old").Probe(t.Context(), secured.Addr)
	require.NoError(t, err)
	assert.Equal(t, secured.Peer, peer)
}

func TestDeadAndReplacedPeersAreReported(t *testing.T) {
	a, b := start(t, 1, 1), start(t, 2, 1)
	a.Link(transport.Peer{ID: 7, Addr: b.Addr})
	a.Send(7, transport.Bulk, []byte("for the predecessor"))
	require.Eventually(t, a.replaced.Load, patience, time.Millisecond)
	b.Close()
	require.Eventually(t, a.refused.Load, patience, time.Millisecond)
	assert.Zero(t, b.received())
}

// The first connection through the proxy goes silent after the first message.
func TestSilentStreamIsBoundedAndRedialled(t *testing.T) {
	a, b, proxy := start(t, 1, 1), start(t, 2, 1), listen(t)
	var pipes sync.WaitGroup
	silence := make(chan net.Conn, 1)
	pipes.Go(func() {
		for {
			in, err := proxy.Accept()
			if err != nil {
				return
			}
			out, err := net.Dial("tcp", b.Addr)
			if !assert.NoError(t, err) {
				return
			}
			context.AfterFunc(t.Context(), func() { _, _ = in.Close(), out.Close() })
			select {
			case silence <- in:
			default:
			}
			pipes.Go(func() { _, _ = io.Copy(out, in) })
			pipes.Go(func() { _, _ = io.Copy(in, out) })
		}
	})
	t.Cleanup(func() { _ = proxy.Close(); pipes.Wait() })

	a.Link(transport.Peer{ID: b.ID, Addr: proxy.Addr().String()})
	a.Send(b.ID, transport.Bulk, []byte("first"))
	require.Eventually(t, func() bool { return b.received() == 1 }, patience, time.Millisecond)
	require.NoError(t, (<-silence).SetDeadline(time.Now()))

	accepted, megabyte := 0, make([]byte, 1<<20)
	for accepted < 1000 && a.Send(b.ID, transport.Bulk, megabyte) {
		accepted++
	}
	assert.Less(t, accepted, 100)
	require.Eventually(t, func() bool {
		a.Send(b.ID, transport.Bulk, []byte("again"))
		return b.received() > 1
	}, patience, 10*time.Millisecond)
}
