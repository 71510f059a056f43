//go:build linux

package isolation

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

func privateFolders() []string { return []string{"/etc", "/var", "/run"} }

// enter furnishes the namespaces that unshare made. No step is optional.
func enter(h handover) error {
	if os.Getpid() != 1 {
		return errors.New("this is not process 1 of a new namespace")
	}
	if err := ownNamespaces(h.Namespaces); err != nil {
		return err
	}
	for _, step := range []func() error{
		h.checkVisible, h.setEnvironment,
		func() error { return mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "") },
		raiseLoopback, h.mountPrivateFolders, h.coverKernelFiles, remountCgroups,
		func() error { return errors.Join(readOnly("/sys"), readOnly("/")) },
		h.record, Verify,
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (h handover) checkVisible() error {
	for name, path := range map[string]string{"TMPDIR": h.Scratch, "the user's cache": h.Cache, "the repository": "/proc/self/cwd"} {
		path, err := filepath.EvalSymlinks(path)
		if err != nil {
			return fmt.Errorf("finding %s: %w", name, err)
		}
		for _, folder := range privateFolders() {
			if strings.HasPrefix(path+"/", folder+"/") {
				return fmt.Errorf("%s is under %s, which the isolation hides: move it", name, folder)
			}
		}
	}
	return nil
}

func (h handover) setEnvironment() error {
	return errors.Join(
		os.Setenv("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
		os.Setenv("HOME", "/var/home"),
		os.Setenv("TMPDIR", "/var/tmp"),
		os.Setenv("XDG_CACHE_HOME", h.Cache))
}

func raiseLoopback() error {
	if err := ip("link", "set", "lo", "up"); err != nil {
		return err
	}
	return ip("address", "add", NodeIP+"/32", "dev", "lo")
}

func (h handover) mountPrivateFolders() error {
	if err := errors.Join(fillFolders(h.Scratch), bind(h.Scratch, h.Scratch)); err != nil {
		return err
	}
	for _, folder := range privateFolders() {
		if err := bind(filepath.Join(h.Scratch, folder), folder); err != nil {
			return err
		}
		// A kubelet wants its folder on a shared mount. These have no peer outside.
		if err := mount("", folder, "", unix.MS_SHARED, ""); err != nil {
			return err
		}
	}
	return nil
}

func (h handover) coverKernelFiles() error {
	if err := bind("/proc/sys", "/proc/sys"); err != nil {
		return err
	}
	if err := readOnly("/proc/sys"); err != nil {
		return err
	}
	for _, s := range kubeletSysctls() {
		if err := h.cover(s.path, s.value+"\n"); err != nil {
			return err
		}
	}
	return errors.Join(h.cover("/proc/cmdline", ""), bind("/dev/null", "/dev/kmsg"))
}

func (h handover) cover(path, content string) error {
	plain := filepath.Join(h.Scratch, path)
	if err := writeFile(plain, content); err != nil {
		return err
	}
	return bind(plain, path)
}

// record leaves the handover where Verify finds it, in this process and its children.
func (h handover) record() error {
	encoded, err := json.Marshal(h)
	if err != nil {
		return err
	}
	return writeFile(recordPath, string(encoded))
}
