package exposure

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/rbac"
)

func keyOf(a v1alpha1.ExposedAccount) types.NamespacedName {
	return types.NamespacedName{Namespace: a.Namespace, Name: a.Name}
}

func holderOf(t v1alpha1.UnboundToken) types.NamespacedName {
	return types.NamespacedName{Namespace: t.Namespace, Name: t.Account}
}

func nameOf(a v1alpha1.ExposedAccount) string {
	if a.Namespace == "" {
		return a.Name
	}
	return keyOf(a).String()
}

// tracer follows token Secrets from account to account.
type tracer struct {
	node    string
	index   *rbac.Index
	powers  []power
	earlier map[types.NamespacedName][]v1alpha1.Reach

	accounts []v1alpha1.ExposedAccount
	position map[types.NamespacedName]int
	// hidden are the tokens that no one could read so far.
	hidden, exposed []v1alpha1.UnboundToken
	missing         []error
}

// trace gives each account its reach, and adds the tokens that the node or its
// accounts could read, with their accounts in turn. It returns the bindings that lack a role.
func trace(e *v1alpha1.Exposure, node string, index *rbac.Index, tokens []v1alpha1.UnboundToken) (missing []error) {
	t := &tracer{
		node: node, index: index, powers: powers(), hidden: slices.SortedFunc(slices.Values(tokens), compareTokens),
		earlier: map[types.NamespacedName][]v1alpha1.Reach{}, position: map[types.NamespacedName]int{},
	}
	t.hidden = slices.Compact(t.hidden)
	for _, a := range e.Accounts {
		t.earlier[keyOf(a)] = a.Reach
	}
	t.add(types.NamespacedName{Name: rbac.Kubelet(node).Name}, v1alpha1.AccessCertificate)
	for _, a := range slices.SortedFunc(slices.Values(e.Accounts), compareNames) {
		if a.Access != v1alpha1.AccessSecret {
			t.add(keyOf(a), a.Access)
		}
	}
	vias := map[string]string{}
	for _, secret := range e.Secrets {
		vias[secret.Namespace+"/"+secret.Name] = secret.Via
	}
	t.expose(func(secret string) string { return vias[secret] })
	// The list grows meanwhile.
	for i := 0; i < len(t.accounts); i++ {
		a := t.accounts[i]
		if read := find(a.Reach, v1alpha1.PowerReadSecrets).Scopes; len(read) > 0 {
			t.expose(func(secret string) string {
				if slices.ContainsFunc(widerThan(secret), func(scope string) bool { return has(read, scope) }) {
					return nameOf(a)
				}
				return ""
			})
		}
	}
	e.Accounts = slices.DeleteFunc(t.accounts, func(a v1alpha1.ExposedAccount) bool {
		return a.Access == v1alpha1.AccessCertificate && len(a.Reach) == 0
	})
	e.UnboundTokens = t.exposed
	t.sort(e)
	return t.missing
}

func (t *tracer) add(key types.NamespacedName, access v1alpha1.Access) *v1alpha1.ExposedAccount {
	if _, known := t.position[key]; !known {
		user := rbac.ServiceAccount(key)
		if access == v1alpha1.AccessCertificate {
			user = rbac.Kubelet(t.node)
		}
		rights := t.index.Rights(user)
		for _, binding := range rights.Missing {
			t.missing = append(t.missing, fmt.Errorf("%s refers to %s %q, which does not exist", binding, binding.RoleRef.Kind, binding.RoleRef.Name))
		}
		t.position[key] = len(t.accounts)
		t.accounts = append(t.accounts, v1alpha1.ExposedAccount{
			Namespace: key.Namespace, Name: key.Name, Access: access, Reach: t.merge(t.earlier[key], reachOf(t.powers, rights, t.node)),
		})
	}
	return &t.accounts[t.position[key]]
}

// expose takes the tokens for whose Secret, as NAMESPACE/NAME, via gives a way,
// and those whose way was recorded.
func (t *tracer) expose(via func(secret string) string) {
	t.hidden = slices.DeleteFunc(t.hidden, func(token v1alpha1.UnboundToken) bool {
		if token.Via = cmp.Or(token.Via, via(token.Namespace+"/"+token.Secret)); token.Via == "" {
			return false
		}
		t.exposed = append(t.exposed, token)
		t.add(holderOf(token), v1alpha1.AccessSecret).Unbound = true
		return true
	})
}

// merge keeps what was recorded, since removing a binding does not undo its use.
func (t *tracer) merge(earlier, now []v1alpha1.Reach) (merged []v1alpha1.Reach) {
	for _, p := range t.powers {
		old, r := find(earlier, p.name), find(now, p.name)
		r.Scopes, r.Bindings = widest(slices.Concat(old.Scopes, r.Scopes)), sortedSet(old.Bindings, r.Bindings)
		if old.OmittedScopes > 0 {
			r.OmittedScopes = max(0, old.OmittedScopes+int32(len(old.Scopes)-len(r.Scopes)))
		}
		r.OmittedBindings = max(0, old.OmittedBindings+int32(len(old.Bindings)-len(r.Bindings)))
		if len(r.Scopes) > 0 {
			merged = append(merged, r)
		}
	}
	return merged
}

func find(reach []v1alpha1.Reach, name v1alpha1.Power) v1alpha1.Reach {
	if i := slices.IndexFunc(reach, func(r v1alpha1.Reach) bool { return r.Power == name }); i >= 0 {
		return reach[i]
	}
	return v1alpha1.Reach{Power: name}
}

// sort puts the most dangerous first, which is also what a full record keeps.
func (t *tracer) sort(e *v1alpha1.Exposure) {
	danger := map[types.NamespacedName]int{}
	for _, a := range e.Accounts {
		bits := 0
		for _, p := range t.powers {
			bits <<= 1
			if len(find(a.Reach, p.name).Scopes) > 0 {
				bits++
			}
		}
		danger[keyOf(a)] = bits
	}
	slices.SortFunc(e.Accounts, func(a, b v1alpha1.ExposedAccount) int {
		return cmp.Or(danger[keyOf(b)]-danger[keyOf(a)], compareNames(a, b))
	})
	slices.SortFunc(e.UnboundTokens, func(a, b v1alpha1.UnboundToken) int {
		return cmp.Or(danger[holderOf(b)]-danger[holderOf(a)], compareTokens(a, b))
	})
}

func compareNames(a, b v1alpha1.ExposedAccount) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

func compareTokens(a, b v1alpha1.UnboundToken) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Secret, b.Secret))
}
