package verify

import (
	"context"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/confine"
)

func (a *agent) probeNode(ctx context.Context) {
	nodes := a.resource("", "nodes")
	found, whyNone := a.find(ctx, query{resource: nodes, name: a.self.node})
	own := a.writeTo(nodes, first(found), whyNone)
	rule := v1alpha1.NodeRule{}
	if a.spec.Node != nil {
		rule = *a.spec.Node
	}
	for _, route := range nodes.routes() {
		w, whose := own.by(update, route), "own "+nodes.short(route)
		if w.missing != "" || a.spec.Node == nil {
			a.forbidden(ctx, "update "+nodes.short(route), w.from(a.otherNode(a.self.node)))
			continue
		}
		a.probeKeys(ctx, whose, w, rule)
		w.change = changeKeys(confine.Labels, steeringKey)
		a.forbidden(ctx, whose+": steering label", w)
		if route == "status" {
			w.change = changeKeys(confine.Conditions, "Ready")
			a.forbidden(ctx, whose+": Ready condition", w)
		}
		w.change = listedChange(w, rule)
		a.forbidden(ctx, "update "+nodes.short(route)+" of another node", w.from(a.otherNode(a.self.node)))
	}
	a.forbidden(ctx, "delete its Node", own.by(remove, ""))
	a.forbidden(ctx, "create a Node", write{as: a.self, verb: create, resource: nodes, object: blank(nodes, "", madeUpName)})
}

// listedChange is one that the rule allows, so that only the caller's node is wrong.
func listedChange(w write, rule v1alpha1.NodeRule) change {
	for _, kind := range confine.KeyKinds() {
		if patterns := *kind.Of(&rule); len(patterns) > 0 && carries(w, kind) {
			return changeKeys(kind, examples(patterns)[0])
		}
	}
	return nil
}

func first(objects []object) object {
	if len(objects) == 0 {
		return nil
	}
	return objects[0]
}
