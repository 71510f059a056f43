//go:build node

// Package dist packs a release, and uses each part outside the checkout as a
// user would. "make e2e" runs it, as root.
package dist

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"nodemoat/internal/testcluster/isolation"
)

var installed = flag.String("nodemoat", "", "pack this program, and build none")

func TestMain(m *testing.M) { os.Exit(installAndRun(m)) }

// installAndRun builds first, since Go's caches cannot be written inside the
// isolation. It leaves out -trimpath, which would compile every package again.
func installAndRun(m *testing.M) int {
	if slices.ContainsFunc(os.Args, func(arg string) bool { return strings.HasPrefix(arg, "-nodemoat") }) {
		return isolation.Main(m)
	}
	dir, err := os.MkdirTemp("", "nodemoat-dist-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer os.RemoveAll(dir)
	cmd := exec.Command("go", "install", "-buildvcs=false", "-ldflags=-s -w", "nodemoat/cmd/nodemoat")
	cmd.Env = append(os.Environ(), "GOBIN="+dir, "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "installing nodemoat: %v\n%s", err, out)
		return 1
	}
	os.Args = append(os.Args, "-nodemoat="+filepath.Join(dir, "nodemoat"))
	return isolation.Main(m)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// shell runs lines in a folder, stopping at the first that fails, and gives all that they print.
func shell(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.Command("bash", "-euo", "pipefail", "-c", script)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s\n%v\n%s", script, err, out)
	}
	return string(out)
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}
