package cli

import "github.com/spf13/cobra"

func newJoin(Env) *cobra.Command { return &cobra.Command{Use: "join", Hidden: true} }
