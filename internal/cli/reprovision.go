package cli

import "github.com/spf13/cobra"

func newReprovision(Env) *cobra.Command { return &cobra.Command{Use: "reprovision", Hidden: true} }
