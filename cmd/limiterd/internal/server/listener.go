package server

import (
	"bytes"
	"crypto/tls"
	"io"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// A listener keeps to a number of connections by closing the one that has been silent
// for longest. To refuse new ones instead would let idle clients lock out everyone else.
type listener struct {
	net.Listener
	most    int
	tls     *tls.Config
	started time.Time

	mu   sync.Mutex
	open map[*connection]bool
}

// A connection is TLS if its listener is, and its first byte says so.
type connection struct {
	net.Conn
	listener *listener
	heardAt  atomic.Int64
	// busy means that a call awaits its answer. Such a connection is closed last.
	busy    atomic.Bool
	secured atomic.Pointer[tls.Conn] // set by the first Read
	sniffed bool
}

func newListener(l net.Listener, most int, cfg *tls.Config) *listener {
	return &listener{Listener: l, most: most, tls: cfg, started: time.Now(), open: map[*connection]bool{}}
}

func (l *listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &connection{Conn: conn, listener: l, sniffed: l.tls == nil}
	c.heardAt.Store(int64(time.Since(l.started)))
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.open) >= l.most {
		l.closeIdlestLocked()
	}
	l.open[c] = true
	return c, nil
}

// closeIdlestLocked looks at a sample, which keeps a flood of connections cheap.
func (l *listener) closeIdlestLocked() {
	const sample = 256
	var idlest *connection
	least, seen := int64(math.MaxInt64), 0
	for c := range l.open {
		worth := c.heardAt.Load()
		if c.busy.Load() {
			worth += math.MaxInt64 / 2
		}
		if worth < least {
			idlest, least = c, worth
		}
		if seen++; seen == sample {
			break
		}
	}
	delete(l.open, idlest)
	_ = idlest.Conn.Close()
}

func (c *connection) Read(b []byte) (n int, err error) {
	if !c.sniffed && len(b) > 0 {
		const tlsHandshake = 22
		if n, err = c.Conn.Read(b[:1]); n == 0 {
			return 0, err
		}
		if c.sniffed = true; b[0] != tlsHandshake {
			return n, err
		}
		c.secured.Store(tls.Server(rewound{c.Conn, io.MultiReader(bytes.NewReader([]byte{tlsHandshake}), c.Conn)}, c.listener.tls))
	}
	if n, err = c.stream().Read(b); n > 0 {
		c.heardAt.Store(int64(time.Since(c.listener.started)))
	}
	return n, err
}

func (c *connection) Write(b []byte) (int, error) { return c.stream().Write(b) }

func (c *connection) stream() net.Conn {
	if secured := c.secured.Load(); secured != nil {
		return secured
	}
	return c.Conn
}

func (c *connection) Close() error {
	c.listener.mu.Lock()
	delete(c.listener.open, c)
	c.listener.mu.Unlock()
	return c.stream().Close()
}

// inTheClear reports whether a client of a TLS listener has done without it.
func (c *connection) inTheClear() bool { return c.listener.tls != nil && c.secured.Load() == nil }

type rewound struct {
	net.Conn
	reader io.Reader
}

func (r rewound) Read(b []byte) (int, error) { return r.reader.Read(b) }
