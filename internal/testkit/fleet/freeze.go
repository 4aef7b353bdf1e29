//go:build unix

package fleet

import (
	"errors"
	"fmt"
	"syscall"
)

// Freeze sends SIGSTOP and waits for it to take hold. On a busy machine the
// process's other threads serve calls for a while after the signal is sent.
func (p *Process) Freeze() error {
	if err := p.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	var status syscall.WaitStatus
	for {
		switch _, err := syscall.Wait4(p.PID(), &status, syscall.WUNTRACED, nil); {
		case errors.Is(err, syscall.EINTR):
		case err != nil:
			return fmt.Errorf("freezing %s: %w", p.Name, err)
		case !status.Stopped():
			return fmt.Errorf("%s ended before it froze", p.Name)
		default:
			return nil
		}
	}
}

// Wake ends a freeze.
func (p *Process) Wake() error { return p.Signal(syscall.SIGCONT) }
