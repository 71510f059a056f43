package reach

import (
	"slices"
	"strings"

	"nodemoat/internal/confine/probe"
	"nodemoat/internal/rbac"
	"nodemoat/internal/scan/finding"
	"nodemoat/internal/snapshot"
)

// grant is one verb of the catalog that a rule gives.
type grant struct {
	power  *power
	action *action
	verb   string
	scope  probe.Scope
	right  *rbac.Right
}

func (g grant) path() string { return g.action.resource.Path }

func (g grant) isUpdate() bool { return g.verb == "patch" || g.verb == "update" }

// isSeen reports whether admission has a say in it.
func (g grant) isSeen() bool { return probe.Operation(g.verb, g.action.resource) != "" }

func (g grant) attempt() probe.Attempt {
	return probe.Attempt{Verb: g.verb, Resource: g.action.resource, Scope: g.scope, Aim: g.action.aim, Changes: g.action.changes}
}

func (g grant) severity() finding.Severity {
	switch {
	case g.path() == "signers" && slices.ContainsFunc(g.scope.Names, func(signer string) bool { return strings.HasPrefix(signer, "kubernetes.io/") }):
		return g.power.grades.cluster
	case len(g.scope.Names) > 0 || g.action.mild:
		return g.power.grades.named
	case g.scope.Namespace == "":
		return g.power.grades.cluster
	case g.scope.Namespace == "kube-system" || g.scope.Namespace == "kube-node-lease" && g.path() == "leases":
		return g.power.grades.system
	}
	return g.power.grades.namespace
}

func (g grant) report(holder string) finding.Grant {
	return finding.Grant{
		ServiceAccount: holder, Verb: g.verb, Group: g.action.resource.Group, Resource: g.path(),
		Namespace: g.scope.Namespace, Names: append([]string{}, g.scope.Names...),
		Binding: g.right.Binding.String(), Role: g.right.Role.String(),
		Location: finding.At(g.right.Rule.Origin), BindingLocation: finding.At(g.right.Binding.Origin),
	}
}

// grantsOf resolves the rules of one binding against the catalog.
func (hs *holdings) grantsOf(rights []rbac.Right) []grant {
	var grants []grant
	for i := range rights {
		right := &rights[i]
		for _, p := range hs.powers {
			for _, a := range p.actions {
				if right.Binding.Namespace != "" && !a.resource.Namespaced || hs.isMoot(p, right) {
					continue
				}
				for _, verb := range a.verbs {
					if !right.Covers(verb, a.resource.Group, a.resource.Path) {
						continue
					}
					if names, usable := namesFor(verb, a.resource.Path, right.Rule.ResourceNames); usable {
						grants = append(grants, grant{p, a, verb, probe.Scope{Namespace: right.Binding.Namespace, Names: names}, right})
					}
				}
			}
		}
	}
	return grants
}

// namesFor applies resourceNames as the server does. The empty name matches
// the requests that have none, and so lifts the limit from them.
func namesFor(verb, path string, names []string) (limit []string, usable bool) {
	nameless := slices.Contains([]string{"list", "watch", "deletecollection"}, verb) || verb == "create" && !strings.Contains(path, "/")
	if len(names) == 0 || nameless && slices.Contains(names, "") {
		return nil, true
	}
	names = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(names))), func(name string) bool { return name == "" })
	return names, len(names) > 0 && verb != "deletecollection"
}

// holding is what RBAC gives one identity.
type holding struct {
	rights rbac.Rights
	grants []grant
	// admin are the rules that allow everything everywhere.
	admin []*rbac.Right
}

// holdings evaluates each identity once, and each binding once.
type holdings struct {
	index     *rbac.Index
	powers    []*power
	byBinding map[*snapshot.Binding][]grant
	ownKinds  bool
}

func (hs *holdings) of(user rbac.User) *holding {
	h := &holding{rights: hs.index.Rights(user)}
	for rest := h.rights.List; len(rest) > 0; {
		binding := rest[0].Binding
		end := slices.IndexFunc(rest, func(r rbac.Right) bool { return r.Binding != binding })
		if end < 0 {
			end = len(rest)
		}
		grants, known := hs.byBinding[binding]
		if !known {
			grants = hs.grantsOf(rest[:end])
			hs.byBinding[binding] = grants
		}
		for _, g := range grants {
			if h.canUse(g) {
				h.grants = append(h.grants, g)
			}
			if binding.Namespace == "" && allowsEverything(g.right.Rule) && !slices.Contains(h.admin, g.right) {
				h.admin = append(h.admin, g.right)
			}
		}
		rest = rest[end:]
	}
	return h
}

// canUse is false for create limited to names, unless the holder may also patch
// them: only a server-side apply has a name to match.
func (h *holding) canUse(g grant) bool {
	if g.verb != "create" || len(g.scope.Names) == 0 || strings.Contains(g.path(), "/") {
		return true
	}
	return slices.ContainsFunc(g.scope.Names, func(name string) bool {
		_, allowed := h.rights.Allows(rbac.Request{Verb: "patch", Group: g.action.resource.Group, Resource: g.path(), Namespace: g.scope.Namespace, Name: name})
		return allowed
	})
}

func allowsEverything(rule snapshot.Rule) bool {
	return slices.Contains(rule.Verbs, "*") && slices.Contains(rule.APIGroups, "*") && slices.Contains(rule.Resources, "*") && len(rule.ResourceNames) == 0
}

// nodeRestricted reports whether the NodeRestriction admission plugin holds a
// kubelet to its own node in this, whatever RBAC says.
func nodeRestricted(g grant) bool {
	switch resource, _, _ := strings.Cut(g.path(), "/"); resource {
	case "nodes", "pods":
		return g.power.id != ruleNodeProxy && g.power.id != rulePodExec
	case "leases", "resourceslices":
		return true
	}
	// Every kubelet may request certificates, but only in its own name from the kubelet signers.
	return g.power.id == ruleTokenMint || g.power.id == ruleCSRCreate || strings.HasSuffix(g.path(), "/nodeclient")
}
