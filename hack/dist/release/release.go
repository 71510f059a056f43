// Package release builds and packs what users install. The same source and
// tools give the same bytes. It reads the repository from the current folder.
package release

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"nodemoat/deploy"
)

// Program is nodemoat, built for one platform.
type Program struct {
	Platform
	Binary []byte
}

// Write packs the programs into dir, with all else that a release has. The
// image is named after repository.
func Write(dir, repository string, programs []Program) error {
	prefix := "nodemoat_" + deploy.Version()
	packers := map[string]func() ([]byte, error){
		"nodemoat-" + deploy.Version() + ".tgz": packChart,
		"install.yaml":                          func() ([]byte, error) { return renderChart(repository) },
		"nodeagentpolicy.schema.json":           func() ([]byte, error) { return os.ReadFile("deploy/schema/nodeagentpolicy.schema.json") },
		"nodemoat.rules.yaml":                   func() ([]byte, error) { return os.ReadFile("deploy/alerts/nodemoat.rules.yaml") },
	}
	var linux []Program
	for _, p := range programs {
		packers[prefix+"_"+p.OS+"_"+p.Arch+p.archiveSuffix()] = p.archive
		if p.OS == "linux" {
			linux = append(linux, p)
			packers[prefix+"_"+p.Arch+".deb"] = p.deb
		}
	}
	if len(linux) > 0 {
		packers[prefix+".oci.tar"] = func() ([]byte, error) {
			archive, _, err := Image(repository, linux)
			return archive, err
		}
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	var sums []byte
	for _, name := range slices.Sorted(maps.Keys(packers)) {
		data, err := packers[name]()
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, name), data, 0o644)
		}
		if err != nil {
			return fmt.Errorf("packing %s: %w", name, err)
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(data), name)
	}
	return os.WriteFile(filepath.Join(dir, "SHA256SUMS"), sums, 0o644)
}
