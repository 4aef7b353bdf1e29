// Package redistest runs real Redis servers on loopback, for tests.
package redistest

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A Server is a redis-server that ends with the test.
type Server struct {
	Addr    string
	Client  *redis.Client
	Process *os.Process
	// Kill ends the process and waits for it.
	Kill func()

	t    *testing.T
	args []string
}

// FreePort returns a port that was free just now.
func FreePort(t *testing.T) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	return strconv.Itoa(l.Addr().(*net.TCPAddr).Port)
}

// Start takes lines of configuration. It fails if there is no redis-server.
func Start(t *testing.T, config ...string) *Server {
	dir, port := t.TempDir(), FreePort(t)
	s := &Server{t: t, Addr: "127.0.0.1:" + port, args: []string{filepath.Join(dir, "redis.conf")}}
	text := strings.Join(append([]string{"bind 127.0.0.1", "port " + port, "dir " + dir}, config...), "\n")
	require.NoError(t, os.WriteFile(s.args[0], []byte(text), 0o600))
	if strings.Contains(text, "sentinel monitor") {
		s.args = append(s.args, "--sentinel")
	}
	s.Client = redis.NewClient(&redis.Options{Addr: s.Addr})
	t.Cleanup(func() { assert.NoError(t, s.Client.Close()) })
	s.Run()
	return s
}

// Run starts the server again after Kill.
func (s *Server) Run() {
	cmd := exec.Command("redis-server", s.args...)
	require.NoError(s.t, cmd.Start())
	s.Process, s.Kill = cmd.Process, sync.OnceFunc(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	s.t.Cleanup(s.Kill)
	require.Eventually(s.t, func() bool {
		err := s.Client.Ping(s.t.Context()).Err()
		return err == nil || strings.HasPrefix(err.Error(), "NOAUTH")
	}, time.Minute, 10*time.Millisecond)
}
