package probe

import (
	"cmp"
	"slices"
	"strings"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/confine"
)

// Scope is the objects that a right is on. An empty Namespace or Names means all.
type Scope struct {
	Namespace string
	// Names are exact in RBAC. Those that a policy leaves may end in "*" or hold "{node}".
	Names []string
	// patterns is set when Names came from a policy.
	patterns bool
}

// InNamespace reports whether the scope reaches into a namespace.
func (s Scope) InNamespace(namespace string) bool {
	return s.Namespace == "" || s.Namespace == namespace
}

// Has reports whether an object is in the scope.
func (s Scope) Has(namespace, name string) bool {
	return s.InNamespace(namespace) && (len(s.Names) == 0 || slices.ContainsFunc(s.Names, func(listed string) bool {
		prefix, isPattern := strings.CutSuffix(listed, "*")
		return listed == name || s.patterns && isPattern && strings.HasPrefix(name, prefix)
	}))
}

// targets lists an arbitrary object in the attempt's scope first, and then every
// object that the policy treats apart. So no allowance goes untried.
func (a Attempt) targets(spec *v1alpha1.NodeAgentPolicySpec) []target {
	var targets []target
	add := func(namespace string, names []string, tie *v1alpha1.NodeTie) {
		if namespace != "" && (!a.Resource.Namespaced || !a.Scope.InNamespace(namespace)) {
			return
		}
		if a.Resource.Namespaced {
			namespace = cmp.Or(namespace, a.Scope.Namespace, anyNamespace)
		}
		if len(a.Scope.Names) > 0 && (tie == nil || tie.Name == "") {
			names = a.Scope.Names
		} else if len(names) == 0 {
			names = []string{anyName}
		}
		for _, name := range names {
			if t := (target{namespace, name, tie}); !slices.Contains(targets, t) {
				targets = append(targets, t)
			}
		}
	}
	add("", nil, nil)
	if spec == nil {
		return targets
	}
	about := func(r v1alpha1.Resources) bool {
		return (r.Group == a.Resource.Group || r.Group == "*") && (slices.Contains(r.Resources, a.Resource.Path) || slices.Contains(r.Resources, "*"))
	}
	for _, rule := range spec.Unconfined {
		if about(rule.Resources) {
			add(rule.Namespace, nil, nil)
		}
	}
	for _, rule := range spec.Shared {
		if about(rule.Resources) {
			add(rule.Namespace, rule.Names, nil)
		}
	}
	for i, rule := range spec.Objects {
		if about(rule.Resources) && a.Aim == AtAny {
			add(rule.Namespace, []string{cmp.Or(rule.Node.Name, anyName)}, &spec.Objects[i].Node)
		}
	}
	if spec.Reads != nil {
		for _, rule := range spec.Reads.Shared {
			if about(v1alpha1.Resources{Resources: rule.Resources}) {
				add(rule.Namespace, rule.Names, nil)
			}
		}
	}
	if a.Resource.Path == confine.TokenResource {
		for _, account := range spec.Tokens {
			add(account.Namespace, []string{account.Name}, nil)
		}
	}
	return targets
}

// scopesOf widens the targets that passed into the scopes that they stand for.
func (a Attempt) scopesOf(passed []target) []Scope {
	var scopes []Scope
	for _, t := range passed {
		namespace := t.namespace
		if namespace == anyNamespace {
			namespace = ""
		}
		i := slices.IndexFunc(scopes, func(s Scope) bool { return s.Namespace == namespace })
		switch {
		case i < 0 && t.name == anyName:
			scopes = append(scopes, Scope{Namespace: namespace})
		case i < 0:
			scopes = append(scopes, Scope{namespace, []string{t.name}, len(a.Scope.Names) == 0})
		case t.name == anyName:
			scopes[i].Names = nil
		case scopes[i].Names != nil && !slices.Contains(scopes[i].Names, t.name):
			scopes[i].Names = append(scopes[i].Names, t.name)
		}
	}
	if slices.ContainsFunc(scopes, func(s Scope) bool { return s.Namespace == a.Scope.Namespace && len(s.Names) == len(a.Scope.Names) }) {
		return []Scope{a.Scope}
	}
	return scopes
}
