package cli

import "github.com/spf13/cobra"

func newPointer(Env) *cobra.Command { return &cobra.Command{Use: "pointer", Hidden: true} }
