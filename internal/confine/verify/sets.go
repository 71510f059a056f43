package verify

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/confine"
	"nodemoat/internal/snapshot"
)

// agentJobs gives a job for each installed agent, and what is wrong with the sets themselves.
func (c *cluster) agentJobs(ctx context.Context, options Options) ([]job, []Problem, error) {
	var jobs []job
	all := confine.FindInstalled(c.snapshot)
	problems := slices.Concat(c.missingPolicies(all, options.Set), c.unguardedShadows(all, options.Set))
	for _, installed := range all {
		if options.Set != "" && installed.Set != options.Set {
			continue
		}
		own, err := c.jobsOf(ctx, installed)
		if err != nil {
			return nil, nil, err
		}
		jobs = append(jobs, own...)
		asked := slices.ContainsFunc(own, func(j job) bool {
			return len(options.Names) == 0 || slices.ContainsFunc(options.Names, j.subject.isCalled)
		})
		// Either fault may hide agents, so it counts whoever was asked for.
		hidesAgents := installed.Unreadable != nil || installed.Edited && len(own) == 0
		if installed.Shortfall() != "" && (asked || hidesAgents) {
			problems = append(problems, shortfall(installed))
		}
		if asked {
			problems = append(problems, c.staleWebhook(installed)...)
		}
	}
	slices.SortStableFunc(jobs, func(a, b job) int { return cmp.Compare(a.subject.Name, b.subject.Name) })
	return jobs, problems, nil
}

func (c *cluster) jobsOf(ctx context.Context, installed *confine.Installed) ([]job, error) {
	if len(installed.Policies()) == 0 {
		return nil, nil
	}
	// What is forbidden comes from the source, not from CEL that may have been edited.
	engine, err := confine.Engine(confine.DefaultSet, v1alpha1.ModeDeny, installed.Policies()...)
	if err != nil {
		return nil, fmt.Errorf("compiling the source of %s: %w", installed.Object.Name, err)
	}
	var jobs []job
	guarded := confine.GuardsShadows(c.snapshot, installed.Set)
	for _, policy := range installed.Policies() {
		account := confine.AccountOf(policy)
		subject := &Subject{Name: policy.Name, Set: installed.Set, Mode: installed.Mode(), Account: confine.SubjectOf(policy), Policy: installed.Object.Name, Probes: []Probe{}}
		if shortfall := installed.Shortfall(); shortfall != "" {
			subject.Note = "its policy " + shortfall
		}
		a := &agent{prober: c.prober(subject, account), spec: &policy.Spec, engine: engine, webhook: c.webhookOf(installed.Set)}
		a.want = settledOutcome(installed)
		j, derive := job{subject: subject, account: account}, a.probeAccount
		if policy.Spec.Kubelet == nil {
			a.guard, a.guarded = confine.ShadowPolicyName(installed.Set), guarded
		} else {
			sites, err := c.findKubeletSites(ctx, a.spec)
			if err != nil {
				return nil, err
			}
			j.kubelets, derive = sites.kubelets(), func(ctx context.Context) { a.probeKubelet(ctx, sites) }
			a.self = asKubelet(j.kubelets[0])
		}
		j.run = func(ctx context.Context) error {
			a.probe(ctx, derive)
			subject.Status = a.status(installed)
			return a.err
		}
		jobs = append(jobs, j)
	}
	return jobs, nil
}

// settledOutcome is what a forbidden write gets once the policy is in force. It
// is empty when waiting would be of no use.
func settledOutcome(installed *confine.Installed) Outcome {
	switch {
	case installed.Edited:
		return ""
	case installed.Denies():
		return Refused
	case slices.ContainsFunc(installed.Bindings, func(b *admissionv1.ValidatingAdmissionPolicyBinding) bool {
		return slices.Contains(b.Spec.ValidationActions, admissionv1.Warn)
	}):
		return Warned
	}
	return ""
}

func nameFlag(set string) string {
	if set == "" || set == confine.DefaultSet {
		return ""
	}
	return " --name " + set
}

func restore(set string) string { return "nodemoat confine" + nameFlag(set) + " | kubectl apply -f -" }

// overwrite undoes an edit. Apply would keep fields that it does not own.
func overwrite(set string) string {
	return "nodemoat confine" + nameFlag(set) + " | kubectl replace --save-config -f -"
}

func shortfall(installed *confine.Installed) Problem {
	name := installed.Object.Name
	problem := Problem{Message: "policy " + name + " " + installed.Shortfall()}
	switch {
	case installed.Unreadable != nil:
		problem.Fix = "use the nodemoat that wrote it, or delete it and apply the set again from your files"
	case installed.Edited:
		problem.Fix = overwrite(installed.Set)
	case len(installed.Bindings) == 0:
		problem.Fix = restore(installed.Set)
	case installed.Mode() != v1alpha1.ModeDeny:
		problem.Message += ", which refuses nothing"
		problem.Fix = "to enforce it: nodemoat confine" + nameFlag(installed.Set) + " --mode deny | kubectl apply -f -"
	default:
		problem.Fix = "kubectl delete validatingadmissionpolicybinding " + name + " --ignore-not-found; " + restore(installed.Set)
	}
	return problem
}

// missingPolicies finds sets that lost a policy, and with it the record of its agents.
func (c *cluster) missingPolicies(all []*confine.Installed, only string) []Problem {
	var problems []Problem
	expect := func(set, policy string) {
		problem := Problem{
			Message: fmt.Sprintf("policy %s of set %q is missing or has lost its source, so its agents are unknown", policy, set),
			Fix:     "apply the set again from your files",
		}
		if set != "" && (only == "" || only == set) && !slices.Contains(problems, problem) &&
			!slices.ContainsFunc(all, func(i *confine.Installed) bool { return i.Object.Name == policy }) {
			problems = append(problems, problem)
		}
	}
	for _, installed := range all {
		expect(installed.Set, confine.PolicyName(installed.Set, v1alpha1.ModeDeny))
		expect(installed.Set, confine.KubeletPolicyName(installed.Set))
	}
	for _, binding := range c.snapshot.AdmissionBindings {
		// The guard for ShadowNodes has no source.
		if set, policy := binding.Object.Labels[confine.SetLabel], binding.Object.Spec.PolicyName; policy != confine.ShadowPolicyName(set) {
			expect(set, policy)
		}
	}
	return problems
}

// unguardedShadows finds sets with agents whose guard for ShadowNodes is not as compiled.
func (c *cluster) unguardedShadows(all []*confine.Installed, only string) []Problem {
	var problems []Problem
	for _, installed := range all {
		set, name := installed.Set, confine.ShadowPolicyName(installed.Set)
		if len(installed.Agents) == 0 || only != "" && only != set || confine.GuardsShadows(c.snapshot, set) {
			continue
		}
		fault, fix := "was edited, or its binding does not deny everywhere", "kubectl delete validatingadmissionpolicy,validatingadmissionpolicybinding "+name+"; "+restore(set)
		switch {
		case !slices.ContainsFunc(c.snapshot.AdmissionPolicies, func(p snapshot.Located[admissionv1.ValidatingAdmissionPolicy]) bool { return p.Object.Name == name }):
			fault, fix = "is missing", restore(set)
		case len(confine.BindingsOf(c.snapshot, name)) == 0:
			fault, fix = "has no binding", restore(set)
		}
		problem := Problem{Message: "policy " + name + " " + fault, Detail: "it holds ShadowNodes and heartbeat Leases to their owners", Fix: fix}
		if !slices.Contains(problems, problem) {
			problems = append(problems, problem)
		}
	}
	return problems
}
