// Package fleet runs real limiterd processes on this machine and records calls
// to them, for the demo and the chaos tests.
package fleet

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"
)

// A Fleet is a cluster of processes with a secret of its own, so that it cannot
// merge with any other on the machine.
type Fleet struct {
	Binary, Dir   string
	Secret, Token string
	// Seeds and Flags are given to each process that starts.
	Seeds, Flags []string

	client    *http.Client
	ip        string
	mu        sync.Mutex
	ports     map[int]bool
	processes []*Process
}

// New prepares a fleet in a temporary folder, which Close removes.
func New(binary, rules string) (*Fleet, error) {
	dir, err := os.MkdirTemp("", "ringfence-fleet-")
	if err != nil {
		return nil, err
	}
	f := &Fleet{
		Binary: binary, Dir: dir, Secret: rand.Text(), Token: rand.Text(), ip: loopbackIP(), ports: map[int]bool{},
		// A spare connection must go before limiterd closes it for sending no headers.
		client: &http.Client{Timeout: time.Minute, Transport: &http.Transport{MaxIdleConnsPerHost: 128, IdleConnTimeout: time.Second}},
	}
	for name, content := range map[string]string{"rules.yaml": rules, "secret": f.Secret, "token": f.Token} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			return nil, errors.Join(err, f.Close())
		}
	}
	return f, nil
}

// loopbackIP is one of the fleet's own where the system has more than one, so
// that nothing takes a port between a process and its successor.
func loopbackIP() string {
	ip := fmt.Sprintf("127.%d.%d.1", 1+mathrand.IntN(250), mathrand.IntN(250))
	l, err := net.Listen("tcp", ip+":0")
	if err != nil {
		return "127.0.0.1"
	}
	_ = l.Close()
	return ip
}

// A Host is where a process runs. Starting on it again is a restart.
type Host struct {
	Name, Bind, HTTP, GRPC string
	RESP, Zone             string // either may be empty
	// Namespace is its network namespace, if it has one.
	Namespace string
}

// NewHost picks free loopback addresses.
func (f *Fleet) NewHost(name string) Host {
	return Host{Name: name, Bind: f.FreeAddr(), HTTP: f.FreeAddr(), GRPC: f.FreeAddr(), RESP: f.FreeAddr()}
}

// FreeAddr picks a port below those that systems give to outgoing connections.
func (f *Fleet) FreeAddr() (addr string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for range 1000 {
		port := 20000 + mathrand.IntN(12000)
		addr = net.JoinHostPort(f.ip, strconv.Itoa(port))
		if l, err := net.Listen("tcp", addr); err == nil && l.Close() == nil && !f.ports[port] {
			f.ports[port] = true
			break
		}
	}
	return addr
}

// StartCluster starts a process on each host, all of them seeds, and waits for
// them to settle.
func (f *Fleet) StartCluster(ctx context.Context, hosts ...Host) (started []*Process, err error) {
	for _, h := range hosts {
		f.Seeds = append(f.Seeds, h.Bind)
	}
	for _, h := range hosts {
		p, err := f.Start(h)
		if err != nil {
			return nil, err
		}
		started = append(started, p)
	}
	return started, f.WaitSettled(ctx, len(started), started...)
}

// Running lists the processes that have not ended, oldest first.
func (f *Fleet) Running() []*Process {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(f.processes), (*Process).Ended)
}

// WaitSettled waits until each process is ready, in a settled cluster of the
// given size.
func (f *Fleet) WaitSettled(ctx context.Context, size int, processes ...*Process) error {
	return Until(ctx, func() error {
		for _, p := range processes {
			s, err := p.Status(ctx)
			if err != nil {
				return err
			}
			if !s.Ready || !s.Settled || len(s.Members) != size {
				return fmt.Errorf("%s is not settled among %d: %+v", p.Name, size, s)
			}
		}
		return nil
	})
}

// Until polls a condition for a minute at most, and returns its last complaint.
func Until(ctx context.Context, condition func() error) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for {
		err := condition()
		if err == nil {
			return nil
		}
		if Sleep(ctx, 20*time.Millisecond) != nil {
			return errors.Join(ctx.Err(), err)
		}
	}
}

// Sleep waits, unless ctx ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}

// Logs returns what every process has logged.
func (f *Fleet) Logs() (text string) {
	names, _ := filepath.Glob(filepath.Join(f.Dir, "*.log"))
	for _, name := range names {
		data, _ := os.ReadFile(name)
		text += fmt.Sprintf("--- %s\n%s", filepath.Base(name), data)
	}
	return text
}

// Close kills the processes and removes the folder.
func (f *Fleet) Close() error {
	for _, p := range f.Running() {
		p.Kill()
	}
	f.client.CloseIdleConnections()
	return os.RemoveAll(f.Dir)
}
