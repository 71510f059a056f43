// Command image builds nodemoat's OCI image for one architecture as an archive,
// with no Docker. Run it from the top of the repository.
package main

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"nodemoat/deploy"
	"nodemoat/hack/dist/release"
)

func main() {
	arch := flag.String("arch", runtime.GOARCH, "architecture, as Go names it")
	output := flag.String("output", filepath.Join("dist", "nodemoat.oci.tar"), "archive to write")
	flag.Parse()
	if err := run(*arch, *output); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run(arch, output string) error {
	repository, err := release.DefaultRepository()
	if err != nil {
		return err
	}
	program, err := release.Build(release.Platform{OS: "linux", Arch: arch})
	if err != nil {
		return err
	}
	archive, digest, err := release.Image(repository, []release.Program{program})
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(output), 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(output, archive, 0o644); err != nil {
		return err
	}
	fmt.Printf("%s holds %s:%s@%s\n", output, repository, deploy.Version(), digest)
	return nil
}
