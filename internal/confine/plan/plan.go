// Package plan chooses a NodeAgentPolicy for each agent in a snapshot.
package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/confine"
	"nodemoat/internal/confine/profile"
	"nodemoat/internal/prose"
	"nodemoat/internal/rbac"
	"nodemoat/internal/snapshot"
)

// Options are the user's choices.
type Options struct {
	Set string
	// Mode, if set, overrides every policy's.
	Mode v1alpha1.Mode
	// Drop names the agents to leave out, by policy name or as "namespace/account".
	Drop []string
	// Kubelet adds the default policy for kubelets if there is no other.
	Kubelet bool
	// Webhook is laid over the endpoint that the set is installed with.
	Webhook confine.Endpoint
}

// Plan is the content of one set. Both lists are sorted by account, after the
// kubelets, whose account is zero.
type Plan struct {
	Agents  []Choice
	Skipped []Skip
	// Webhook is nil unless the set has a ValidatingWebhookConfiguration.
	Webhook *confine.Endpoint
	// Reauthorize is set if the API server will need another AuthorizationConfiguration.
	Reauthorize bool
}

// Source is where a policy came from.
type Source string

// The sources, in order of precedence.
const (
	Given     Source = "given"
	Installed Source = "installed"
	Profile   Source = "profile"
	Derived   Source = "derived"
)

// Choice is the policy for one account.
type Choice struct {
	Policy *v1alpha1.NodeAgentPolicy
	Source Source
	// From words the source.
	From  string
	Notes []string
}

// Skip is an agent that gets no policy.
type Skip struct {
	Account types.NamespacedName
	Reason  string
}

// Subject words whom a skip is about.
func (s Skip) Subject() string {
	if s.Account == (types.NamespacedName{}) {
		return "kubelets"
	}
	return s.Account.String()
}

// Policies lists the chosen policies.
func (p *Plan) Policies() []*v1alpha1.NodeAgentPolicy {
	policies := make([]*v1alpha1.NodeAgentPolicy, len(p.Agents))
	for i, choice := range p.Agents {
		policies[i] = choice.Policy
	}
	return policies
}

// agent is all that the input says about one account.
type agent struct {
	account          types.NamespacedName
	given, installed *v1alpha1.NodeAgentPolicy
	// otherSet is set when another installed set confines the account.
	otherSet                      string
	daemonSets, controllers, pods []*snapshot.Workload
}

// Make takes for each account the given policy, else the one that a user had
// installed, else a profile, else one derived from its rights.
func Make(s *snapshot.Snapshot, index *rbac.Index, options Options) (*Plan, error) {
	agents, err := gather(s, options)
	if err != nil {
		return nil, err
	}
	plan := &Plan{}
	for _, a := range agents {
		choice, reason, err := a.choose(s, index.Rights(rbac.ServiceAccount(a.account)))
		switch {
		case err != nil:
			return nil, err
		case choice != nil:
			a.finish(choice, options.Mode)
			if choice.Policy.Spec.Kubelet != nil {
				addTopologyKeys(s, choice)
				warnOfOldKubelets(s, choice)
			}
			plan.Agents = append(plan.Agents, *choice)
		case reason != "":
			plan.Skipped = append(plan.Skipped, Skip{a.account, reason})
		}
	}
	plan.name()
	if err := plan.drop(options.Drop); err != nil {
		return nil, err
	}
	return plan, plan.addWebhook(s, options)
}

func gather(s *snapshot.Snapshot, options Options) ([]*agent, error) {
	set := options.Set
	byAccount := map[types.NamespacedName]*agent{}
	of := func(account types.NamespacedName) *agent {
		if byAccount[account] == nil {
			byAccount[account] = &agent{account: account}
		}
		return byAccount[account]
	}
	given, err := confine.Decode(s.AgentPolicies)
	if err != nil {
		return nil, err
	}
	for _, policy := range given {
		of(confine.AccountOf(policy)).given = policy
	}
	for _, installed := range confine.FindInstalled(s) {
		if installed.Unreadable != nil && installed.Set == set {
			return nil, fmt.Errorf("the installed policy %s would lose its agents, since %w; use a newer nodemoat, delete it, or choose another --name",
				installed.Object.Name, installed.Unreadable)
		}
		for _, policy := range installed.Policies() {
			if a := of(confine.AccountOf(policy)); installed.Set == set {
				a.installed = policy
			} else {
				a.otherSet = installed.Set
			}
		}
	}
	if kubelets := (types.NamespacedName{}); options.Kubelet && of(kubelets).given == nil && of(kubelets).installed == nil {
		of(kubelets).given = confine.NewPolicy("kubelet", v1alpha1.NodeAgentPolicySpec{Kubelet: &v1alpha1.KubeletRule{}})
	}
	for _, w := range s.Workloads {
		if w.IsDaemonSet() && s.MountsToken(w.Namespace, w.Credentials) {
			of(w.Account()).daemonSets = append(of(w.Account()).daemonSets, w)
		}
	}
	for _, w := range s.Workloads {
		switch a := byAccount[w.Account()]; {
		case a == nil || w.IsDaemonSet() || w.Static || !s.MountsToken(w.Namespace, w.Credentials):
		case w.Kind == "Pod":
			a.pods = append(a.pods, w)
		default:
			a.controllers = append(a.controllers, w)
		}
	}
	return slices.SortedFunc(maps.Values(byAccount), func(a, b *agent) int { return cmp.Compare(a.account.String(), b.account.String()) }), nil
}

// choose returns a choice, or the reason for none, or neither for an account
// that has nothing to confine.
func (a *agent) choose(s *snapshot.Snapshot, rights rbac.Rights) (*Choice, string, error) {
	if a.given != nil {
		choice := &Choice{Policy: a.given, Source: Given, From: "as given"}
		if len(a.daemonSets)+len(a.controllers)+len(a.pods) == 0 && len(s.Workloads) > 0 && a.given.Spec.Kubelet == nil {
			choice.Notes = append(choice.Notes, "no workload in the input uses this account")
		}
		if a.otherSet != "" {
			choice.Notes = append(choice.Notes, fmt.Sprintf("set %q confines it too, and a write must pass both", a.otherSet))
		}
		return choice, "", nil
	}
	if a.installed == nil {
		return a.propose(s, rights)
	}
	if a.installed.Annotations[confine.FromAnnotation] != "" {
		if choice, _, err := a.propose(s, rights); choice != nil || err != nil {
			return choice, "", err
		}
	}
	return &Choice{Policy: a.installed, Source: Installed, From: "kept as installed"}, "", nil
}

func (a *agent) propose(s *snapshot.Snapshot, rights rbac.Rights) (*Choice, string, error) {
	if len(a.daemonSets) == 0 {
		return nil, "", nil
	}
	derived := derive(s, a.account, rights)
	if len(rights.Missing) == 0 && !writesBeyondNode(derived, rights) {
		return nil, "", nil
	}
	match, err := profile.For(a.daemonSets, rights)
	switch {
	case err != nil:
		return nil, "", fmt.Errorf("finding a profile for %s: %w", a.daemonSets[0], err)
	case a.otherSet != "":
		return nil, fmt.Sprintf("set %q confines it already", a.otherSet), nil
	case match != nil && match.NotConfinable != "":
		return nil, "it cannot be confined: " + match.NotConfinable, nil
	case len(a.controllers) > 0:
		return nil, fmt.Sprintf("%s runs under the same account and may need to write beyond its node; give it an account of its own, or write a NodeAgentPolicy that suits both",
			names(a.controllers)), nil
	case len(rights.Missing) > 0:
		return nil, fmt.Sprintf("%s gives it %s %s, which is not in the input, so its writes are not known; add that role or pass --cluster",
			rights.Missing[0], rights.Missing[0].RoleRef.Kind, rights.Missing[0].RoleRef.Name), nil
	}

	choice := &Choice{Policy: confine.NewPolicy("", derived), Source: Derived, From: "derived from its RBAC"}
	if match != nil {
		choice = &Choice{
			Policy: confine.NewPolicy("", match.Spec), Source: Profile, Notes: match.Notes,
			From: fmt.Sprintf("profile %s, checked against %s", match.Name, match.Checked),
		}
	}
	if refused := slices.Concat(neverAllowed(rights), unlisted(&choice.Policy.Spec, &derived)); len(refused) > 0 {
		choice.Notes = append(choice.Notes, "refuses what RBAC still grants: "+prose.Some(refused, 4))
	}
	choice.Policy.Spec.ServiceAccount = new(v1alpha1.AccountReference(a.account))
	choice.Policy.Annotations = map[string]string{confine.FromAnnotation: string(choice.Source)}
	if a.installed != nil {
		choice.Policy.Name = a.installed.Name
	}
	return choice, "", nil
}

func (a *agent) finish(choice *Choice, override v1alpha1.Mode) {
	spec := &choice.Policy.Spec
	var installedMode v1alpha1.Mode
	if a.installed != nil {
		installedMode = a.installed.Spec.Mode
	}
	spec.Mode = cmp.Or(override, spec.Mode, installedMode, v1alpha1.ModeWarn)
	if installedMode == v1alpha1.ModeDeny && spec.Mode != installedMode {
		choice.Notes = append(choice.Notes, "it is in Deny mode now, and will no longer be enforced")
	}
	if others := slices.Concat(a.controllers, a.pods); len(others) > 0 {
		choice.Notes = append(choice.Notes, "also holds "+names(others)+" to its own node, since the account is the same")
	}
	if spec.Heartbeat != nil {
		choice.Notes = append(choice.Notes, "its heartbeat label needs nodemoat controller")
	}
}

func names(workloads []*snapshot.Workload) string {
	all := make([]string, len(workloads))
	for i, w := range workloads {
		all[i] = w.String()
	}
	return prose.Some(all, 2)
}

// name calls a proposed policy after its account, with the namespace where that
// alone would not do. Given policies keep their names.
func (p *Plan) name() {
	var taken []string
	for _, given := range []bool{true, false} {
		for _, choice := range p.Agents {
			if (choice.Source == Given) != given {
				continue
			}
			policy := choice.Policy
			account := confine.AccountOf(policy)
			policy.Name = cmp.Or(policy.Name, account.Name)
			for !given && (policy.Name == "default" || slices.ContainsFunc(taken, func(name string) bool { return name == policy.Name || confine.Nested(name, policy.Name) })) {
				policy.Name = cmp.Or(account.Namespace, "all") + "-" + policy.Name
			}
			taken = append(taken, policy.Name)
		}
	}
}

func (p *Plan) drop(agents []string) error {
	for _, name := range agents {
		i := slices.IndexFunc(p.Agents, func(c Choice) bool { return c.Policy.Name == name || confine.SubjectOf(c.Policy) == name })
		if i < 0 {
			var known []string
			for _, choice := range p.Agents {
				known = append(known, choice.Policy.Name)
			}
			return fmt.Errorf("--drop %s: no such agent; the set holds %s", name, cmp.Or(strings.Join(known, ", "), "none"))
		}
		p.Skipped = append(p.Skipped, Skip{confine.AccountOf(p.Agents[i].Policy), "--drop leaves it out"})
		p.Agents = slices.Delete(p.Agents, i, i+1)
	}
	slices.SortFunc(p.Skipped, func(a, b Skip) int { return cmp.Compare(a.Account.String(), b.Account.String()) })
	return nil
}
