package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

func newCompletion(env Env) *cobra.Command {
	return &cobra.Command{
		Use:   "completion bash|zsh|fish|powershell",
		Short: "Print a script that completes commands in a shell",
		Long: `Print a script that completes nodemoat's commands, flags and values in a shell.
For bash it needs the package bash-completion.

The kubectl plugin needs no script: kubectl's own completion asks the program
kubectl_complete-nodemoat, which is this one under another name.`,
		Example: `  source <(nodemoat completion bash)
  nodemoat completion zsh > "${fpath[1]}/_nodemoat"
  nodemoat completion fish > ~/.config/fish/completions/nodemoat.fish
  nodemoat completion powershell | Out-String | Invoke-Expression`,
		ValidArgs: []cobra.Completion{"bash", "zsh", "fish", "powershell"},
		RunE: func(cmd *cobra.Command, args []string) error {
			switch strings.Join(args, " ") {
			case "bash":
				return cmd.Root().GenBashCompletionV2(env.Out, true)
			case "zsh":
				return cmd.Root().GenZshCompletion(env.Out)
			case "fish":
				return cmd.Root().GenFishCompletion(env.Out, true)
			case "powershell":
				return cmd.Root().GenPowerShellCompletionWithDesc(env.Out)
			}
			return fmt.Errorf("name one shell: %s", strings.Join(cmd.ValidArgs, ", "))
		},
	}
}
