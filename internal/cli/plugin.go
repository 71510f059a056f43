package cli

import (
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
)

// actAs fits the commands and their arguments to the name that the program was
// started under. kubectl looks on the PATH for these two.
func actAs(program string, root *cobra.Command, args []string) []string {
	switch strings.TrimSuffix(strings.ToLower(filepath.Base(program)), ".exe") {
	case "kubectl-nodemoat":
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl nodemoat"}
		var names []string
		for _, cmd := range root.Commands() {
			// Its scripts are for the plain name.
			if cmd.Name() != "completion" {
				names = append(names, cmd.Name())
			}
		}
		prefixWithKubectl(root, regexp.MustCompile(`\bnodemoat (`+strings.Join(names, "|")+`)\b`))
	case "kubectl_complete-nodemoat":
		return append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	return args
}

func prefixWithKubectl(cmd *cobra.Command, commandLine *regexp.Regexp) {
	cmd.Long = commandLine.ReplaceAllString(cmd.Long, "kubectl $0")
	cmd.Example = commandLine.ReplaceAllString(cmd.Example, "kubectl $0")
	for _, child := range cmd.Commands() {
		prefixWithKubectl(child, commandLine)
	}
}
