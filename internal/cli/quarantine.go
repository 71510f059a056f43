package cli

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	runtimelog "sigs.k8s.io/controller-runtime/pkg/log"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/controller"
	"nodemoat/internal/quarantine/respond"
)

func newQuarantine(env Env) *cobra.Command {
	var (
		conn         connection
		options      = respond.Options{Now: env.Now, Say: env.say}
		reason       string
		dryRun, lift bool
		output       = "text"
	)
	cmd := &cobra.Command{
		Use:   "quarantine NODE",
		Short: "Cut off a node, and report what it could read",
		Long: fmt.Sprintf(`Quarantine cuts off a node, and prints an incident report.

It creates a Quarantine. From then on the chart's admission policy refuses every
write by the node's kubelet and by tokens bound to it, and every new pod. Dry runs
confirm that. The controller then records what the node could read, taints it,
takes its trusted labels, and treats its pods as --pods says:

  keep         nodemoat deletes nothing, but Kubernetes evicts them minutes later
  evict        respects disruption budgets; the pods stay Terminating, so the node
               can still read their Secrets
  forcedelete  ends that, but stops no container, so a volume may get two writers

Run it again to follow the same Quarantine, to print the report, or to change --pods.
Without --force it refuses the last control-plane node, and a second or later node
that makes more than %d%% of the cluster.

It exits 0 once the node is isolated and each step has ended, and 1 if it refuses
or the time runs out. Neither that nor an interrupt undoes anything.`, respond.MaxPercent),
		Example: `  nodemoat quarantine worker-7 --dry-run
  nodemoat quarantine worker-7 --reason "incident 4711" > report.txt
  nodemoat quarantine worker-7 --pods forcedelete -o json
  nodemoat quarantine worker-7 --lift`,
		Args: oneNode,
		RunE: func(cmd *cobra.Command, args []string) error {
			for _, name := range []string{"reason", "pods", "output"} {
				if lift && cmd.Flags().Changed(name) {
					return fmt.Errorf("--lift does not go with --%s", name)
				}
			}
			if options.Timeout <= 0 {
				return errors.New("--timeout must be above zero")
			}
			if options.Node = args[0]; cmd.Flags().Changed("reason") {
				options.Reason = &reason
			}
			config, err := conn.config()
			if err != nil {
				return err
			}
			runtimelog.SetLogger(logr.Discard())
			responder, err := respond.New(config, options)
			if err != nil {
				return err
			}
			var report *respond.Report
			switch {
			case lift:
				err = responder.Lift(cmd.Context(), dryRun)
			case dryRun:
				report, err = responder.Preview(cmd.Context())
			default:
				report, err = responder.Quarantine(cmd.Context())
			}
			if report != nil && output == "json" {
				err = cmp.Or(report.WriteJSON(env.Out), err)
			} else if report != nil {
				err = cmp.Or(report.WriteText(env.Out), err)
			}
			if failure, failed := errors.AsType[respond.Failure](err); failed {
				env.say("nodemoat: %s", failure)
				return errFailed
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&reason, "reason", "", "Why, for the Quarantine and the report")
	addChoice(cmd, &options.Pods, "pods", "", "What becomes of the node's pods (default evict, or as the Quarantine says)", v1alpha1.PodsKeep, v1alpha1.PodsEvict, v1alpha1.PodsForceDelete)
	flags.BoolVar(&dryRun, "dry-run", false, "Show the effect, and change nothing")
	flags.BoolVar(&lift, "lift", false, "End the quarantine, delete its record and restore the Node")
	flags.BoolVar(&options.Force, "force", false, "Skip the guards, and accept a name that no Node has")
	flags.DurationVar(&options.Timeout, "timeout", time.Minute, "How long to follow")
	addChoice(cmd, &output, "output", "o", "Format of the report", "text", "json")
	flags.StringVarP(&options.Namespace, "namespace", "n", controller.DefaultNamespace, "Namespace that nodemoat is installed in")
	conn.addFlags(cmd)
	return cmd
}
