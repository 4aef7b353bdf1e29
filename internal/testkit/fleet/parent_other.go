//go:build !linux

package fleet

import "os/exec"

// dieWithParent is beyond this system; Close ends the nodes.
func dieWithParent(*exec.Cmd) {}
