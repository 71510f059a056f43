//go:build node

// Package ignition compares what nodemoat writes and serves with the real Ignition.
package ignition

import (
	"os"
	"syscall"
	"testing"

	"sigs.k8s.io/yaml"

	"nodemoat/internal/enroll/machine/apply"
	"nodemoat/internal/enroll/machine/rootfs"
	"nodemoat/internal/testcluster/filetree"
	"nodemoat/internal/testcluster/isolation"
)

func TestMain(m *testing.M) {
	syscall.Umask(0o022)
	os.Exit(isolation.Main(m))
}

func must(t filetree.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// config takes sections as YAML. Debian's Ignition reads specs up to 3.3.0.
func config(t filetree.T, version, sections string) []byte {
	t.Helper()
	raw, err := yaml.YAMLToJSON([]byte("{ignition: {version: " + version + "}, " + sections + "}"))
	must(t, err)
	return raw
}

func applyTo(t filetree.T, dir string, raw []byte) (apply.Result, error) {
	t.Helper()
	root, err := rootfs.Open(dir)
	must(t, err)
	defer root.Close()
	return apply.Apply(root, raw, nil)
}
