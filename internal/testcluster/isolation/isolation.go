//go:build linux

// Package isolation runs a test binary where a kubelet cannot change the machine.
//
// A kubelet writes machine-wide sysctls, cgroups and fixed paths under /var.
// Inside the isolation no network leads out, /etc, /var and /run are private,
// and the root file system, /sys, /proc/sys and the cgroups are read-only. It
// guards against accidents, not against hostile code.
package isolation

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"
)

// NodeIP is on the loopback device, since a kubelet will not report 127.0.0.1.
const NodeIP = "192.0.2.10"

// insideArgument marks the second run of the binary. A handover follows it.
const insideArgument = "-isolation.inside"

// handover is what the run inside, which has no environment, learns from the one outside.
type handover struct {
	Scratch string
	// Cache holds the control plane's programs.
	Cache string
	// Namespaces are the machine's, by kind.
	Namespaces map[string]string
}

// Main runs a package's tests inside the isolation, and gives the exit code.
// They are process 1 there, so whatever they start ends when they do.
//
//	func TestMain(m *testing.M) { os.Exit(isolation.Main(m)) }
func Main(m *testing.M) int {
	if len(os.Args) < 3 || os.Args[1] != insideArgument {
		return exitCode(supervise(os.Args[1:]))
	}
	var h handover
	if err := json.Unmarshal([]byte(os.Args[2]), &h); err != nil {
		return exitCode(fmt.Errorf("reading %s: %w", insideArgument, err))
	}
	if err := enter(h); err != nil {
		return exitCode(fmt.Errorf("this machine cannot isolate a kubelet, so no test ran: %w", err))
	}
	os.Args = slices.Delete(os.Args, 1, 3)
	return m.Run()
}

func exitCode(err error) int {
	if err == nil {
		return 0
	}
	fmt.Fprintln(os.Stderr, "isolation:", err)
	return 1
}

// supervise runs this binary again in new namespaces, and fails if the machine differs afterwards.
func supervise(args []string) error {
	if os.Geteuid() != 0 {
		return errors.New(`these tests make namespaces and mounts: run "make e2e" as root`)
	}
	before, err := readMachine("/")
	if err != nil {
		return err
	}
	var h handover
	if h.Cache, err = os.UserCacheDir(); err != nil {
		return err
	}
	if h.Namespaces, err = namespaces(); err != nil {
		return err
	}
	if h.Scratch, err = os.MkdirTemp("", "nodemoat-isolation-"); err != nil {
		return err
	}
	failure := unshare(h, args)
	after, err := readMachine("/")
	if err == nil {
		err = before.changes(after)
		if !slices.Equal(before.othersCgroups, after.othersCgroups) {
			fmt.Fprintln(os.Stderr, "isolation: meanwhile, other processes' cgroups went", difference(before.othersCgroups, after.othersCgroups))
		}
	}
	return errors.Join(failure, err, os.RemoveAll(h.Scratch))
}

func unshare(h handover, args []string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	encoded, err := json.Marshal(h)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	cmd := exec.CommandContext(ctx, "unshare", append([]string{
		"--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup", "--fork", "--kill-child", "--mount-proc",
		self, insideArgument, string(encoded),
	}, args...)...)
	cmd.Env = []string{}
	// Through pipes, Run also waits for process 1 when unshare is killed first.
	cmd.Stdout, cmd.Stderr = struct{ io.Writer }{os.Stdout}, struct{ io.Writer }{os.Stderr}
	cmd.WaitDelay = 10 * time.Second
	// The kernel sends this signal when the starting thread ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	switch err := cmd.Run(); {
	case errors.Is(err, exec.ErrNotFound):
		return fmt.Errorf("%w: install util-linux", err)
	case err != nil:
		return fmt.Errorf("running the tests under unshare: %w", err)
	}
	return nil
}
