// Package rbac says who may do what, and through which binding, as the API
// server's RBAC authorizer would.
package rbac

import (
	"cmp"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"

	"nodemoat/internal/snapshot"
)

// Index holds a snapshot's roles and bindings by subject. It never changes, so
// it is safe for concurrent use. Callers must not change what it returns.
type Index struct {
	roles    []*snapshot.Role
	bindings []*snapshot.Binding
	byName   map[types.NamespacedName]*snapshot.Role
	// byUser and byGroup hold positions in bindings.
	byUser, byGroup map[string][]int
	builtInRoles    map[types.NamespacedName]bool
}

// New indexes a snapshot. Unless it is of a live cluster, Kubernetes' default
// roles and bindings are added where it has none of the same name.
func New(s *snapshot.Snapshot) *Index {
	x := &Index{
		roles:        slices.Clone(s.Roles),
		bindings:     slices.Clone(s.Bindings),
		byName:       map[types.NamespacedName]*snapshot.Role{},
		byUser:       map[string][]int{},
		byGroup:      map[string][]int{},
		builtInRoles: map[types.NamespacedName]bool{},
	}
	if !s.Live() {
		x.roles = withDefaults(x.roles, newestDefaults().roles, roleKey)
		x.bindings = withDefaults(x.bindings, newestDefaults().bindings, bindingKey)
	}
	slices.SortFunc(x.roles, func(a, b *snapshot.Role) int { return compareKeys(roleKey(a), roleKey(b)) })
	slices.SortFunc(x.bindings, func(a, b *snapshot.Binding) int { return compareKeys(bindingKey(a), bindingKey(b)) })
	for _, role := range x.roles {
		if isDefaultRole(role) {
			x.builtInRoles[roleKey(role)] = true
		}
	}
	x.roles = aggregate(x.roles)
	for _, role := range x.roles {
		x.byName[roleKey(role)] = role
	}
	for i, binding := range x.bindings {
		for _, subject := range binding.Subjects {
			switch subject.Kind {
			case rbacv1.UserKind:
				x.byUser[subject.Name] = append(x.byUser[subject.Name], i)
			case rbacv1.GroupKind:
				x.byGroup[subject.Name] = append(x.byGroup[subject.Name], i)
			case rbacv1.ServiceAccountKind:
				if namespace := cmp.Or(subject.Namespace, binding.Namespace); namespace != "" {
					name := serviceaccount.MakeUsername(namespace, subject.Name)
					x.byUser[name] = append(x.byUser[name], i)
				}
			}
		}
	}
	return x
}

// Rights lists a user's rights in the order of Bindings, and of each role's rules.
func (x *Index) Rights(u User) Rights {
	positions := slices.Clone(x.byUser[u.Name])
	for _, group := range u.Groups {
		positions = append(positions, x.byGroup[group]...)
	}
	slices.Sort(positions)
	positions = slices.Compact(positions)

	count := 0
	for _, i := range positions {
		if role := x.RoleOf(x.bindings[i]); role != nil {
			count += len(role.Rules)
		}
	}
	rights := Rights{List: make([]Right, 0, count)}
	for _, i := range positions {
		binding := x.bindings[i]
		role := x.RoleOf(binding)
		if role == nil {
			rights.Missing = append(rights.Missing, binding)
			continue
		}
		for _, rule := range role.Rules {
			rights.List = append(rights.List, Right{Binding: binding, Role: role, Rule: rule})
		}
	}
	return rights
}

// Bindings lists every binding, built-in ones included, by namespace and name.
func (x *Index) Bindings() []*snapshot.Binding { return x.bindings }

// Roles lists every role, built-in ones included, by namespace and name. Their
// rules are those after aggregation.
func (x *Index) Roles() []*snapshot.Role { return x.roles }

// RoleOf gives the role that a binding refers to, or nil if it is missing.
func (x *Index) RoleOf(b *snapshot.Binding) *snapshot.Role {
	switch {
	case b.RoleRef.Kind == "ClusterRole":
		return x.byName[types.NamespacedName{Name: b.RoleRef.Name}]
	case b.RoleRef.Kind == "Role" && b.Namespace != "":
		return x.byName[types.NamespacedName{Namespace: b.Namespace, Name: b.RoleRef.Name}]
	}
	return nil
}

func roleKey(r *snapshot.Role) types.NamespacedName {
	return types.NamespacedName{Namespace: r.Namespace, Name: r.Name}
}

func bindingKey(b *snapshot.Binding) types.NamespacedName {
	return types.NamespacedName{Namespace: b.Namespace, Name: b.Name}
}

func compareKeys(a, b types.NamespacedName) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}
