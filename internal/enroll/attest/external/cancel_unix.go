//go:build unix

package external

import (
	"os/exec"
	"syscall"
)

// cancelWithChildren keeps a script's stuck children from piling up over retries.
func cancelWithChildren(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
