// Command dist builds a release. Run it from the top of the repository.
package main

import (
	"cmp"
	"flag"
	"fmt"
	"os"

	"nodemoat/hack/dist/release"
)

func main() {
	platforms := flag.String("platforms", release.AllPlatforms, "platforms to build for")
	repository := flag.String("repository", "", "the image's name, also in install.yaml (default: the chart's)")
	output := flag.String("output", "dist", "folder to write to")
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(*platforms, *repository, *output); err != nil {
		fmt.Fprintln(os.Stderr, "dist:", err)
		os.Exit(1)
	}
}

func run(list, repository, output string) error {
	platforms, err := release.ParsePlatforms(list)
	if err != nil {
		return err
	}
	charted, err := release.DefaultRepository()
	if err != nil {
		return err
	}
	if err := release.CheckTools(platforms); err != nil {
		return err
	}
	programs := make([]release.Program, len(platforms))
	for i, platform := range platforms {
		fmt.Fprintln(os.Stderr, "building for", platform)
		if programs[i], err = release.Build(platform); err != nil {
			return err
		}
	}
	fmt.Fprintln(os.Stderr, "packing into", output)
	return release.Write(output, cmp.Or(repository, charted), programs)
}
