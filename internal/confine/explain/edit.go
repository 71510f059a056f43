package explain

import (
	"cmp"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/confine"
	"nodemoat/internal/confine/audit"
)

// Edit is the smallest addition to a policy under which the request passes.
type Edit struct {
	// Path is where to add, and Add is the map or list to merge in there.
	Path    string `json:"path"`
	Add     any    `json:"add"`
	Caution string `json:"caution,omitempty"`
	// Policy is the whole policy after the edit.
	Policy *v1alpha1.NodeAgentPolicy `json:"policy"`
}

// editor proposes edits. The compiled policy then says which of them work.
type editor struct {
	policy *v1alpha1.NodeAgentPolicy
	write  *audit.Write
	keys   []audit.Key
}

type spec = v1alpha1.NodeAgentPolicySpec

// edit changes a copy of the policy. Lists inside it must be replaced, not appended to.
func (e editor) edit(path string, add any, change func(*spec)) *Edit {
	edited := confine.NewPolicy(e.policy.Name, e.policy.Spec)
	change(&edited.Spec)
	return &Edit{Path: path, Add: add, Policy: edited}
}

func with[T any](list []T, items ...T) []T { return slices.Concat(list, items) }

// withKeys adds the keys to a rule, which may be nil.
func (e editor) withKeys(rule *v1alpha1.NodeRule) *v1alpha1.NodeRule {
	var merged v1alpha1.NodeRule
	if rule != nil {
		merged = *rule
	}
	for _, key := range e.keys {
		if e.write.IsNode() && key == (audit.Key{Kind: confine.Fields, Name: confine.CordonField}) {
			merged.Cordon = true
		} else if list := key.Kind.Of(&merged); !slices.Contains(*list, key.Name) {
			*list = with(*list, key.Name)
		}
	}
	return &merged
}

// edits lists the edits to try, the smallest first.
func (e editor) edits(rule string, isNode func(string) bool) []*Edit {
	w := e.write
	resources := v1alpha1.Resources{Group: w.Resource.Group, Resources: []string{w.Path()}, Namespace: w.Namespace}
	switch {
	case w.IsNodeProxy():
		return []*Edit{e.ownKubelet()}
	case w.Subresource == "proxy":
		return []*Edit{e.unconfined(resources, "admission cannot hold a proxy to a node")}
	case w.IsEvent():
		return []*Edit{e.unconfined(resources, "events have no trustworthy owner")}
	case w.IsNode():
		return []*Edit{e.edit("spec.node", e.withKeys(nil), func(s *spec) { s.Node = e.withKeys(s.Node) })}
	case w.IsPod():
		return []*Edit{e.pods()}
	case w.IsToken():
		added := []v1alpha1.AccountReference{{Namespace: w.Namespace, Name: w.Name}}
		edit := e.edit("spec.tokens", added, func(s *spec) { s.Tokens = with(s.Tokens, added...) })
		edit.Caution = "every node then has the rights of " + w.Target()
		return []*Edit{edit}
	case rule == confine.RuleOwnKeys:
		return e.sharedKeys()
	}
	return slices.Concat(e.sameObjects(), e.newObjects(resources, isNode), e.newShared(resources))
}

func (e editor) unconfined(resources v1alpha1.Resources, reason string) *Edit {
	resources.Namespace = ""
	added := []v1alpha1.UnconfinedRule{{Resources: resources, Reason: reason}}
	edit := e.edit("spec.unconfined", added, func(s *spec) { s.Unconfined = with(s.Unconfined, added...) })
	edit.Caution = "only RBAC then limits " + confine.Qualified(resources.Group, resources.Resources[0])
	return edit
}

func (e editor) ownKubelet() *Edit {
	added := v1alpha1.ReadRule{OwnNode: []string{confine.NodeProxyResource}}
	edit := e.edit("spec.reads", added, func(s *spec) {
		rule := *cmp.Or(s.Reads, &v1alpha1.ReadRule{})
		rule.OwnNode = with(rule.OwnNode, added.OwnNode...)
		s.Reads = &rule
	})
	edit.Caution = "admission never sees a direct call to a kubelet; only nodemoat webhook --authorizer holds those to the caller's node"
	return edit
}

func (e editor) pods() *Edit {
	w := e.write
	added := v1alpha1.PodRule{
		Keys: e.withKeys(nil).Keys, Delete: w.Operation == admissionv1.Delete, Evict: w.Subresource == "eviction", Exec: w.Operation == admissionv1.Connect,
	}
	edit := e.edit("spec.pods", added, func(s *spec) {
		var rule v1alpha1.PodRule
		if s.Pods != nil {
			rule = *s.Pods
		}
		s.Pods = &v1alpha1.PodRule{
			Keys:   e.withKeys(&v1alpha1.NodeRule{Keys: rule.Keys}).Keys,
			Delete: rule.Delete || added.Delete, Evict: rule.Evict || added.Evict, Exec: rule.Exec || added.Exec,
		}
	})
	if w.IsBlind() {
		edit.Caution = "this allows it for any pod, unless nodemoat webhook holds it to the caller's node"
	}
	return edit
}

func (e editor) sharedKeys() []*Edit {
	var edits []*Edit
	for i, rule := range e.policy.Spec.Shared {
		if rule.Group == e.write.Resource.Group && slices.Contains(rule.Resources.Resources, e.write.Path()) && confine.HasKeys(rule.Keys) {
			edits = append(edits, e.edit(indexed("spec.shared", i), e.withKeys(nil).Keys, func(s *spec) {
				s.Shared = slices.Clone(s.Shared)
				s.Shared[i].Keys = e.withKeys(&v1alpha1.NodeRule{Keys: rule.Keys}).Keys
			}))
		}
	}
	return edits
}

// sameObjects adds a subresource to a rule that has its resource, or the reverse.
func (e editor) sameObjects() []*Edit {
	var edits []*Edit
	w := e.write
	for i, rule := range e.policy.Spec.Objects {
		if rule.Group == w.Resource.Group && slices.ContainsFunc(rule.Resources.Resources, func(path string) bool {
			resource, _, _ := strings.Cut(path, "/")
			return resource == w.Resource.Resource
		}) {
			edits = append(edits, e.edit(indexed("spec.objects", i)+".resources", []string{w.Path()}, func(s *spec) {
				s.Objects = slices.Clone(s.Objects)
				s.Objects[i].Resources.Resources = with(rule.Resources.Resources, w.Path())
			}))
		}
	}
	return edits
}

func (e editor) newObjects(resources v1alpha1.Resources, isNode func(string) bool) []*Edit {
	var tie v1alpha1.NodeTie
	w := e.write
	if !audit.LooksGenerated(w.Name) || strings.HasSuffix(w.Name, w.Node) {
		tie.Name, _ = audit.NameTie(w.Name, w.Node, isNode)
	}
	switch fields := w.OwnerFields(); {
	case slices.Contains(fields, "spec.nodeName"):
		tie.Field = "spec.nodeName"
	case len(fields) > 0:
		tie.Field = fields[0]
	case len(w.NodeLabels) > 0:
		tie.Label = w.NodeLabels[0]
	}
	added := []v1alpha1.ObjectRule{{Resources: resources, Node: tie}}
	return []*Edit{e.edit("spec.objects", added, func(s *spec) { s.Objects = with(s.Objects, added...) })}
}

// newShared is the last resort, unless the policy takes such objects to be per-node.
func (e editor) newShared(resources v1alpha1.Resources) []*Edit {
	w := e.write
	if w.Hidden != 0 || strings.Contains(w.Name, "*") || audit.LooksLikeSibling(w.Name, w.Node) || slices.ContainsFunc(e.policy.Spec.Objects, func(rule v1alpha1.ObjectRule) bool {
		return rule.Group == w.Resource.Group && slices.Contains(rule.Resources.Resources, w.Resource.Resource) &&
			(rule.Node.Name == "" || audit.FitsTie(w.Name, rule.Node.Name))
	}) {
		return nil
	}
	added := []v1alpha1.SharedRule{{Resources: resources, Keys: e.withKeys(nil).Keys, Names: []string{w.Name}}}
	edit := e.edit("spec.shared", added, func(s *spec) { s.Shared = with(s.Shared, added...) })
	edit.Caution = "every node can then write this object; do not add it if it belongs to one node"
	return []*Edit{edit}
}
