package cli

import "github.com/spf13/cobra"

func newStatus(Env) *cobra.Command { return &cobra.Command{Use: "status", Hidden: true} }
