package release

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"nodemoat/internal/testcluster/assets"
)

// AllPlatforms are those of a full release.
const AllPlatforms = "linux/amd64,linux/arm64,darwin/amd64,darwin/arm64,windows/amd64,windows/arm64"

// Platform is named as Go names it.
type Platform struct{ OS, Arch string }

func (p Platform) String() string { return p.OS + "/" + p.Arch }

// ParsePlatforms takes some of AllPlatforms, and puts them in that order.
func ParsePlatforms(list string) ([]Platform, error) {
	known, wanted := strings.Split(AllPlatforms, ","), strings.Split(list, ",")
	for _, name := range wanted {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("the platform %q is not one of %s", name, AllPlatforms)
		}
	}
	var platforms []Platform
	for _, name := range known {
		if slices.Contains(wanted, name) {
			system, arch, _ := strings.Cut(name, "/")
			platforms = append(platforms, Platform{system, arch})
		}
	}
	return platforms, nil
}

// CheckTools fails if Write would lack a program, so that no one learns it after the builds.
func CheckTools(platforms []Platform) error {
	_, noHelm := assets.FindHelm()
	if _, err := exec.LookPath("dpkg-deb"); err != nil && slices.ContainsFunc(platforms, func(p Platform) bool { return p.OS == "linux" }) {
		return errors.Join(noHelm, fmt.Errorf("%w: install dpkg", err))
	}
	return noHelm
}

// Build leaves the folder, the checkout's state and the caller's settings out of the program.
func Build(p Platform) (Program, error) {
	dir, err := os.MkdirTemp("", "nodemoat-build-")
	if err != nil {
		return Program{}, err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "nodemoat")
	cmd := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", path, "./cmd/nodemoat")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+p.OS, "GOARCH="+p.Arch,
		"GOFLAGS=-mod=readonly", "GOWORK=off", "GOAMD64=v1", "GOARM64=v8.0")
	if _, err := output(cmd); err != nil {
		return Program{}, fmt.Errorf("building for %s: %w", p, err)
	}
	binary, err := os.ReadFile(path)
	return Program{p, binary}, err
}

// output gives a command's stdout, or an error that holds its stderr.
func output(cmd *exec.Cmd) ([]byte, error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("running %s: %w\n%s", filepath.Base(cmd.Args[0]), err, &stderr)
	}
	return stdout, nil
}
