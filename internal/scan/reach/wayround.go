package reach

import (
	"fmt"
	"slices"
	"strings"

	"nodemoat/internal/confine/probe"
)

// wayRound words how an intruder gets past the policy on a foothold with what is
// always on its node: its own token, the kubelet's and those of DaemonSets. A
// pod that merely happens to run there is reported on its own. It is empty if
// there is no way.
func (a *Analysis) wayRound(f foothold, by barrier) string {
	return memo(a.ways, wayKey{f, by}, func() string { return a.findWayRound(f, by) })
}

// barrier is what refuses a grant.
type barrier struct {
	policy string
	helper probe.Helper
	// dials is set if the refusal holds only while the node's addresses are pinned.
	dials bool
}

// refuser is the subject of "refuses it".
func (b barrier) refuser() string {
	if b.helper != "" {
		return string(b.helper) + ", under admission policy " + b.policy + ","
	}
	return "admission policy " + b.policy
}

type wayKey struct {
	foothold
	barrier
}

func (a *Analysis) findWayRound(f foothold, by barrier) string {
	tried := map[*outcome]bool{}
	sites := slices.DeleteFunc(slices.Clone(a.sites), func(s *site) bool { return !slices.Contains(s.footholds, f) })
	if len(sites) == 0 {
		sites = a.sites
	}
	for _, s := range sites {
		start := []principal{f.principal}
		for _, other := range s.footholds {
			if (other.isEverywhere() || other.workload == f.workload) && !slices.Contains(start, other.principal) {
				start = append(start, other.principal)
			}
		}
		if o := a.searchFrom(s.shape, start...); !tried[o] {
			tried[o] = true
			way := a.wayIn(o, f.principal, by.policy)
			if way == "" && by.helper != "" {
				way = a.wayPastHelper(o, by)
			}
			if way != "" {
				return way
			}
		}
	}
	return ""
}

func (a *Analysis) wayIn(o *outcome, confined principal, policy string) string {
	if o.path != nil {
		return fmt.Sprintf("%s has a path to cluster-admin", o.path[0].actors[0])
	}
	for _, f := range o.held {
		if _, found := a.policyEditor(f.principal, policy); found {
			return fmt.Sprintf("%s can switch the policy off", f.principal)
		}
		// A mutation can put the intruder's container into the account's pod on any node.
		if len(a.can(f.principal, ruleAdmissionWrite, func(g grant) bool {
			return strings.HasPrefix(g.path(), "mutating") && !strings.HasPrefix(g.verb, "delete")
		})) > 0 {
			return fmt.Sprintf("%s can rewrite others' requests", f.principal)
		}
		if _, found := a.impersonatesFreely(f.principal, confined.Account); found {
			return fmt.Sprintf("%s can impersonate", f.principal)
		}
		if f.kind == accountKind && f.Account == confined.Account && f.Claim == probe.AnyNode {
			return fmt.Sprintf("%s can get its token from another node (%s)", f.moves[0].actors[0], strings.ReplaceAll(f.moves[len(f.moves)-1].kind, "-", " "))
		}
	}
	// RBAC lets a holder pass on what it holds, and the policy does not follow.
	if len(a.can(confined, ruleRBACWrite, nil)) > 0 {
		return fmt.Sprintf("%s can give its rights to another identity", confined)
	}
	if len(a.admitted(a.grants(confined, ruleTokenMint, func(g grant) bool { return g.scope.Has(confined.Account.Namespace, confined.Account.Name) }),
		func(attempt *probe.Attempt) { attempt.Bound = true })) > 0 {
		return fmt.Sprintf("%s can mint its token for another node", confined)
	}
	return ""
}
