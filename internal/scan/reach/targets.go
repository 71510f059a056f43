package reach

import (
	"cmp"
	"maps"
	"slices"
	"sort"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/types"

	"nodemoat/internal/confine"
	"nodemoat/internal/confine/probe"
	"nodemoat/internal/snapshot"
)

// leadsOn reports whether a principal could be a step on a path. Rights in a
// namespace lead only to its accounts, so a tenant that keeps to itself never does.
func (m *Model) leadsOn(p principal) bool {
	return p.isWebhook() || slices.ContainsFunc(m.holding(p).grants, func(g grant) bool {
		return !g.power.endsHere && (g.scope.Namespace == "" || m.worthwhile[g.scope.Namespace])
	})
}

// findTargets lists the identities that are worth an intruder's while: those that
// lead on, and agents, whose tokens from other nodes get round their policy.
func (m *Model) findTargets() {
	wanted := map[types.NamespacedName]bool{}
	for account := range m.snapshot.ServiceAccounts {
		wanted[account] = false
	}
	if !m.snapshot.Live() {
		for _, account := range m.index.BuiltInAccounts() {
			wanted[account] = false
		}
	}
	for _, w := range m.snapshot.Workloads {
		wanted[w.Account()] = wanted[w.Account()] || w.IsDaemonSet()
	}
	for _, installed := range confine.FindInstalled(m.snapshot) {
		for _, agent := range installed.Agents {
			wanted[confine.AccountOf(agent)] = true
		}
	}
	m.worthwhile = map[string]bool{}
	for before := -1; before < len(m.worthwhile); {
		before = len(m.worthwhile)
		for account, known := range wanted {
			if p := accountAs(account, probe.OwnNode); m.leadsOn(p) || known && len(m.holding(p).grants) > 0 {
				wanted[account], m.worthwhile[account.Namespace] = true, true
			} else {
				wanted[account] = false
			}
		}
	}
	maps.DeleteFunc(wanted, func(_ types.NamespacedName, isWanted bool) bool { return !isWanted })
	m.accounts = slices.SortedFunc(maps.Keys(wanted), func(a, b types.NamespacedName) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	m.tokenSecrets = slices.DeleteFunc(slices.Clone(m.snapshot.TokenSecrets), func(s *snapshot.TokenSecret) bool { return !wanted[accountOfSecret(s)] })
	m.findIdentities()
}

func (m *Model) findIdentities() {
	seen := map[principal]bool{}
	for _, binding := range m.index.Bindings() {
		for _, subject := range binding.Subjects {
			p := principal{kind: userKind, name: subject.Name}
			if subject.Kind == rbacv1.GroupKind {
				p.kind = groupKind
			}
			if subject.Kind != rbacv1.ServiceAccountKind && !strings.HasPrefix(p.name, "system:serviceaccount:") && !seen[p] && m.leadsOn(p) {
				seen[p] = true
				m.identities = append(m.identities, p)
			}
		}
	}
}

func accountOfSecret(s *snapshot.TokenSecret) types.NamespacedName {
	return types.NamespacedName{Namespace: s.Namespace, Name: s.Account}
}

// within cuts a list that is sorted by namespace down to one namespace, or with none leaves it whole.
func within[T any](all []T, namespace string, namespaceOf func(T) string) []T {
	if namespace == "" {
		return all
	}
	from := sort.Search(len(all), func(i int) bool { return namespaceOf(all[i]) >= namespace })
	return all[from:sort.Search(len(all), func(i int) bool { return namespaceOf(all[i]) > namespace })]
}

func (m *Model) accountsIn(namespace string) []types.NamespacedName {
	return within(m.accounts, namespace, func(a types.NamespacedName) string { return a.Namespace })
}

func (m *Model) workloadsIn(namespace string) []*snapshot.Workload {
	return within(m.snapshot.Workloads, namespace, func(w *snapshot.Workload) string { return w.Namespace })
}

func (m *Model) runningIn(namespace string) []foothold {
	return within(m.running, namespace, func(f foothold) string { return f.workload.Namespace })
}

func (s *shape) luresIn(namespace string) []lure {
	return within(s.lures, namespace, func(l lure) string { return l.workload.Namespace })
}
