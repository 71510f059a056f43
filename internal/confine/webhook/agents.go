package webhook

import (
	"cmp"
	"slices"
	"sync"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/admit"
	"nodemoat/internal/confine"
	"nodemoat/internal/snapshot"
)

// agents are the installed NodeAgentPolicies, by user name. They are read-only,
// and nil until the policies have been read.
type agents struct {
	// guards has several for an account that is in several sets, or is changing mode.
	guards map[string][]*guard
	// edited names the admission policy that holds an account's source and does not match it.
	edited map[string]string
	// unreadable words an admission policy that may hold any account's source.
	unreadable string
}

type guard struct {
	policy *v1alpha1.NodeAgentPolicy
	held   []string
	engine func() (*admit.Engine, error)
}

func readAgents(policies []*admissionv1.ValidatingAdmissionPolicy) *agents {
	s := &snapshot.Snapshot{}
	for _, policy := range slices.SortedFunc(slices.Values(policies), func(a, b *admissionv1.ValidatingAdmissionPolicy) int { return cmp.Compare(a.Name, b.Name) }) {
		s.AdmissionPolicies = append(s.AdmissionPolicies, snapshot.Located[admissionv1.ValidatingAdmissionPolicy]{Object: policy})
	}
	a := &agents{guards: map[string][]*guard{}, edited: map[string]string{}}
	for _, installed := range confine.FindInstalled(s) {
		if installed.Unreadable != nil {
			a.unreadable = "admission policy " + installed.Object.Name + ", which may hold its NodeAgentPolicy, " + installed.Shortfall()
		}
		for _, policy := range installed.Agents {
			user := confine.UserOf(confine.AccountOf(policy))
			if installed.Edited {
				a.edited[user] = installed.Object.Name
				continue
			}
			a.guards[user] = append(a.guards[user], &guard{
				policy: policy, held: slices.Concat(confine.HeldWrites(policy), confine.HeldReads(policy)),
				engine: sync.OnceValues(func() (*admit.Engine, error) { return confine.HeldEngine(policy) }),
			})
		}
	}
	return a
}

// holding lists the caller's policies that hold a request to its node.
func (a *agents) holding(q question) []*guard {
	if a == nil || q.Resource.Group != "" {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(a.guards[q.User.Username]), func(g *guard) bool { return !slices.Contains(g.held, q.Path()) })
}

const notRead = "the webhook has not read the cluster yet; try again"

// problem says why a caller that should be confined cannot be judged.
func (a *agents) problem(user string) string {
	switch {
	case a == nil:
		return notRead
	case a.edited[user] != "":
		return "admission policy " + a.edited[user] + " was edited after it was compiled; apply the set again"
	case a.unreadable != "" && !slices.ContainsFunc(a.guards[user], func(g *guard) bool { return confine.ModeOf(g.policy) == v1alpha1.ModeDeny }):
		return a.unreadable
	case len(a.guards[user]) == 0:
		return "the API server is set up to ask about this account, but no installed NodeAgentPolicy names it; " +
			"apply nodemoat confine --cluster, and for reads renew the files of nodemoat webhook config"
	}
	return ""
}

// unrouted lists the accounts whose evictions or execs no configuration sends here as their policy needs.
func (a *agents) unrouted(configs []*confine.InstalledWebhook) []string {
	if a == nil {
		return nil
	}
	var accounts []string
	for _, guards := range a.guards {
		for _, g := range guards {
			served := slices.ContainsFunc(configs, func(c *confine.InstalledWebhook) bool { return c.Serves(g.policy) })
			if len(confine.HeldWrites(g.policy)) > 0 && !served {
				accounts = append(accounts, confine.SubjectOf(g.policy))
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(accounts)))
}
