package release

import (
	"bytes"
	_ "embed" // for the unit
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"nodemoat/deploy"
)

//go:embed nodemoat-join.service
var joinUnit string

const control = `Package: nodemoat
Version: %s
Architecture: %s
Maintainer: The nodemoat authors <nodemoat@nodemoat.invalid>
Installed-Size: %d
Section: admin
Priority: optional
Description: keeps one compromised Kubernetes node from becoming more
 The nodemoat command and kubectl plugin, and a unit that joins this machine
 to a cluster. The unit is not enabled, and needs /etc/default/nodemoat.
`

// deb has no maintainer scripts, so installing it starts nothing.
func (p Program) deb() ([]byte, error) {
	license, err := os.ReadFile("LICENSE")
	if err != nil {
		return nil, err
	}
	// The scripts ask the program at each key press, so they depend on its name alone.
	var bash, zsh, fish bytes.Buffer
	named := &cobra.Command{Use: "nodemoat"}
	if err := errors.Join(named.GenBashCompletionV2(&bash, true), named.GenZshCompletion(&zsh), named.GenFishCompletion(&fish, true)); err != nil {
		return nil, err
	}
	// Debian sorts 1.0.0~rc1 before 1.0.0, as Helm sorts 1.0.0-rc1.
	version := strings.ReplaceAll(deploy.Version(), "-", "~")
	entries := append(p.commands("usr/bin/"),
		entry{name: "DEBIAN/control", data: fmt.Appendf(nil, control, version, p.Arch, len(p.Binary)/1024)},
		entry{name: "usr/lib/systemd/system/nodemoat-join.service", data: []byte(joinUnit)},
		entry{name: "usr/share/bash-completion/completions/nodemoat", data: bash.Bytes()},
		entry{name: "usr/share/zsh/vendor-completions/_nodemoat", data: zsh.Bytes()},
		entry{name: "usr/share/fish/vendor_completions.d/nodemoat.fish", data: fish.Bytes()},
		entry{name: "usr/share/doc/nodemoat/copyright", data: license})

	dir, err := os.MkdirTemp("", "nodemoat-deb-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	root, packed := filepath.Join(dir, "root"), filepath.Join(dir, "nodemoat.deb")
	if err := writeFolder(root, entries); err != nil {
		return nil, err
	}
	cmd := exec.Command("dpkg-deb", "--root-owner-group", "-Zgzip", "-z6", "--build", root, packed)
	cmd.Env = append(os.Environ(), fmt.Sprint("SOURCE_DATE_EPOCH=", epoch))
	if _, err := output(cmd); err != nil {
		return nil, err
	}
	return os.ReadFile(packed)
}

// writeFolder sets every mode apart, since the umask would show in the package.
func writeFolder(root string, entries []entry) error {
	var errs []error
	for _, e := range entries {
		path := filepath.Join(root, e.name)
		errs = append(errs, os.MkdirAll(filepath.Dir(path), 0o755))
		if e.link != "" {
			errs = append(errs, os.Symlink(e.link, path))
		} else {
			errs = append(errs, os.WriteFile(path, e.data, e.mode()), os.Chmod(path, e.mode()))
		}
	}
	return errors.Join(append(errs, filepath.WalkDir(root, func(path string, file fs.DirEntry, err error) error {
		if err != nil || !file.IsDir() {
			return err
		}
		return os.Chmod(path, 0o755)
	}))...)
}
