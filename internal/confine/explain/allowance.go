package explain

import (
	"context"
	"fmt"
	"slices"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/admit"
	"nodemoat/internal/confine"
)

// allows reports whether the request passes under another spec for the candidate's agent.
func (x *explainer) allows(ctx context.Context, c *candidate, spec v1alpha1.NodeAgentPolicySpec) (bool, error) {
	spec.ServiceAccount = c.agent.Spec.ServiceAccount
	policy := confine.NewPolicy(c.agent.Name, spec)
	if len(confine.Validate(policy)) > 0 {
		return false, nil
	}
	engine, err := confine.Engine(c.set, v1alpha1.ModeDeny, policy)
	if err != nil {
		return false, err
	}
	decision, _, err := x.decide(ctx, engine, policy)
	return decision.Allowed, err
}

// allowance finds the part of the policy that lets the request through by itself.
func (x *explainer) allowance(ctx context.Context, c *candidate) (string, error) {
	type part struct {
		path string
		spec v1alpha1.NodeAgentPolicySpec
	}
	var parts []part
	w, spec := x.request.write, c.agent.Spec
	add := func(relevant bool, path string, alone v1alpha1.NodeAgentPolicySpec) {
		if relevant {
			parts = append(parts, part{path, alone})
		}
	}
	mentions := func(match v1alpha1.Resources) bool {
		return slices.Contains(match.Resources, w.Path()) || slices.Contains(match.Resources, "*")
	}
	if !admit.Sees(w.Resource.Group, w.Path()) {
		return "admission never sees this resource", nil
	}
	add(w.IsShadow(), "the rule for its own ShadowNode", v1alpha1.NodeAgentPolicySpec{})
	add(w.IsLease() && spec.Heartbeat != nil, "spec.heartbeat", v1alpha1.NodeAgentPolicySpec{Heartbeat: spec.Heartbeat})
	add(w.IsNode() && spec.Node != nil, "spec.node", v1alpha1.NodeAgentPolicySpec{Node: spec.Node})
	add(w.IsNodeProxy() && spec.Reads != nil, "spec.reads", v1alpha1.NodeAgentPolicySpec{Reads: spec.Reads})
	add(w.IsPod() && spec.Pods != nil, "spec.pods", v1alpha1.NodeAgentPolicySpec{Pods: spec.Pods})
	add(w.IsToken(), "a token for its own pod", v1alpha1.NodeAgentPolicySpec{})
	add(w.IsToken() && spec.Tokens != nil, "spec.tokens", v1alpha1.NodeAgentPolicySpec{Tokens: spec.Tokens})
	for i, rule := range spec.Objects {
		add(mentions(rule.Resources), indexed("spec.objects", i), v1alpha1.NodeAgentPolicySpec{Objects: spec.Objects[i : i+1]})
	}
	for i, rule := range spec.Shared {
		add(mentions(rule.Resources), indexed("spec.shared", i), v1alpha1.NodeAgentPolicySpec{Shared: spec.Shared[i : i+1]})
	}
	for i, rule := range spec.Unconfined {
		add(mentions(rule.Resources), indexed("spec.unconfined", i), v1alpha1.NodeAgentPolicySpec{Unconfined: spec.Unconfined[i : i+1]})
	}
	if len(parts) == 1 {
		return parts[0].path, nil
	}
	for _, p := range parts {
		if allowed, err := x.allows(ctx, c, p.spec); allowed || err != nil {
			return p.path, err
		}
	}
	return "several rules under spec.shared together", nil
}

// noteWebhook owns up to an allowance that admission cannot hold to the caller's node.
func (x *explainer) noteWebhook(ctx context.Context, c *candidate) error {
	left, err := x.request.write.LeftToWebhook(ctx, c.agent)
	if left {
		x.note("only nodemoat webhook holds %s to the caller's node, and it is not judged here; without it this passes for any pod", x.request.Path())
	}
	return err
}

func indexed(path string, index int) string { return fmt.Sprintf("%s[%d]", path, index) }
