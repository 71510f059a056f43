//go:build node

// Package join takes machines from nothing to Ready with the built program, the
// real Ignition, a software TPM and real kubelets. "make e2e" runs it, as root.
package join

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

var program = flag.String("nodemoat", "", "test this program, and build none")

func TestMain(m *testing.M) { os.Exit(buildAndRun(m)) }

// buildAndRun builds first, since Go's caches cannot be written inside the isolation.
func buildAndRun(m *testing.M) int {
	if slices.ContainsFunc(os.Args, func(arg string) bool { return strings.HasPrefix(arg, "-nodemoat") }) {
		return isolation.Main(m)
	}
	dir, err := os.MkdirTemp("", "nodemoat-join-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer os.RemoveAll(dir)
	built := filepath.Join(dir, "nodemoat")
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", built, "nodemoat/cmd/nodemoat").CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "building nodemoat: %v\n%s", err, out)
		return 1
	}
	os.Args = append(os.Args, "-nodemoat="+built)
	return isolation.Main(m)
}

// TestJoining shares one cluster. The first story stops the approver for a while, so the others wait for it.
func TestJoining(t *testing.T) {
	s := newSite(t)
	t.Run("from nothing to Ready", s.fromNothingToReady)
	for name, story := range map[string]func(*testing.T){
		"stock kubelet":       s.stockKubelet,
		"killed":              s.killed,
		"expired certificate": s.expiredCertificate,
		"diskless":            s.diskless,
		"no TPM":              s.noTPM,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			story(t)
		})
	}
}
