package swtpm

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

// Vendor makes TPMs with endorsement certificates, through swtpm's own tools.
type Vendor struct {
	// Root and Issuer are the PEM files of its two CAs. They exist once it has made a TPM.
	Root, Issuer string

	dir string
	mu  sync.Mutex
}

// NewVendor gives a vendor with CAs of its own.
func NewVendor(t testing.TB) *Vendor {
	t.Helper()
	dir := stateDir(t)
	for name, text := range map[string]string{
		"setup.conf": fmt.Sprintf("create_certs_tool = %s\ncreate_certs_tool_config = %[2]s/ca.conf\ncreate_certs_tool_options = %[2]s/ca.options\n", program(t, "swtpm_localca"), dir),
		"ca.conf":    fmt.Sprintf("statedir = %[1]s\nsigningkey = %[1]s/issuer.key\nissuercert = %[1]s/issuer.pem\ncertserial = %[1]s/serial\n", dir),
		"ca.options": "--platform-manufacturer test\n--platform-version 1\n--platform-model test\n",
	} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return &Vendor{Root: filepath.Join(dir, "swtpm-localca-rootca-cert.pem"), Issuer: filepath.Join(dir, "issuer.pem"), dir: dir}
}

// Start gives a new TPM that stores its RSA endorsement key and a certificate for
// it. It stops when the test ends.
func (v *Vendor) Start(t testing.TB) *TPM {
	t.Helper()
	v.mu.Lock()
	defer v.mu.Unlock()
	dir := stateDir(t)
	setup := exec.Command(program(t, "swtpm_setup"), "--tpm2", "--tpmstate", dir, "--create-ek-cert", "--config", filepath.Join(v.dir, "setup.conf"))
	if said, err := setup.CombinedOutput(); err != nil {
		t.Fatalf("swtpm_setup, which needs gnutls-bin: %v\n%s", err, said)
	}
	return run(t, dir)
}
