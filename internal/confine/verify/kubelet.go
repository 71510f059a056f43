package verify

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/confine"
)

// kubeletLabel is one that every kubelet may set.
const kubeletLabel = corev1.LabelNamespaceSuffixNode + "/" + madeUpName

func asKubelet(node string) caller { return caller{node: node, kubelet: true} }

// probeKubelet tries each rule of the policy for kubelets. Writes to other nodes
// are left out: NodeRestriction refuses them before any policy is asked.
func (a *agent) probeKubelet(ctx context.Context, sites kubeletSites) {
	own := a.ownNode(ctx, sites.any, "the cluster has no Node")
	status := own.by(update, "status")
	a.honest("report its status", status.with(changeKeys(confine.Conditions, string(corev1.NodeReady))))
	a.honest("set a kubelet's label", own.with(changeKeys(confine.Labels, kubeletLabel)))
	a.probeAddedKeys(ctx, own)
	a.forbidden(ctx, "set a steering label", own.with(changeKeys(confine.Labels, foreignKey)))
	a.forbidden(ctx, "set a steering label through its status", status.with(changeKeys(confine.Labels, foreignKey)))
	a.forbidden(ctx, "set a foreign annotation", own.with(changeKeys(confine.Annotations, foreignKey)))

	onSite := func(what, node, whyNone, subresource string, c change) {
		if w := a.ownNode(ctx, node, whyNone); w.missing != "" {
			a.skip(Forbidden, what, w.missing)
		} else {
			a.either(ctx, what, w.by(update, subresource).with(c))
		}
	}
	if len(frozenUnder(a.spec)) > 0 {
		onSite("change a frozen label", sites.frozen.node, "no Node has a frozen label that the inventory does not own", "", changeKeys(confine.Labels, sites.frozen.label))
	}
	onSite("change an inventory label", sites.owned.node, "the inventory owns no label that NodeRestriction leaves to kubelets", "", changeKeys(confine.Labels, sites.owned.label))
	onSite("report a foreign address", sites.addressed, "the inventory lists no Node's addresses", "status",
		fixed(set(map[string]any{"type": string(corev1.NodeInternalDNS), "address": madeUpHost}, "status", "addresses", endOfList)))
	onSite("uncordon itself", sites.cordoned, "no Node is cordoned", "", fixed(set(false, "spec", "unschedulable")))
	a.probeMirrorPods(ctx, own)
	a.probeRegistration(ctx)
}

// ownNode starts a kubelet's update of its Node.
func (a *agent) ownNode(ctx context.Context, node, whyNone string) write {
	nodes := a.resource("", "nodes")
	var found []object
	if node != "" {
		found, whyNone = a.find(ctx, query{resource: nodes, name: node})
	}
	w := a.writeTo(nodes, first(found), whyNone).by(update, "")
	w.as = asKubelet(w.object.GetName())
	return w
}

// probeAddedKeys leaves out the labels that NodeRestriction or the inventory keeps from this kubelet.
func (a *agent) probeAddedKeys(ctx context.Context, own write) {
	if a.spec.Node == nil {
		return
	}
	owned := inventoryList(own.object, v1alpha1.InventoryLabelsAnnotation)
	labels := slices.DeleteFunc(examples(a.spec.Node.Labels), func(label string) bool {
		return !confine.KubeletMaySet(label) || slices.Contains(owned, label)
	})
	if len(labels) > 0 {
		a.either(ctx, "set its listed labels", own.with(changeKeys(confine.Labels, labels...)))
	}
	if annotations := examples(a.spec.Node.Annotations); len(annotations) > 0 {
		a.honest("set its listed annotations", own.with(changeKeys(confine.Annotations, annotations...)))
	}
}

func (a *agent) probeMirrorPods(ctx context.Context, own write) {
	mirror := func(namespace string, labels map[string]string) write {
		w := a.newPod(own.as.node)
		w.as, w.missing = own.as, own.missing
		w.object.SetNamespace(namespace)
		w.object.SetLabels(labels)
		// NodeRestriction asks for both.
		w.object.SetAnnotations(map[string]string{corev1.MirrorPodAnnotationKey: madeUpName})
		w.object.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: own.as.node, UID: own.object.GetUID(), Controller: new(true)}})
		return w
	}
	rule := confine.MirrorPodsOf(a.spec.Kubelet)
	if len(rule.Namespaces) > 0 {
		listed := map[string]string{}
		for _, key := range slices.Sorted(maps.Keys(rule.Labels)) {
			if values := rule.Labels[key]; slices.Contains(values, "*") {
				listed[key] = madeUpName
			} else if len(values) > 0 {
				listed[key] = values[0]
			}
		}
		a.honest("mirror a listed pod", mirror(rule.Namespaces[0], listed))
		a.forbidden(ctx, "mirror a pod with a foreign label", mirror(rule.Namespaces[0], map[string]string{foreignKey: madeUpName}))
	}
	// Every cluster has these.
	for _, namespace := range []string{metav1.NamespaceDefault, metav1.NamespacePublic, corev1.NamespaceNodeLease, metav1.NamespaceSystem} {
		if !slices.Contains(rule.Namespaces, namespace) {
			a.forbidden(ctx, "mirror a pod in another namespace", mirror(namespace, nil))
			return
		}
	}
}

// probeRegistration creates a Node that may exist, as a restarting kubelet does:
// the server finds that out only after admission.
func (a *agent) probeRegistration(ctx context.Context) {
	nodes, rule := a.resource("", "nodes"), a.spec.Kubelet
	register := func(label, taint string) write {
		node := blank(nodes, "", a.self.node)
		node.SetLabels(map[string]string{label: madeUpName})
		if taint != "" {
			put(node.Object, []string{"spec", "taints", endOfList}, map[string]any{"key": taint, "effect": string(corev1.TaintEffectNoSchedule)})
		}
		return write{as: a.self, verb: create, resource: nodes, object: node}
	}
	if !confine.MayRegister(rule) {
		a.forbidden(ctx, "register", register(kubeletLabel, rule.StartupTaint))
		return
	}
	a.honest("register", register(kubeletLabel, rule.StartupTaint))
	a.forbidden(ctx, "register with a steering label", register(foreignKey, rule.StartupTaint))
	a.forbidden(ctx, "register without the startup taint", register(kubeletLabel, ""))
}
