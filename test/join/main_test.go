//go:build node

// Package join takes machines from nothing to Ready with the built program, the
// real Ignition, a software TPM and real kubelets. "make e2e" runs it, as root.
package join

import (
	"flag"
	"os"
	"testing"

	"nodemoat/internal/testcluster/isolation"
)

var program = flag.String(isolation.ProgramFlag, "", "test this program, and build none")

func TestMain(m *testing.M) { os.Exit(isolation.MainWithProgram(m)) }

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
