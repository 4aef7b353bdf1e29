package node

import (
	"context"
	"os"
	"sync"
)

// A turnstile holds goroutines until the runtime has next looked at its sockets. Go does that
// only when a core is idle, or every 10 ms, so goroutines that merely yield starve the network.
// It knows the moment by a byte that it sends to itself.
type turnstile struct {
	reader, writer *os.File
	mu             sync.Mutex
	opened         chan struct{} // nil while nobody waits
}

func newTurnstile() (*turnstile, error) {
	reader, writer, err := os.Pipe()
	return &turnstile{reader: reader, writer: writer}, err
}

func (t *turnstile) wait(ctx context.Context) {
	t.mu.Lock()
	if t.opened == nil {
		if _, err := t.writer.Write([]byte{0}); err != nil { // it is closed
			t.mu.Unlock()
			return
		}
		t.opened = make(chan struct{})
	}
	opened := t.opened
	t.mu.Unlock()
	select {
	case <-opened:
	case <-ctx.Done():
	}
}

// run returns after close, once it has let everyone through.
func (t *turnstile) run() {
	defer t.reader.Close()
	for b := []byte{0}; ; {
		if _, err := t.reader.Read(b); err != nil {
			return
		}
		t.mu.Lock()
		close(t.opened)
		t.opened = nil
		t.mu.Unlock()
	}
}

func (t *turnstile) close() { _ = t.writer.Close() }
