package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"nodemoat/internal/confine/heartbeat"
	"nodemoat/internal/confine/shadow"
	"nodemoat/internal/controller"
	"nodemoat/internal/enroll/approver"
	"nodemoat/internal/enroll/inventory"
	"nodemoat/internal/prose"
	"nodemoat/internal/quarantine"
)

func controllerRoles(approving approver.Options) []controller.Role {
	return []controller.Role{
		inventory.Role(),
		shadow.Role(),
		heartbeat.Role(),
		approver.Role(approving),
		quarantine.Role(),
	}
}

func newController(env Env) *cobra.Command {
	var (
		process   daemon
		approving approverFlags
		all       []string
		summaries strings.Builder
	)
	for _, role := range controllerRoles(approver.Options{}) {
		all = append(all, role.Name)
		fmt.Fprintf(&summaries, "  %-12s%s\n", role.Name, role.Summary)
	}
	chosen := slices.Clone(all)
	cmd := &cobra.Command{
		Use:   "controller",
		Short: "Keep trusted facts on Nodes, approve certificates and carry out quarantines",
		Long: "Controller runs these roles until it is stopped:\n\n" + summaries.String() + `
Each role acts only in the process that holds its Lease, nodemoat-ROLE, so any
number of processes may run with any mix of roles. The Helm chart runs each role
under an account of its own. Outside a pod, the kubeconfig says where and as whom.`,
		Example: `  nodemoat controller
  nodemoat controller --roles inventory --log-format text --metrics-address 127.0.0.1:8080`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := checkRoles(chosen, all); err != nil {
				return err
			}
			if process.options.LeaseDuration < controller.MinLeaseDuration {
				return fmt.Errorf("--lease-duration must be at least %s", controller.MinLeaseDuration)
			}
			forApprover, err := approving.options()
			if err != nil {
				return err
			}
			roles := slices.DeleteFunc(controllerRoles(forApprover), func(role controller.Role) bool { return !slices.Contains(chosen, role.Name) })
			return process.run(cmd.Context(), env, func(ctx context.Context, options controller.Options) error {
				return controller.Run(ctx, options, roles...)
			})
		},
	}
	cmd.Flags().StringSliceVar(&chosen, "roles", chosen, "Roles to run")
	cmd.Flags().DurationVar(&process.options.LeaseDuration, "lease-duration", controller.DefaultLeaseDuration, "How long a role stands still after its leader dies")
	approving.addFlags(cmd)
	process.addFlags(cmd)
	return cmd
}

// checkRoles also mends the names' case and spacing.
func checkRoles(chosen, all []string) error {
	if len(chosen) == 0 {
		return errors.New("--roles names no role: the roles are " + prose.List(all))
	}
	for i, name := range chosen {
		if chosen[i] = strings.ToLower(strings.TrimSpace(name)); !slices.Contains(all, chosen[i]) {
			return fmt.Errorf("--roles: there is no role %q: the roles are %s", name, prose.List(all))
		}
	}
	return nil
}
