package confine

import (
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/admit"
	"nodemoat/internal/snapshot"
)

// ReadVerbs are the verbs that reads.ownNode holds. Of a kubelet's resources it holds every verb.
func ReadVerbs() []string { return []string{"get", "list", "watch"} }

// KubeletResources are what a kubelet asks the authorizer about when it is called.
func KubeletResources() []string {
	return []string{
		"nodes/checkpoint", "nodes/configz", "nodes/healthz", "nodes/log", "nodes/metrics", "nodes/pods", NodeProxyResource, "nodes/stats", "nodes/statusz",
	}
}

func listableReads() []string {
	return []string{"pods", "pods/log", "secrets", "configmaps", NodeProxyResource}
}

// withAliases adds to listed reads the resources that give the same data.
func withAliases(listed []string) []string {
	all := slices.Clone(listed)
	if slices.Contains(listed, "pods") {
		all = slices.Concat(all, PodResources(), []string{"pods/ephemeralcontainers"})
	}
	if slices.Contains(listed, NodeProxyResource) {
		all = append(all, KubeletResources()...)
	}
	return slices.Compact(slices.Sorted(slices.Values(all)))
}

// HeldReads lists, sorted, the core resources that the authorizer holds to an agent's node.
func HeldReads(policy *v1alpha1.NodeAgentPolicy) []string {
	if policy.Spec.Reads == nil {
		return nil
	}
	return withAliases(policy.Spec.Reads.OwnNode)
}

// HeldWrites lists, sorted, the core resources that the admission webhook holds to an agent's node.
func HeldWrites(policy *v1alpha1.NodeAgentPolicy) []string {
	var held []string
	if pods := policy.Spec.Pods; pods != nil && pods.Evict {
		held = append(held, EvictResource)
	}
	if pods := policy.Spec.Pods; pods != nil && pods.Exec {
		held = append(held, ExecResources()...)
	}
	slices.Sort(held)
	return held
}

func (v *validator) reads(path *field.Path, rule *v1alpha1.ReadRule) {
	if len(rule.OwnNode) == 0 {
		v.add(field.Required(path.Child("ownNode"), "list any of "+strings.Join(listableReads(), ", ")))
	}
	for i, resource := range rule.OwnNode {
		if !slices.Contains(listableReads(), resource) {
			v.add(field.NotSupported(path.Child("ownNode").Index(i), resource, listableReads()))
		}
	}
	for i, shared := range rule.Shared {
		path := path.Child("shared").Index(i)
		if len(shared.Resources) == 0 {
			v.add(field.Required(path.Child("resources"), ""))
		}
		for j, resource := range shared.Resources {
			if resource == NodeProxyResource || !slices.Contains(rule.OwnNode, resource) {
				v.add(field.Invalid(path.Child("resources").Index(j), resource, "must be listed under ownNode, and cannot be "+NodeProxyResource))
			}
		}
		if shared.Namespace == "" && len(shared.Names) == 0 {
			v.add(field.Required(path, "give a namespace or names; to allow every read, take the resource out of ownNode"))
		}
		v.optional(path.Child("namespace"), shared.Namespace, content.IsDNS1123Label)
		v.names(path.Child("names"), shared.Names)
	}
}

// openRows are the parts of HeldWrites and HeldReads that stay open from every node.
func openRows(policy *v1alpha1.NodeAgentPolicy) []row {
	writes := HeldWrites(policy)
	var rows []row
	for _, rule := range policy.Spec.Unconfined {
		left := rule.Resources
		left.Resources = slices.DeleteFunc(slices.Clone(left.Resources), func(r string) bool { return !slices.Contains(writes, r) })
		if len(left.Resources) > 0 {
			rows = append(rows, resourceRow(left))
		}
	}
	if reads := policy.Spec.Reads; reads != nil {
		for _, shared := range reads.Shared {
			r := resourceRow(v1alpha1.Resources{Resources: withAliases(shared.Resources), Namespace: shared.Namespace})
			r.addPatterns("names", shared.Names)
			rows = append(rows, r)
		}
	}
	return rows
}

// HeldEngine decides a valid agent's requests as the webhook does in Deny mode,
// and allows those that are for neither HeldWrites nor HeldReads. A read's
// operation is its verb in capitals. The OldObject is what TargetOn gives, or nil
// if nothing ties the request to a node.
func HeldEngine(policy *v1alpha1.NodeAgentPolicy) (*admit.Engine, error) {
	c := idle(DefaultSet, policy.Name)
	c.enforce(v1alpha1.ModeDeny, admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: &admissionv1.MatchResources{ResourceRules: matching(admissionv1.OperationAll, "", slices.Concat(HeldWrites(policy), HeldReads(policy))...)},
		Variables: slices.Concat([]admissionv1.Variable{
			{Name: "agent", Expression: stringLiteral(policy.Name)},
			{Name: "rows", Expression: "dyn(" + rowsLiteral(openRows(policy)) + ")"},
		}, requestVariables(), ruleVariables(), []admissionv1.Variable{
			variable("objectNode", `oldObject == null ? '' : string(oldObject.spec.nodeName)`),
			variable("brokenRule", `$node == '' ? '`+RuleNoNodeClaim+`' :
				($isNode ? $name : $objectNode) == $node || size($listed) > 0 ? '' : '`+RuleOwnNode+`'`),
			variable("why", `$node == '' ? 'its token names no node; use the token of a pod' :
				$objectNode != '' ? 'it belongs to node ' + strings.quote($objectNode) :
				$isNode ? 'it is not this node\'s own' :
				!$isPod ? ($name == '' ? 'it may read them only by name' : 'no pod on this node uses it') :
				request.operation == 'WATCH' || $name == '' ?
				'it needs the field selector `+NodeNameField+`=' + $node + ', which servers pass on from Kubernetes 1.32' :
				'it is not on this node'`),
		}),
		Validations: []admissionv1.Validation{validation()},
	})
	c.Binding.Spec.ValidationActions = []admissionv1.ValidationAction{admissionv1.Deny}
	bound, err := Bind(c)
	if err != nil {
		return nil, err
	}
	return admit.New(nil, bound...), nil
}

// TargetOn stands for what ties a request to a node: the pod that it is about,
// the pods that it selects, or a pod that uses the Secret or ConfigMap.
func TargetOn(node string) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "Pod", "spec": map[string]any{"nodeName": node}}}
}

// AddressShortfall says why the API server may dial another machine when it
// means a node, or is empty if the node's addresses are pinned. Until they are,
// exec, logs and nodes/proxy on its own node reach any kubelet.
func AddressShortfall(all []*Installed, node *snapshot.Node) string {
	switch {
	case !slices.ContainsFunc(all, func(i *Installed) bool { return i.Kubelet != nil && i.Shortfall() == "" }):
		return "no policy for kubelets is enforced, so a kubelet may report any address"
	case !node.ListsAddresses:
		return "no NodeIdentity lists the node's addresses, so its kubelet may report any"
	// The policy refuses only new addresses.
	case node.Unlisted != "":
		return "the node already reports " + node.Unlisted + ", which its NodeIdentity does not list"
	}
	return ""
}
