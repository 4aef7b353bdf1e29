package server

import (
	"sync"

	"github.com/ringfence-go/ringfence/internal/behalf"
)

// Past maxWakes, a client that does not read is told to wake everyone.
const maxWakes = 16384

// wakes holds the waiters that a stream's client has yet to be told to wake.
type wakes struct {
	mu      sync.Mutex
	serials []uint64
	ready   chan struct{}
}

func (w *wakes) add(serial uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.serials = append(w.serials, serial); len(w.serials) > maxWakes {
		w.serials = []uint64{behalf.Everyone}
	}
	select {
	case w.ready <- struct{}{}:
	default:
	}
}

func (w *wakes) take() (serials []uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	serials, w.serials = w.serials, nil
	return serials
}
