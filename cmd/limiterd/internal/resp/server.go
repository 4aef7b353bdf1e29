// Package resp serves a Limiter in the Redis protocol.
package resp

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/request"
)

// A Server has no state but its connections.
type Server struct {
	Limiter ringfence.Limiter
	// Admit says why a token, which may be empty, does not give a level.
	Admit func(needs request.Level, token string) error
	// OnRefusal hears of each AUTH, and each command for a decision, that is refused for its token.
	OnRefusal func(command string, err error)

	lastID atomic.Int64
}

// Serve takes connections until the listener fails or stopping ends. It then answers the
// commands that it has read, until forced ends too.
func (s *Server) Serve(stopping, forced context.Context, l net.Listener) error {
	var connections sync.WaitGroup
	stopping, stop := context.WithCancel(stopping)
	defer connections.Wait()
	defer stop()
	defer context.AfterFunc(stopping, func() { _ = l.Close() })()
	for {
		conn, err := l.Accept()
		switch {
		case err == nil:
			connections.Go(func() { s.newConnection(conn).serve(stopping, forced) })
		case stopping.Err() != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return err
		default: // as when the process is out of files
			time.Sleep(50 * time.Millisecond)
		}
	}
}
