package probe

import (
	"context"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"nodemoat/internal/admit"
	"nodemoat/internal/confine"
	"nodemoat/internal/snapshot"
)

// Helper is the part of "nodemoat webhook" that applies a policy where admission policies cannot.
type Helper string

// The two parts.
const (
	Webhook    Helper = "the webhook"
	Authorizer Helper = "the authorizer"
)

// helperOf says which part the policy leaves an attempt to, if any.
func (g guard) helperOf(attempt Attempt) Helper {
	switch path := attempt.Resource.Path; {
	case attempt.Resource.Group != "":
	case slices.Contains(confine.HeldWrites(g.source), path):
		return Webhook
	case slices.Contains(confine.HeldReads(g.source), path) && (path == confine.NodeProxyResource || slices.Contains(confine.ReadVerbs(), attempt.Verb)):
		return Authorizer
	}
	return ""
}

// Dials reports whether the API server serves a resource by dialling the address that a Node reports.
func Dials(resource string) bool {
	return resource == confine.NodeProxyResource || resource == "pods/log" || slices.Contains(confine.ExecResources(), resource)
}

// unpinned words why some node may report another's address, or is empty if none may.
func unpinned(s *snapshot.Snapshot, all []*confine.Installed) string {
	if len(s.Nodes) == 0 {
		return "the input shows no Node with pinned addresses"
	}
	for _, node := range s.Nodes {
		if shortfall := confine.AddressShortfall(all, node); shortfall != "" {
			return "on node " + node.Name + ", " + shortfall
		}
	}
	return ""
}

// helperShortfall words why a helper that the policy counts on earns no credit.
func (g *Gate) helperShortfall(guard guard, helper Helper, resource string) string {
	account := confine.AccountOf(guard.source)
	switch {
	case helper == Authorizer && !g.authorized.proves(account, resource):
		return g.authorized.doubt()
	case helper == Webhook && !guard.routed:
		shortfall := "the set has no webhook configuration"
		for _, webhook := range g.webhooks {
			if webhook.Set == guard.set {
				shortfall = webhook.Shortfall(account, resource)
				if shortfall == "" {
					break
				}
				shortfall = "webhook configuration " + webhook.Name + " " + shortfall
			}
		}
		if shortfall != "" {
			return shortfall
		}
	}
	if Dials(resource) && g.unpinned != "" {
		return "the API server dials whatever address a Node reports, and " + g.unpinned
	}
	return ""
}

// withHelper narrows a verdict by what the guard's helper refuses.
func (g *Gate) withHelper(ctx context.Context, guard guard, caller Caller, attempt Attempt, verdict Verdict) Verdict {
	helper := guard.helperOf(attempt)
	if helper == "" || len(verdict.Left) == 0 {
		return verdict
	}
	if verdict.Unhelped = g.helperShortfall(guard, helper, attempt.Resource.Path); verdict.Unhelped != "" {
		return verdict
	}
	left := attempt.scopesOf(slices.DeleteFunc(attempt.targets(&guard.source.Spec), func(on target) bool {
		return refuses(ctx, guard.held, attempt.heldRequest(caller, on))
	}))
	if !attempt.narrowedTo(left) {
		return verdict
	}
	return Verdict{Left: left, Policy: guard.policy, Ours: true, Helper: helper}
}

// heldRequest is the attempt as the webhook puts it to its engine, having looked the target up.
func (a Attempt) heldRequest(caller Caller, on target) admit.Request {
	node := otherNode
	if caller.Claim == AnyNode {
		node = ownNode
	}
	resource, subresource, _ := strings.Cut(a.Resource.Path, "/")
	request := admit.Request{
		User: caller.user(), Operation: Operation(a.Verb, a.Resource), OldObject: confine.TargetOn(node),
		Resource: schema.GroupVersionResource{Version: "v1", Resource: resource}, Subresource: subresource,
		Namespace: on.namespace, Name: strings.Replace(on.name, "*", anyName, 1),
	}
	if request.Operation == "" {
		request.Operation = admissionv1.OperationType(strings.ToUpper(a.Verb))
	}
	if resource == "nodes" {
		request.Name, request.OldObject = node, nil
	}
	return request
}
