package confine

import (
	"slices"
	"strconv"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	kubeletapis "k8s.io/kubelet/pkg/apis"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/admit"
)

// The rules that only kubelets can break, as they start a denial.
const (
	RuleNoRegistration = "no-registration"
	RuleStartupTaint   = "startup-taint"
	RuleInventory      = "inventory"
	RuleFrozenLabel    = "frozen-label"
	RuleUncordon       = "uncordon"
	RuleOwnAddresses   = "own-addresses"
	RuleMirrorPod      = "mirror-pod"
)

const kubeletSuffix = "-kubelet"

// The CEL for whether the caller is a kubelet, and if so of which node.
const (
	isKubelet   = "request.userInfo.username.startsWith('" + admit.KubeletPrefix + "')"
	kubeletNode = "request.userInfo.username.substring(size('" + admit.KubeletPrefix + "'))"
)

// KubeletPolicyName is the name of a set's policy and binding for kubelets.
func KubeletPolicyName(set string) string { return set + kubeletSuffix }

// KubeletMaySet reports whether NodeRestriction lets a kubelet give its own Node a label.
func KubeletMaySet(label string) bool {
	domain, _, found := strings.Cut(label, "/")
	domain = "." + domain
	return !found || kubeletapis.IsKubeletLabel(label) || !strings.HasSuffix(domain, ".kubernetes.io") && !strings.HasSuffix(domain, ".k8s.io")
}

// FrozenLabels say which node or place a Node is. A kubelet may set each once.
func FrozenLabels() []string {
	return []string{
		corev1.LabelFailureDomainBetaRegion, corev1.LabelFailureDomainBetaZone, corev1.LabelHostname,
		corev1.LabelTopologyRegion, corev1.LabelTopologyZone,
	}
}

// KubeletKeys is what every kubelet may change on its Node. It is spelled out,
// since a newer library must not change what an installed policy compiles to.
func KubeletKeys() v1alpha1.NodeRule {
	return v1alpha1.NodeRule{
		Keys: v1alpha1.Keys{
			Labels: append(FrozenLabels(),
				"kubernetes.io/os", "kubernetes.io/arch", "beta.kubernetes.io/os", "beta.kubernetes.io/arch", "beta.kubernetes.io/instance-type",
				"node.kubernetes.io/*", "*.node.kubernetes.io/*", "kubelet.kubernetes.io/*", "*.kubelet.kubernetes.io/*"),
			Annotations: []string{
				"alpha.kubernetes.io/provided-node-ip", "csi.volume.kubernetes.io/nodeid", "kubeadm.alpha.kubernetes.io/cri-socket",
				"volumes.kubernetes.io/controller-managed-attach-detach", "volumes.kubernetes.io/keep-terminated-pod-volumes",
			},
			Conditions: append([]string{"*"}, KubeletNodeConditions()...),
			Fields:     []string{"status.*", CordonField},
		},
		Capacity: []string{"*"},
	}
}

// MirrorPodsOf is the rule's, or kubeadm's control plane.
func MirrorPodsOf(rule *v1alpha1.KubeletRule) v1alpha1.MirrorPodRule {
	if rule.MirrorPods != nil {
		return *rule.MirrorPods
	}
	return v1alpha1.MirrorPodRule{Namespaces: []string{"kube-system"}, Labels: map[string][]string{
		"component": {"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"}, "tier": {"control-plane"},
	}}
}

// MayRegister reports whether a kubelet may create its Node.
func MayRegister(rule *v1alpha1.KubeletRule) bool {
	return rule.SelfRegister == nil || *rule.SelfRegister
}

func compileKubelet(set string, mode v1alpha1.Mode, policy *v1alpha1.NodeAgentPolicy) (Compiled, error) {
	var source []*v1alpha1.NodeAgentPolicy
	if policy != nil {
		source = append(source, policy)
	}
	return withSource(idle(set, KubeletPolicyName(set)), mode, source, kubeletRoutine(), func() admissionv1.ValidatingAdmissionPolicySpec {
		return admissionv1.ValidatingAdmissionPolicySpec{
			MatchConstraints: &admissionv1.MatchResources{ResourceRules: slices.Concat(
				matching(admissionv1.Update, "", NodeResources()...), matching(admissionv1.Create, "", "nodes", "pods"))},
			MatchConditions: []admissionv1.MatchCondition{{Name: "kubelet", Expression: isKubelet}},
			Variables:       append(kubeletData(policy), kubeletVariables()...),
			Validations:     []admissionv1.Validation{validation()},
		}
	})
}

func kubeletData(policy *v1alpha1.NodeAgentPolicy) []admissionv1.Variable {
	rule := policy.Spec.Kubelet
	var added v1alpha1.NodeRule
	if policy.Spec.Node != nil {
		added = *policy.Spec.Node
	}
	// A new Node is compared with an empty one. Any taint only keeps pods away.
	registration := v1alpha1.NodeRule{
		Keys:   v1alpha1.Keys{Fields: []string{"metadata.name", "metadata.uid", "metadata.creationTimestamp", "spec.providerID"}},
		Taints: []string{"*", "node-role.kubernetes.io/*", "node-restriction.kubernetes.io/*", v1alpha1.Group + "/*"},
	}
	if rule.StartupTaint != "" {
		registration.Taints = append(registration.Taints, rule.StartupTaint)
	}
	atCreate := row{}.keys(registration)
	atCreate["operations"] = []string{"CREATE"}
	mirror := MirrorPodsOf(rule)
	return []admissionv1.Variable{
		{Name: "agent", Expression: stringLiteral(policy.Name)},
		{Name: "rows", Expression: rowsLiteral([]row{row{}.keys(KubeletKeys()).keys(added).add("operations", "CREATE"), atCreate})},
		// Listing a frozen label by name thaws it.
		{Name: "frozen", Expression: listLiteral(slices.DeleteFunc(FrozenLabels(), func(label string) bool { return slices.Contains(added.Labels, label) }))},
		{Name: "mayUncordon", Expression: strconv.FormatBool(added.Cordon)},
		{Name: "mayRegister", Expression: strconv.FormatBool(MayRegister(rule))},
		{Name: "startupTaint", Expression: stringLiteral(rule.StartupTaint)},
		{Name: "mirrorNamespaces", Expression: listLiteral(mirror.Namespaces)},
		{Name: "mirrorLabels", Expression: "dyn(" + row(mirror.Labels).literal() + ")"},
	}
}

// replacing swaps variables for those of the same name.
func replacing(all []admissionv1.Variable, with ...admissionv1.Variable) []admissionv1.Variable {
	for _, v := range with {
		all[slices.IndexFunc(all, func(old admissionv1.Variable) bool { return old.Name == v.Name })] = v
	}
	return all
}

func kubeletVariables() []admissionv1.Variable {
	// The inventory's facts are read from the old Node, where no kubelet can have put them.
	inventory := func(annotation string) string {
		return `('` + annotation + `' in $oldAnnotations ? string($oldAnnotations['` + annotation + `']).split(',') : [])`
	}
	return slices.Concat(
		replacing(slices.Concat(requestVariables(), ruleVariables()),
			variable("node", kubeletNode),
			variable("oldObject", `request.operation == 'CREATE' ? dyn({}) : dyn(oldObject)`),
			variable("own", `$rows.filter(r, request.operation in r.operations)`)),
		changeVariables(), refusalVariables(),
		[]admissionv1.Variable{
			variable("inventoryLabels", inventory(v1alpha1.InventoryLabelsAnnotation)),
			variable("inventoryAddresses", inventory(v1alpha1.InventoryAddressesAnnotation)),
			variable("ownedKeys", `$labelsChanged.filter(k, k in $inventoryLabels).map(k, 'label ' + strings.quote(k))`),
			variable("frozenKeys", `$labelsChanged.filter(k, k in $frozen && k in $oldLabels).map(k, 'label ' + strings.quote(k))`),
			// An address that the Node has already does not stop its status from being reported.
			variable("foreignAddresses", `size($inventoryAddresses) == 0 ? [] : $newStatus.?addresses.orValue([]).filter(a,
				!(a in $oldStatus.?addresses.orValue([])) && !(a.type == 'Hostname' && a.address == $node) &&
				!$inventoryAddresses.exists(i, string(a.address).lowerAscii() in [i, i + '.'])).map(a, 'address ' + strings.quote(a.address))`),
			variable("foreignMirrorKeys", `($inNamespace in $mirrorNamespaces ? [] : ['namespace ' + strings.quote($inNamespace)]) +
				$newLabels.filter(k, !(k in $mirrorLabels && ('*' in $mirrorLabels[k] || $newLabels[k] in $mirrorLabels[k]))).map(k,
				'label ' + strings.quote(k + '=' + $newLabels[k]))`),
			variable("brokenRule", `$tooLarge ? '`+RuleTooManyKeys+`' :
				$isPod ? (size($foreignMirrorKeys) > 0 ? '`+RuleMirrorPod+`' : '') :
				$name != $node ? '`+RuleOwnNode+`' :
				request.operation == 'CREATE' && !$mayRegister ? '`+RuleNoRegistration+`' :
				request.operation == 'CREATE' && $startupTaint != '' &&
				!$newTaints.exists(t, t.key == $startupTaint && t.effect in ['NoSchedule', 'NoExecute']) ? '`+RuleStartupTaint+`' :
				size($ownedKeys) > 0 ? '`+RuleInventory+`' :
				size($frozenKeys) > 0 ? '`+RuleFrozenLabel+`' :
				!$mayUncordon && $oldSpec.?unschedulable.orValue(false) == true && $newSpec.?unschedulable.orValue(false) != true ? '`+RuleUncordon+`' :
				size($foreignAddresses) > 0 ? '`+RuleOwnAddresses+`' :
				size($unlistedKeys) > 0 ? '`+RuleOwnKeys+`' : ''`),
			variable("offenders", `$brokenRule == '`+RuleMirrorPod+`' ? $foreignMirrorKeys :
				$brokenRule == '`+RuleInventory+`' ? $ownedKeys :
				$brokenRule == '`+RuleFrozenLabel+`' ? $frozenKeys :
				$brokenRule == '`+RuleOwnAddresses+`' ? $foreignAddresses : $unlistedKeys`),
		},
		namingVariables(),
		[]admissionv1.Variable{variable("why", `$brokenRule == '`+RuleMirrorPod+`' ? 'kubelet.mirrorPods in NodeAgentPolicy ' + $agent + ' does not list ' + $offenderList :
			$brokenRule == '`+RuleNoRegistration+`' ? 'kubelets may not register themselves; an administrator creates the Node' :
			$brokenRule == '`+RuleStartupTaint+`' ? 'it must register with the taint ' + $startupTaint + ':NoSchedule' :
			$brokenRule == '`+RuleInventory+`' ? 'its NodeIdentity owns ' + $offenderList :
			$brokenRule == '`+RuleFrozenLabel+`' ? 'only an administrator may change ' + $offenderList + ' once it is set' :
			$brokenRule == '`+RuleUncordon+`' ? 'only an administrator may uncordon it' :
			$brokenRule == '`+RuleOwnAddresses+`' ? 'its NodeIdentity does not list ' + $offenderList :
			`+whyNotOwn())},
	)
}
