package release

import (
	"bytes"
	"compress/gzip"
	"encoding/pem"
	"io"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"

	"nodemoat/deploy"
)

const (
	programPath = "usr/bin/nodemoat"
	bundlePath  = "etc/ssl/certs/ca-certificates.crt"
	// user is a number, so that a kubelet can tell that it is not root.
	user = "65532:65532"
)

// Image packs Linux programs as an OCI image layout, under one tag. It also gives that tag's digest.
func Image(repository string, programs []Program) (archive []byte, digest string, err error) {
	var named mutate.Appendable
	var index v1.ImageIndex = empty.Index
	for _, p := range programs {
		if named, err = p.image(); err != nil {
			return nil, "", err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: named, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: p.OS, Architecture: p.Arch}}})
	}
	// Tools copy a lone image on any machine, but look in an index for their own platform.
	if len(programs) > 1 {
		named = index
	}
	dir, err := os.MkdirTemp("", "nodemoat-image-")
	if err != nil {
		return nil, "", err
	}
	defer os.RemoveAll(dir)
	if _, err := layout.Write(dir, mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: named, Descriptor: v1.Descriptor{Annotations: map[string]string{
		"org.opencontainers.image.ref.name": deploy.Version(),
		"io.containerd.image.name":          repository + ":" + deploy.Version(),
	}}})); err != nil {
		return nil, "", err
	}
	entries, err := readFolder(dir, "")
	if err != nil {
		return nil, "", err
	}
	hash, err := named.Digest()
	if err != nil {
		return nil, "", err
	}
	archive, err = newTar(entries...)
	return archive, hash.String(), err
}

func (p Program) image() (v1.Image, error) {
	content, err := newTar(
		entry{name: "etc/"}, entry{name: "etc/ssl/"}, entry{name: "etc/ssl/certs/"},
		entry{name: bundlePath, data: caBundle()},
		entry{name: "usr/"}, entry{name: "usr/bin/"},
		entry{name: programPath, data: p.Binary, executable: true})
	if err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content)), nil },
		tarball.WithMediaType(types.OCILayer), tarball.WithCompressionLevel(gzip.DefaultCompression), tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	image, err := mutate.ConfigFile(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON), &v1.ConfigFile{
		OS: p.OS, Architecture: p.Arch, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{User: user, Entrypoint: []string{"/" + programPath}, Env: []string{"PATH=/usr/bin"}},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, layer)
}

// caBundle is Mozilla's roots as go.mod pins them, not this machine's. A PEM file
// cannot say that a root is trusted only in part, so those are left out.
func caBundle() []byte {
	var text []byte
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return text
}
