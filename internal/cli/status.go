package cli

import (
	"github.com/spf13/cobra"

	"nodemoat/internal/controller"
	"nodemoat/internal/enroll/status"
)

func newStatus(env Env) *cobra.Command {
	var conn connection
	var namespace string
	output := "text"
	cmd := &cobra.Command{
		Use:   "status NODE",
		Short: "Say how far a machine has come in joining, and what holds it up",
		Long: `Say how far a machine has come in joining, and what holds it up.

The join server tells a machine nothing when it refuses. Status reads the reason
from the API server, so the machine's console is not needed. It changes nothing.

It exits 0 once the machine has joined, and 1 before, or if it may not read all.`,
		Example: `  nodemoat status worker-7
  until nodemoat status worker-7 >/dev/null; do sleep 5; done`,
		Args: oneNode,
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := conn.client()
			if err != nil {
				return err
			}
			now := env.Now()
			facts, err := status.Gather(cmd.Context(), c, namespace, args[0], now)
			if err != nil {
				return controller.Explain(err)
			}
			report := facts.Diagnose(now)
			if output == "json" {
				err = env.printJSON(report)
			} else {
				err = report.WriteText(env.Out, now)
			}
			if err == nil && (!report.Joined || len(report.Unknowns) > 0) {
				return errFailed
			}
			return err
		},
	}
	addChoice(cmd, &output, "output", "o", "Format of the report", "text", "json")
	cmd.Flags().StringVarP(&namespace, "namespace", "n", controller.DefaultNamespace, "Namespace that nodemoat is installed in")
	cmd.Flags().SortFlags = false
	conn.addFlags(cmd)
	return cmd
}
