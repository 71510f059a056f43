// Package swtpm runs a software TPM 2.0 for a test, on a Unix socket.
package swtpm

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport/linuxudstpm"
)

// TPM is a running software TPM. It serves one connection at a time, and has no resource manager.
type TPM struct {
	Socket string
	// EndorsementKeySHA256 pins its RSA endorsement key.
	EndorsementKeySHA256 string
}

// Start gives a new TPM with nothing stored in it. It stops when the test ends.
func Start(t testing.TB) *TPM {
	t.Helper()
	return run(t, stateDir(t))
}

func stateDir(t testing.TB) string {
	t.Helper()
	// A socket's path must be shorter than t.TempDir may be.
	dir, err := os.MkdirTemp("", "nodemoat-tpm-")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

func run(t testing.TB, dir string) *TPM {
	t.Helper()
	socket := filepath.Join(dir, "socket")
	log, err := os.Create(filepath.Join(dir, "log"))
	must(t, err)
	defer log.Close()
	// The shell waits on a pipe, which the kernel closes however this process ends.
	cmd := exec.Command("/bin/sh", "-c", `"$@" & read -r _; kill -s KILL $!; wait`, "sh", program(t, "swtpm"), "socket", "--tpm2",
		"--tpmstate", "dir="+dir, "--server", "type=unixio,path="+socket, "--flags", "not-need-init,startup-clear")
	cmd.Stdout, cmd.Stderr = log, log
	lifeline, err := cmd.StdinPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() {
		lifeline.Close()
		_ = cmd.Wait()
	})
	for deadline := time.Now().Add(90 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		digest, err := endorsementKey(socket)
		if err == nil {
			return &TPM{Socket: socket, EndorsementKeySHA256: digest}
		}
		if time.Now().After(deadline) {
			said, _ := os.ReadFile(log.Name())
			t.Fatalf("swtpm does not answer: %v\n%s", err, said)
		}
	}
}

// endorsementKey uses the library's template, where the product has its own.
func endorsementKey(socket string) (string, error) {
	tpm, err := linuxudstpm.Open(socket)
	if err != nil {
		return "", err
	}
	defer tpm.Close()
	created, err := tpm2.CreatePrimary{PrimaryHandle: tpm2.TPMRHEndorsement, InPublic: tpm2.New2B(tpm2.RSAEKTemplate)}.Execute(tpm)
	if err != nil {
		return "", err
	}
	if _, err := (tpm2.FlushContext{FlushHandle: created.ObjectHandle}).Execute(tpm); err != nil {
		return "", err
	}
	public, err := created.OutPublic.Contents()
	if err != nil {
		return "", err
	}
	key, err := tpm2.Pub(*public)
	if err != nil {
		return "", err
	}
	der, err := x509.MarshalPKIXPublicKey(key)
	sum := sha256.Sum256(der)
	return hex.EncodeToString(sum[:]), err
}

func program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		t.Fatalf("%v; run: apt-get install swtpm swtpm-tools gnutls-bin", err)
	}
	return path
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
