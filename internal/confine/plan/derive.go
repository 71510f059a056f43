package plan

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/admit"
	"nodemoat/internal/confine"
	"nodemoat/internal/rbac"
	"nodemoat/internal/snapshot"
)

func updateVerbs() []string { return []string{"patch", "update"} }
func deleteVerbs() []string { return []string{"delete", "deletecollection"} }
func writeVerbs() []string  { return slices.Concat([]string{"create"}, updateVerbs(), deleteVerbs()) }

// connectVerbs include get: admission sees a proxy or exec request whatever its method.
func connectVerbs() []string { return append(writeVerbs(), "get") }

// holds reports whether any right gives one of the verbs on one of the core resources.
func holds(rights rbac.Rights, verbs []string, resources ...string) bool {
	return slices.ContainsFunc(rights.List, func(right rbac.Right) bool {
		return slices.ContainsFunc(resources, func(resource string) bool {
			inScope := right.Binding.Namespace == "" || !strings.HasPrefix(resource, "nodes")
			return inScope && covers(right, verbs, "", resource)
		})
	})
}

func covers(right rbac.Right, verbs []string, group, resource string) bool {
	return slices.ContainsFunc(verbs, func(verb string) bool { return right.Covers(verb, group, resource) })
}

// derive holds an agent to its own node and that node's pods, and leaves the
// rest of its rights as they are: RBAC does not say which keys it needs.
func derive(s *snapshot.Snapshot, account types.NamespacedName, rights rbac.Rights) v1alpha1.NodeAgentPolicySpec {
	var spec v1alpha1.NodeAgentPolicySpec
	all := []string{"*"}
	anyKeys := func(kubeletConditions []string) v1alpha1.Keys {
		return v1alpha1.Keys{Labels: all, Annotations: all, Finalizers: all, Conditions: slices.Concat(all, kubeletConditions), Fields: all}
	}
	if holds(rights, updateVerbs(), confine.NodeResources()...) {
		spec.Node = &v1alpha1.NodeRule{Keys: anyKeys(confine.KubeletNodeConditions()), Capacity: all}
		if holds(rights, updateVerbs(), "nodes") {
			spec.Node.Taints, spec.Node.Cordon = all, true
		}
	}
	pods := v1alpha1.PodRule{
		Delete: holds(rights, deleteVerbs(), "pods"),
		Evict:  holds(rights, []string{"create"}, confine.EvictResource),
		Exec:   holds(rights, []string{"create", "get"}, confine.ExecResources()...),
	}
	if holds(rights, updateVerbs(), confine.PodResources()...) {
		pods.Keys = anyKeys(confine.KubeletPodConditions())
	}
	if pods.Delete || pods.Evict || pods.Exec || confine.HasKeys(pods.Keys) {
		spec.Pods = &pods
	}
	spec.Tokens = namedTokens(s, account, rights)

	left := map[string][]string{}
	for _, resource := range otherWrites(rights) {
		left[resource.Group] = append(left[resource.Group], resource.Resource)
	}
	for _, group := range slices.Sorted(maps.Keys(left)) {
		if slices.Contains(left[group], "*") {
			// A wildcard passes over the proxies of Nodes and Pods.
			left[group] = slices.DeleteFunc(left[group], func(r string) bool { return r != "*" && !slices.Contains(confine.ProxyResources(), r) })
		}
		spec.Unconfined = append(spec.Unconfined, v1alpha1.UnconfinedRule{
			Resources: v1alpha1.Resources{Group: group, Resources: left[group]},
			Reason:    "granted by RBAC, with no known tie to a node",
		})
	}
	return spec
}

// otherWrites lists, sorted, what admission sees the rights write apart from
// Nodes, Pods and tokens.
func otherWrites(rights rbac.Rights) []schema.GroupResource {
	var found []schema.GroupResource
	for _, proxy := range confine.ProxyResources() {
		if holds(rights, connectVerbs(), proxy) {
			found = append(found, schema.GroupResource{Resource: proxy})
		}
	}
	for _, right := range rights.List {
		for _, group := range right.Rule.APIGroups {
			for _, resource := range right.Rule.Resources {
				if !covers(right, writeVerbs(), group, resource) {
					continue
				}
				// A policy has no form for "*/status"; RBAC still holds the agent to it.
				if strings.HasPrefix(resource, "*/") {
					resource = "*"
				}
				if admit.Sees(group, resource) && confine.CanLeave(group, resource) && !hasOwnRule(group, resource) {
					found = append(found, schema.GroupResource{Group: group, Resource: resource})
				}
			}
		}
	}
	slices.SortFunc(found, func(a, b schema.GroupResource) int {
		return strings.Compare(a.Group+" "+a.Resource, b.Group+" "+b.Resource)
	})
	return slices.Compact(found)
}

func hasOwnRule(group, resource string) bool {
	return (group == "" || group == "*") && (resource == confine.TokenResource || strings.HasPrefix(resource, "nodes/") || strings.HasPrefix(resource, "pods/"))
}

// namedTokens lists the accounts whose tokens RBAC grants by name. A grant for
// every account is not kept: it would undo the confinement of all agents.
func namedTokens(s *snapshot.Snapshot, agent types.NamespacedName, rights rbac.Rights) []v1alpha1.AccountReference {
	var accounts []v1alpha1.AccountReference
	for _, right := range rights.List {
		if !right.Covers("create", "", confine.TokenResource) {
			continue
		}
		for _, name := range right.Rule.ResourceNames {
			for account := range s.ServiceAccounts {
				inScope := right.Binding.Namespace == account.Namespace || right.Binding.Namespace == "" && account.Namespace == agent.Namespace
				if account.Name == name && inScope {
					accounts = append(accounts, v1alpha1.AccountReference(account))
				}
			}
		}
	}
	slices.SortFunc(accounts, func(a, b v1alpha1.AccountReference) int { return strings.Compare(a.String(), b.String()) })
	return slices.Compact(accounts)
}

// neverAllowed words the rights that a chosen policy refuses outright.
func neverAllowed(rights rbac.Rights) []string {
	var refused []string
	add := func(held bool, what string) {
		if held {
			refused = append(refused, what)
		}
	}
	add(holds(rights, append(deleteVerbs(), "create"), "nodes"), "creating or deleting Nodes")
	add(holds(rights, []string{"create"}, "pods", "pods/binding", "bindings"), "creating or binding pods")
	add(holds(rights, updateVerbs(), "pods/ephemeralcontainers"), "adding ephemeral containers")
	add(slices.ContainsFunc(rights.List, func(right rbac.Right) bool {
		return len(right.Rule.ResourceNames) == 0 && right.Covers("create", "", confine.TokenResource)
	}), "minting tokens for other pods or accounts")
	return refused
}

// writesBeyondNode reports whether admission has anything to hold but events.
func writesBeyondNode(derived v1alpha1.NodeAgentPolicySpec, rights rbac.Rights) bool {
	return derived.Node != nil || derived.Pods != nil || len(neverAllowed(rights)) > 0 ||
		holds(rights, []string{"create"}, confine.TokenResource) ||
		slices.ContainsFunc(otherWrites(rights), func(r schema.GroupResource) bool {
			return r.Resource != "events" && !slices.Contains(confine.ProxyResources(), r.Resource)
		})
}

// unlisted words the resources that RBAC grants and a policy does not mention.
func unlisted(spec, derived *v1alpha1.NodeAgentPolicySpec) []string {
	var listed []v1alpha1.Resources
	for _, rule := range spec.Objects {
		listed = append(listed, rule.Resources)
	}
	for _, rule := range spec.Shared {
		listed = append(listed, rule.Resources)
	}
	for _, rule := range spec.Unconfined {
		listed = append(listed, rule.Resources)
	}
	var missing []string
	if spec.Node == nil && derived.Node != nil {
		missing = append(missing, "nodes")
	}
	if spec.Pods == nil && derived.Pods != nil {
		missing = append(missing, "pods")
	}
	for _, granted := range derived.Unconfined {
		for _, resource := range granted.Resources.Resources {
			if !slices.ContainsFunc(listed, func(l v1alpha1.Resources) bool {
				return (l.Group == granted.Group || l.Group == "*") && (slices.Contains(l.Resources, resource) || slices.Contains(l.Resources, "*"))
			}) {
				missing = append(missing, confine.Qualified(granted.Group, resource))
			}
		}
	}
	return missing
}
