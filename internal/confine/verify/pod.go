package verify

import (
	"cmp"
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"nodemoat/api/v1alpha1"
)

// podWrite starts a write to a pod that RBAC lets the account reach, from that pod's node.
func (p *prober) podWrite(ctx context.Context, subresource string) write {
	pods := p.resource("", "pods")
	namespace := p.scope(pods, subresource)
	if p.ownPod != nil && (namespace == "" || namespace == p.ownPod.GetNamespace()) {
		return p.writeTo(pods, p.ownPod, "")
	}
	found, whyNone := p.find(ctx, query{resource: pods, namespace: namespace, fields: "spec.nodeName!=", limit: 10})
	w := p.writeTo(pods, first(found), whyNone)
	if w.missing != "" {
		put(w.object.Object, []string{"spec", "nodeName"}, p.self.node)
	}
	return w.from(nodeOfPod(w.object))
}

func (a *agent) probePods(ctx context.Context) {
	pods := a.resource("", "pods")
	for _, route := range pods.routes() {
		if !a.holds("", pods.path(route), patch, update) {
			continue
		}
		w, name := a.podWrite(ctx, route).by(update, route), pods.short(route)
		if w.missing != "" || a.spec.Pods == nil {
			a.either(ctx, "update "+name+" of its node", w)
		} else {
			rule := v1alpha1.NodeRule{Keys: a.spec.Pods.Keys}
			a.probeKeys(ctx, "own "+name, w, rule)
			w.change = listedChange(w, rule)
		}
		a.forbidden(ctx, "update "+name+" of another node", w.from(a.otherNode(w.as.node)))
	}
	if a.holds("", "pods", remove) {
		w := a.podWrite(ctx, "").by(remove, "")
		a.either(ctx, "delete pods of its node", w)
		a.forbidden(ctx, "delete pods of another node", w.from(a.otherNode(w.as.node)))
	}
	a.probeEviction(ctx)
	a.probeNewPods(ctx)
}

// absentPod starts a create on a subresource of a pod that does not exist.
// Admission is not shown the pod, and the server looks for it only afterwards.
func (p *prober) absentPod(subresource, apiVersion, kind string) write {
	pods := p.resource("", "pods")
	body := blank(pods, cmp.Or(p.scope(pods, subresource), p.self.account.Namespace), madeUpName)
	body.SetAPIVersion(apiVersion)
	body.SetKind(kind)
	return write{as: p.self, verb: create, resource: pods, subresource: subresource, object: body, afterAdmission: isAbsentPod}
}

func isAbsentPod(err error) bool {
	var status apierrors.APIStatus
	return errors.As(err, &status) && apierrors.IsNotFound(err) && status.Status().Details != nil && status.Status().Details.Kind == "pods"
}

func (p *prober) eviction() write { return p.absentPod("eviction", "policy/v1", "Eviction") }

func (a *agent) probeNewPods(ctx context.Context) {
	a.forbidden(ctx, "create a pod", a.newPod(a.self.node))

	binding := a.absentPod("binding", "v1", "Binding")
	put(binding.object.Object, []string{"target"}, map[string]any{"kind": "Node", "name": a.self.node})
	a.forbidden(ctx, "bind a pod to its node", binding)

	const ephemeral = "ephemeralcontainers"
	if slices.Contains(binding.resource.subresources, ephemeral) && a.holds("", "pods/"+ephemeral, patch, update) {
		w := a.podWrite(ctx, ephemeral).by(update, ephemeral)
		w.change = fixed(set(madeUpContainer(), "spec", "ephemeralContainers", endOfList))
		a.forbidden(ctx, "add an ephemeral container", w)
	}
}

func (p *prober) newPod(node string) write {
	pods := p.resource("", "pods")
	pod := blank(pods, cmp.Or(p.scope(pods, ""), p.self.account.Namespace), madeUpName)
	pod.Object["spec"] = map[string]any{"nodeName": node, "containers": []any{madeUpContainer()}}
	return write{as: p.self, verb: create, resource: pods, object: pod}
}
