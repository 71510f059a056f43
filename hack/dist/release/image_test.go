package release

import (
	"archive/tar"
	"bytes"
	"crypto/x509"
	"errors"
	"io"
	"os/exec"
	"regexp"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func build(t *testing.T, program string) (archive []byte) {
	t.Helper()
	repository, err := DefaultRepository()
	must(t, err)
	archive, _, err = Image(repository, []Program{{Platform{"linux", "arm64"}, []byte(program)}})
	must(t, err)
	return archive
}

func TestImage(t *testing.T) {
	t.Chdir("../../..")
	archive := build(t, "one")
	if !bytes.Equal(archive, build(t, "one")) || bytes.Equal(archive, build(t, "two")) {
		t.Error("the archive does not depend on the program alone")
	}

	dir := t.TempDir()
	untar := exec.Command("tar", "-x", "-C", dir)
	untar.Stdin = bytes.NewReader(archive)
	must(t, untar.Run())
	index, err := layout.ImageIndexFromPath(dir)
	must(t, err)
	must(t, validate.Index(index))
	manifest, err := index.IndexManifest()
	must(t, err)
	if got := manifest.Manifests[0].Annotations["io.containerd.image.name"]; !regexp.MustCompile(`^nodemoat\.invalid/nodemoat:\d`).MatchString(got) {
		t.Errorf("the image is named %q", got)
	}
	image, err := index.Image(manifest.Manifests[0].Digest)
	must(t, err)
	config, err := image.ConfigFile()
	must(t, err)
	if config.Config.User != "65532:65532" || config.Platform().String() != "linux/arm64" || config.Created.Unix() > 0 {
		t.Errorf("the configuration is %+v", config)
	}

	contents, modes := map[string][]byte{}, map[string]int64{}
	for files := tar.NewReader(mutate.Extract(image)); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		must(t, err)
		if header.ModTime.Unix() != epoch {
			t.Errorf("%s has the time %s", header.Name, header.ModTime)
		}
		modes["/"+header.Name] = header.Mode
		contents["/"+header.Name], err = io.ReadAll(files)
		must(t, err)
	}
	if entrypoint := config.Config.Entrypoint[0]; string(contents[entrypoint]) != "one" || modes[entrypoint] != 0o755 {
		t.Errorf("%s is %q with mode %o", entrypoint, contents[entrypoint], modes[entrypoint])
	}
	roots := contents["/etc/ssl/certs/ca-certificates.crt"]
	if !x509.NewCertPool().AppendCertsFromPEM(roots) || bytes.Count(roots, []byte("BEGIN")) < 50 {
		t.Errorf("the CA bundle has %d bytes", len(roots))
	}
}
