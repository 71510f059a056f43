//go:build linux

package isolation

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// ProgramFlag names the flag that a caller of MainWithProgram declares, for the path of nodemoat.
const ProgramFlag = "nodemoat"

// MainWithProgram is Main for tests of the built program. Unless the flag names one, it
// installs one first, since Go's caches cannot be written inside the isolation. It
// leaves out -trimpath, which would compile every package again.
func MainWithProgram(m *testing.M) int {
	if slices.ContainsFunc(os.Args, func(arg string) bool { return strings.HasPrefix(arg, "-"+ProgramFlag) }) {
		return Main(m)
	}
	dir, err := os.MkdirTemp("", "nodemoat-program-")
	if err != nil {
		return exitCode(err)
	}
	defer os.RemoveAll(dir)
	cmd := exec.Command("go", "install", "-buildvcs=false", "-ldflags=-s -w", "nodemoat/cmd/nodemoat")
	cmd.Env = append(os.Environ(), "GOBIN="+dir, "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return exitCode(fmt.Errorf("installing nodemoat: %w\n%s", err, out))
	}
	os.Args = append(os.Args, "-"+ProgramFlag+"="+filepath.Join(dir, "nodemoat"))
	return Main(m)
}
