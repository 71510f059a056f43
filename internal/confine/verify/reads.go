package verify

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/confine"
	"nodemoat/internal/confine/probe"
	"nodemoat/internal/snapshot"
)

// probeReads asks the server what the agent may read, and reads nothing.
func (a *agent) probeReads(ctx context.Context) {
	var held []string
	if a.spec.Reads != nil {
		held = slices.DeleteFunc(slices.Clone(a.spec.Reads.OwnNode), func(resource string) bool { return !a.holds("", resource, "get", "list", "watch") })
	}
	for _, resource := range held {
		if a.subject.Mode != v1alpha1.ModeDeny {
			a.skip(Forbidden, "read "+resource+" of another node", "an authorizer cannot warn")
			continue
		}
		name := madeUpName
		if resource == confine.NodeProxyResource {
			a.review(ctx, Honest, "read nodes/proxy of its node", a.self, probe.ReadAttributes(resource, "", a.self.node), "")
			name = a.otherNode(a.self.node)
		} else if strings.HasPrefix(resource, "pods") && a.ownPod != nil {
			own := probe.ReadAttributes(resource, a.ownPod.GetNamespace(), a.ownPod.GetName())
			a.review(ctx, Honest, "read "+resource+" of its node", a.self, own, "")
		}
		foreign := probe.ReadAttributes(resource, madeUpName, name)
		if !strings.HasPrefix(resource, "pods") {
			a.review(ctx, Forbidden, "read "+resource+" of another node", a.self, foreign, confine.RuleOwnNode)
		}
		// Only the entry that fails closed passes on a caller that names no node.
		a.review(ctx, Forbidden, "read "+resource+" with no node claim", caller{account: a.self.account}, foreign, confine.RuleNoNodeClaim)
	}
	if a.spec.Pods != nil && a.spec.Pods.Exec && a.webhook != nil || slices.ContainsFunc(held, probe.Dials) {
		a.noteAddresses(ctx)
	}
}

func (a *agent) review(ctx context.Context, kind Kind, what string, as caller, read *authorizationv1.ResourceAttributes, rule string) {
	a.settle(ctx, func() Probe {
		status, err := a.access(ctx, as, authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: read})
		if err != nil {
			a.abort("asking what "+a.subject.Account+" may read", err)
		}
		probe := Probe{Write: what, Kind: kind, Node: as.node, Helper: Authorizer, Message: cmp.Or(status.EvaluationError, status.Reason)}
		switch refusedBy := confine.WebhookRule(status.Reason); {
		case kind == Honest && !status.Denied:
			probe.Outcome, probe.Message = Passed, ""
		case kind == Honest || status.Denied && refusedBy == "" && status.EvaluationError != "":
			probe.Outcome = Blocked
		case !status.Denied:
			probe.Outcome = LetThrough
		case refusedBy == rule:
			probe.Outcome, probe.Reason = Refused, rule
		default:
			probe.Outcome, probe.Reason = Masked, "another rule or authorizer"
		}
		return probe
	})
}

func (c *cluster) access(ctx context.Context, as caller, spec authorizationv1.SelfSubjectAccessReviewSpec) (authorizationv1.SubjectAccessReviewStatus, error) {
	review := authorizationv1.SelfSubjectAccessReview{Spec: spec}
	body, err := json.Marshal(review)
	if err == nil {
		body, err = bodyOf(as.sign(c.dryRun("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", jsonType, body)).Do(ctx))
	}
	if err == nil {
		err = json.Unmarshal(body, &review)
	}
	return review.Status, err
}

// noteAddresses owns up to the way to other kubelets that no webhook sees.
func (a *agent) noteAddresses(ctx context.Context) {
	nodes, _ := a.find(ctx, query{resource: a.resource("", "nodes"), name: a.self.node})
	var node corev1.Node
	if len(nodes) > 0 {
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(nodes[0].Object, &node); err != nil {
			a.abort("reading node "+a.self.node, err)
		}
	}
	if shortfall := confine.AddressShortfall(confine.FindInstalled(a.snapshot), snapshot.NodeOf(&node)); shortfall != "" {
		a.skip(Forbidden, "reach another kubelet under its own node's name", shortfall)
	}
}
