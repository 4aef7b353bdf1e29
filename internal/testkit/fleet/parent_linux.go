package fleet

import (
	"os/exec"
	"syscall"
)

// dieWithParent leaves no node behind when a test or the demo is killed.
func dieWithParent(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
