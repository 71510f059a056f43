package cli

import "github.com/spf13/cobra"

func newCheckConfig(Env) *cobra.Command { return &cobra.Command{Use: "checkconfig", Hidden: true} }
