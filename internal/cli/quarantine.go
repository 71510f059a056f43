package cli

import "github.com/spf13/cobra"

func newQuarantine(Env) *cobra.Command { return &cobra.Command{Use: "quarantine", Hidden: true} }
