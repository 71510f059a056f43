package cli

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"nodemoat/deploy"
)

func newVersion(env Env) *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Long: `Print the version, which is also the chart's and the image's, then the platform,
the Go release and, for a build from a clone, the commit. It needs no cluster.`,
		Example: `  nodemoat version
  nodemoat version | cut -d' ' -f2   # the number alone`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(*cobra.Command, []string) error {
			_, err := fmt.Fprintln(env.Out, "nodemoat", buildVersion())
			return err
		},
	}
}

func buildVersion() string {
	text := fmt.Sprintf("%s %s/%s %s", deploy.Version(), runtime.GOOS, runtime.GOARCH, runtime.Version())
	if build, found := debug.ReadBuildInfo(); found {
		text += commit(build.Settings)
	}
	return text
}

func commit(settings []debug.BuildSetting) string {
	var revision, modified string
	for _, setting := range settings {
		switch {
		case setting.Key == "vcs.revision":
			revision = fmt.Sprintf(" %.12s", setting.Value)
		case setting.Key == "vcs.modified" && setting.Value == "true":
			modified = "+modified"
		}
	}
	return revision + modified
}
