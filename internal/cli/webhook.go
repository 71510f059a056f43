package cli

import "github.com/spf13/cobra"

func newWebhook(Env) *cobra.Command { return &cobra.Command{Use: "webhook", Hidden: true} }
