//go:build node

// Package dist packs a release, and uses each part outside the checkout as a
// user would. "make e2e" runs it, as root.
package dist

import (
	"flag"
	"os"
	"os/exec"
	"strings"
	"testing"

	"nodemoat/internal/testcluster/isolation"
)

var installed = flag.String(isolation.ProgramFlag, "", "pack this program, and build none")

func TestMain(m *testing.M) { os.Exit(isolation.MainWithProgram(m)) }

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
