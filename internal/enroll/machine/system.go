package machine

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"

	"nodemoat/internal/enroll/machine/apply"
)

const bootIDFile = "/proc/sys/kernel/random/boot_id"

// System holds the command lines that act on the running machine. One that is empty is never run.
type System struct {
	Systemctl, Reboot []string
	// Relabel takes the files that need their SELinux labels.
	Relabel []string
}

// WithDefaults fills in the real commands, but only if root is this machine's.
func (s System) WithDefaults(root string) System {
	given, err := os.Stat(root)
	actual, actualErr := os.Stat("/")
	if err != nil || actualErr != nil || !os.SameFile(given, actual) {
		return s
	}
	if len(s.Systemctl) == 0 {
		s.Systemctl = []string{"systemctl"}
	}
	if len(s.Reboot) == 0 {
		s.Reboot = append(slices.Clone(s.Systemctl), "reboot")
	}
	if _, err := os.Stat("/sys/fs/selinux/enforce"); err == nil {
		s.Relabel = []string{"restorecon", "-i", "--"}
	}
	return s
}

func (r *run) command(ctx context.Context, program []string, args ...string) error {
	if len(program) == 0 {
		return nil
	}
	defer r.checkpoint()
	line := slices.Concat(program, args)
	if out, err := exec.CommandContext(ctx, line[0], line[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", strings.Join(line, " "), err, bytes.TrimSpace(out))
	}
	return nil
}

// systemctl does not wait for units, which may be ordered after the one that it runs in.
func (r *run) systemctl(ctx context.Context, verb string, units ...string) error {
	if len(units) == 0 {
		return nil
	}
	return r.command(ctx, r.System.Systemctl, slices.Concat([]string{"--no-block", verb, "--"}, units)...)
}

// activate tells the running machine what Ignition's files tell one that boots for the first time.
func (r *run) activate(ctx context.Context, result apply.Result) error {
	if len(result.Changed) > 0 {
		if err := r.command(ctx, r.System.Relabel, result.Changed...); err != nil {
			return err
		}
	}
	if result.Reload {
		if err := r.command(ctx, r.System.Systemctl, "daemon-reload"); err != nil {
			return err
		}
	}
	for _, unit := range result.Disable {
		// Ignition, too, lets a config disable a unit that the machine lacks.
		if err := r.systemctl(ctx, "disable", unit); err != nil {
			r.Say("Going on after: %v.", err)
		}
	}
	if err := r.systemctl(ctx, "enable", result.Enable...); err != nil {
		return err
	}
	start := slices.DeleteFunc(slices.Concat(r.state.Start, result.Enable), func(unit string) bool {
		// A template has nothing to start.
		return strings.Contains(unit, "@.") || slices.Contains(result.Disable, unit)
	})
	r.state.Start = slices.Compact(slices.Sorted(slices.Values(start)))
	return r.save()
}

func (r *run) startUnits(ctx context.Context, digest string) error {
	if err := r.systemctl(ctx, "start", r.state.Start...); err != nil {
		r.state.StartFailed = digest
		return errors.Join(err, r.save())
	}
	r.state.Start, r.state.StartFailed = nil, ""
	return r.save()
}

// bootID is the root's, if that has a /proc, and else this machine's.
func (r *run) bootID() (string, error) {
	id, err := r.root.ReadFile(bootIDFile)
	if errors.Is(err, fs.ErrNotExist) {
		id, err = os.ReadFile(bootIDFile)
	}
	if err != nil {
		return "", fmt.Errorf("telling one boot from the next: %w", err)
	}
	return strings.TrimSpace(string(id)), nil
}
