package fleet

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/ringfence-go/ringfence/node"
)

// A Process is one run of limiterd.
type Process struct {
	Host
	fleet   *Fleet
	cmd     *exec.Cmd
	ended   chan struct{}
	exitErr error
}

// Start returns without waiting for the process to listen.
func (f *Fleet) Start(h Host) (*Process, error) {
	args := []string{
		f.Binary, "serve", "--rules", "rules.yaml", "--secret-file", "secret", "--token-file", "token",
		"--name", h.Name, "--zone", h.Zone, "--bind", h.Bind, "--http", h.HTTP, "--grpc", h.GRPC,
	}
	if h.RESP != "" {
		args = append(args, "--resp", h.RESP)
	}
	if len(f.Seeds) > 0 {
		args = append(args, "--join", strings.Join(f.Seeds, ","))
	}
	if args = append(args, f.Flags...); h.Namespace != "" {
		args = append([]string{"ip", "netns", "exec", h.Namespace}, args...)
	}
	log, err := os.OpenFile(filepath.Join(f.Dir, h.Name+".log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p := &Process{Host: h, fleet: f, cmd: exec.Command(args[0], args[1:]...), ended: make(chan struct{})}
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = f.Dir, log, log
	// The user's own settings could point these nodes at a real cluster.
	p.cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "LIMITERD_") })
	dieWithParent(p.cmd)
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		p.exitErr = p.cmd.Wait()
		close(p.ended)
	}()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.processes = append(f.processes, p)
	return p, nil
}

// Attach stands for a node that something else runs. It can only be called.
func (f *Fleet) Attach(h Host) *Process {
	return &Process{Host: h, fleet: f, ended: make(chan struct{})}
}

// Detach ends the load on an attached node.
func (p *Process) Detach() { close(p.ended) }

// PID is the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Ended reports whether the process has exited.
func (p *Process) Ended() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

// Kill sends SIGKILL and waits.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // it may have ended already
	<-p.ended
}

// Signal sends a signal.
func (p *Process) Signal(s os.Signal) error { return p.cmd.Process.Signal(s) }

// Terminate sends SIGTERM to all at once, and waits for clean exits.
func Terminate(processes ...*Process) error {
	for _, p := range processes {
		if err := p.Signal(syscall.SIGTERM); err != nil {
			return err
		}
	}
	for _, p := range processes {
		if <-p.ended; p.exitErr != nil {
			return fmt.Errorf("%s: %w", p.Name, p.exitErr)
		}
	}
	return nil
}

// Request sends a body, or gets the path if it is nil, and returns the answer.
func (p *Process) Request(ctx context.Context, path string, body []byte) (status int, answer []byte, err error) {
	method := http.MethodPost
	if body == nil {
		method = http.MethodGet
	}
	req, err := http.NewRequestWithContext(ctx, method, "http://"+p.HTTP+path, bytes.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	req.Header.Set("Authorization", "Bearer "+p.fleet.Token)
	res, err := p.fleet.client.Do(req)
	if err != nil {
		return 0, nil, err
	}
	defer res.Body.Close()
	answer, err = io.ReadAll(res.Body)
	return res.StatusCode, answer, err
}

func ask[T any](ctx context.Context, p *Process, path string, body []byte) (result T, err error) {
	status, answer, err := p.Request(ctx, path, body)
	if err != nil {
		return result, err
	}
	if status != http.StatusOK && status != http.StatusTooManyRequests {
		return result, fmt.Errorf("%s on %s: status %d: %s", path, p.Name, status, answer)
	}
	return result, json.Unmarshal(answer, &result)
}

// Status asks for /v1/cluster.
func (p *Process) Status(ctx context.Context) (node.Status, error) {
	return ask[node.Status](ctx, p, "/v1/cluster", nil)
}

// An Answer is the part of a decision that checks need.
type Answer struct {
	Allowed, Degraded bool
	Remaining         int64
	Cause             string
}

// Allow asks for one decision.
func (p *Process) Allow(ctx context.Context, rule, key string, cost int64) (Answer, error) {
	return ask[Answer](ctx, p, "/v1/allow", fmt.Appendf(nil, `{"rule":%q,"key":%q,"cost":%d}`, rule, key, cost))
}

// Forget tells the process that a node is gone for good, as an operator would.
func (p *Process) Forget(ctx context.Context, name string) error {
	cmd := exec.CommandContext(ctx, p.fleet.Binary, "forget", name, "--http", p.HTTP, "--token-file", "token")
	cmd.Dir = p.fleet.Dir
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}
