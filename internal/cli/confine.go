package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/confine"
	"nodemoat/internal/confine/plan"
	"nodemoat/internal/prose"
	"nodemoat/internal/rbac"
	"nodemoat/internal/scan"
	"nodemoat/internal/scan/finding"
)

type confineOutput string

const (
	admissionOutput confineOutput = "admission"
	policyOutput    confineOutput = "policy"
)

func newConfine(env Env) *cobra.Command {
	var in input
	var options plan.Options
	var caFile string
	output := admissionOutput
	cmd := &cobra.Command{
		Use:   "confine [PATH|-]...",
		Short: "Write admission policies that hold each agent to its own node",
		Long: `Write admission policies that hold each agent to its own node.

For each DaemonSet that can write beyond its node, confine takes the
NodeAgentPolicy in the input, else a built-in profile, else a policy derived
from its RBAC. It changes nothing: apply its output. With no PATH it reads the
current cluster.`,
		Example: `  nodemoat confine | kubectl apply -f -               # warn and audit only
  nodemoat confine --mode deny | kubectl apply -f -   # enforce
  nodemoat confine -o policy > agents.yaml            # print the policies to edit
  nodemoat confine --cluster agents.yaml | kubectl apply -f -
  nodemoat confine --webhook-service nodemoat-system | kubectl apply -f -   # hold evictions and exec too`,
		RunE: func(cmd *cobra.Command, paths []string) error {
			if err := confine.ValidateSetName(options.Set); err != nil {
				return fmt.Errorf("--name %q: %w", options.Set, err)
			}
			if err := completeEndpoint(&options.Webhook, caFile, "--webhook-service", "--webhook-url", "--webhook-ca"); err != nil {
				return err
			}
			s, err := in.load(cmd.Context(), env, paths)
			if err != nil {
				return err
			}
			index := rbac.New(s)
			chosen, err := plan.Make(s, index, options)
			if err != nil {
				return err
			}
			text, err := render(chosen, options.Set, output)
			if err != nil {
				return err
			}
			open, unknowns, err := scan.LeftOpen(cmd.Context(), s, index, options.Set, chosen)
			if err != nil {
				return err
			}
			if _, err := env.Out.Write(text); err != nil {
				return fmt.Errorf("writing the policies: %w", err)
			}
			tellChoices(env, chosen)
			tellOpen(env, open, unknowns)
			if output == admissionOutput {
				tellNext(env, chosen, options.Set, s.Live())
			}
			return nil
		},
	}
	addChoice(cmd, &options.Mode, "mode", "", "Mode of every agent (default: its policy's, else its installed one, else warn)", confine.Modes()...)
	addChoice(cmd, &output, "output", "o", "Print admission policies, or the NodeAgentPolicies behind them", admissionOutput, policyOutput)
	cmd.Flags().StringVar(&options.Set, "name", confine.DefaultSet, "Name of the set; applying a set replaces its earlier version whole")
	cmd.Flags().BoolVar(&options.Kubelet, "kubelet", false, "Confine kubelets too, as a policy with \"kubelet: {}\" does")
	cmd.Flags().StringSliceVar(&options.Drop, "drop", nil, "Leave out an agent, by policy name or as NAMESPACE/ACCOUNT")
	cmd.Flags().StringVar(&options.Webhook.Namespace, "webhook-service", "", "Have nodemoat webhook, whose Service is in this namespace, hold evictions and exec; later runs keep it")
	cmd.Flags().StringVar(&options.Webhook.URL, "webhook-url", "", "The same for a webhook at https://HOST:PORT")
	cmd.Flags().StringVar(&caFile, "webhook-ca", "", "File with the CA of the webhook's certificate (default for a Service: cert-manager injects it)")
	cmd.MarkFlagsMutuallyExclusive("webhook-service", "webhook-url")
	in.addFlags(cmd)
	return cmd
}

func render(chosen *plan.Plan, set string, output confineOutput) ([]byte, error) {
	compiled, err := confine.Compile(set, chosen.Policies())
	if err != nil {
		return nil, err
	}
	if output == admissionOutput {
		text, err := confine.Marshal(compiled)
		if err != nil || chosen.Webhook == nil {
			return text, err
		}
		// It comes last, so that the webhook knows a new agent before it is asked.
		hooks, err := confine.MarshalWebhook(set, *chosen.Webhook, chosen.Policies())
		return append(text, hooks...), err
	}
	var text []byte
	for _, choice := range chosen.Agents {
		document, err := confine.MarshalPolicy(choice.Policy, append([]string{choice.From}, choice.Notes...)...)
		if err != nil {
			return nil, err
		}
		text = append(text, document...)
	}
	return text, nil
}

func tellChoices(env Env, chosen *plan.Plan) {
	if len(chosen.Agents) == 0 {
		env.say("No agent to confine.")
	}
	for _, choice := range chosen.Agents {
		spec := choice.Policy.Spec
		env.say("%-5s %s (%s)", spec.Mode, confine.SubjectOf(choice.Policy), choice.From)
		for _, note := range choice.Notes {
			env.say("      %s", note)
		}
		var left []string
		for _, rule := range spec.Unconfined {
			for _, resource := range rule.Resources.Resources {
				if resource != "events" {
					left = append(left, confine.Qualified(rule.Group, resource))
				}
			}
		}
		if len(left) > 0 {
			env.say("      leaves to RBAC: %s", prose.Some(left, 3))
		}
	}
	for _, skip := range chosen.Skipped {
		env.say("Skip  %s: %s", skip.Subject(), skip.Reason)
	}
}

func tellOpen(env Env, open []finding.Finding, unknowns []finding.Unknown) {
	if len(open) > 0 {
		env.say("")
		env.say("Still open once enforced (nodemoat scan --detail gives each fix):")
	}
	// One agent's way round keeps many others' findings open; it is told once.
	var ways []string
	heldBack := map[string]int{}
	open = slices.DeleteFunc(open, func(f finding.Finding) bool {
		if f.WayRound != "" {
			if heldBack[f.WayRound]++; heldBack[f.WayRound] == 1 {
				ways = append(ways, f.WayRound)
			}
		}
		return f.WayRound != ""
	})
	for _, way := range ways {
		env.say("  %s that the policy refuses, since on the same node %s", prose.Count(heldBack[way], "finding"), way)
	}
	for _, group := range finding.ByWorkload(open) {
		var reasons []string
		rules := map[string][]string{}
		for _, f := range group {
			if rules[f.Unheld] == nil {
				reasons = append(reasons, f.Unheld)
			}
			rules[f.Unheld] = slices.Compact(append(rules[f.Unheld], f.Rule))
		}
		for i, reason := range reasons {
			reasons[i] = fmt.Sprintf("%s (%s)", prose.Some(rules[reason], 4), reason)
		}
		env.say("  %s: %s", group[0].Workload, strings.Join(reasons, "; "))
	}
	for _, unknown := range unknowns {
		env.say("Not known: %s", unknown.Message)
	}
}

func tellNext(env Env, chosen *plan.Plan, set string, live bool) {
	env.say("")
	if !live {
		env.say("Applying this replaces the whole set %q; add --cluster to keep the agents installed in it.", set)
	}
	kinds := "validatingadmissionpolicybindings,validatingadmissionpolicies"
	if chosen.Webhook != nil {
		kinds = "validatingwebhookconfigurations," + kinds
	}
	tellWebhook(env, chosen, live)
	if slices.ContainsFunc(chosen.Agents, func(c plan.Choice) bool { return c.Policy.Spec.Mode != v1alpha1.ModeDeny }) {
		env.say("Warn and Audit refuse nothing. To enforce, run this again with --mode deny and apply it.")
	} else if len(chosen.Agents) > 0 {
		env.say("Once it is applied, prove it with: nodemoat verify")
	}
	env.say("To undo: kubectl delete %s -l %s=%s", kinds, confine.SetLabel, set)
}

func tellWebhook(env Env, chosen *plan.Plan, live bool) {
	var needy []string
	for _, policy := range chosen.Policies() {
		if len(confine.HeldWrites(policy)) > 0 {
			needy = append(needy, policy.Name)
		}
	}
	switch who := prose.Some(needy, 3); {
	case len(needy) == 0:
	case chosen.Webhook != nil:
		env.say("nodemoat webhook holds the evictions and exec of %s. In Deny mode they fail while it is away.", who)
	case live:
		env.say("Only nodemoat webhook can hold the evictions and exec of %s: see --webhook-service.", who)
	default:
		env.say("Only nodemoat webhook can hold the evictions and exec of %s: see --webhook-service. Without that flag or --cluster, an installed webhook keeps its old list of accounts.", who)
	}
	if chosen.Reauthorize {
		env.say("The reads held in Deny mode differ from those installed in the input. Once this is applied, renew the API server's files with: nodemoat webhook config")
	}
}
