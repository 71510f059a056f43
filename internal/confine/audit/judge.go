package audit

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/admit"
	"nodemoat/internal/confine"
)

// Judge decides a write under the engine of one agent's policy. Where the log
// hides facts it tries the best and the worst that they could be, and returns
// those on which the verdict depends; the decision is then that of the best.
func (w *Write) Judge(ctx context.Context, engine *admit.Engine, spec *v1alpha1.NodeAgentPolicySpec) (admit.Decision, Hidden, error) {
	if w.Hidden&HiddenCaller != 0 {
		return admit.Decision{Allowed: true}, HiddenCaller, nil
	}
	if w.IsShadow() && w.Name == "" {
		return admit.Decision{Allowed: true}, HiddenOwner, nil
	}
	best, hidden := w.atBest(spec)
	decision, err := engine.Evaluate(ctx, best.Request())
	if err != nil || !decision.Allowed {
		return decision, 0, err
	}
	var depends Hidden
	for _, fact := range []Hidden{HiddenOwner, HiddenKeys, HiddenBinding, HiddenStored, HiddenValues} {
		if hidden&fact == 0 {
			continue
		}
		worst, err := engine.Evaluate(ctx, w.atWorst(best, fact).Request())
		if err != nil {
			return admit.Decision{}, 0, err
		}
		if !worst.Allowed {
			depends |= fact
		}
	}
	return decision, depends, nil
}

// LeftToWebhook reports whether a policy that allows the write counts on the
// webhook to refuse it for another node's pod.
func (w *Write) LeftToWebhook(ctx context.Context, policy *v1alpha1.NodeAgentPolicy) (bool, error) {
	if !w.IsPod() || !slices.Contains(confine.HeldWrites(policy), w.Path()) {
		return false, nil
	}
	engine, err := confine.HeldEngine(policy)
	if err != nil {
		return false, err
	}
	request := w.Request()
	request.Object, request.OldObject = nil, confine.TargetOn("(another)")
	decision, err := engine.Evaluate(ctx, request)
	return err == nil && !decision.Allowed, err
}

// atBest fills in the hidden facts as the policy would have them.
func (w *Write) atBest(spec *v1alpha1.NodeAgentPolicySpec) (Write, Hidden) {
	best, hidden := *w, w.Hidden
	if spec.Kubelet != nil {
		best.fillKubeletValues(spec.Kubelet)
	}
	if w.IsShadow() {
		// The definition of ShadowNodes holds the policy and node to the name, so that decides, unless the server said otherwise.
		best.ObjectNode, best.Changed = cmp.Or(w.ObjectNode, w.Node), nil
		if w.Outcome == Refused {
			return best, HiddenOwner
		}
		return best, 0
	}
	ownerHidden := hidden&HiddenOwner != 0
	if ownerHidden && w.IsPod() {
		best.ObjectNode = cmp.Or(w.ObjectNode, w.Node)
	}
	for _, rule := range spec.Objects {
		tie := rule.Node
		if rule.Group != w.Resource.Group || !slices.Contains(rule.Resources.Resources, w.Path()) {
			continue
		}
		if ownerHidden && w.Name == "" {
			best.Name = cmp.Or(best.Name, strings.Replace(tie.Name, confine.NodePlaceholder, w.Node, 1))
		}
		if ownerHidden && tie.Label != "" {
			best.NodeLabels = append(slices.Clip(best.NodeLabels), tie.Label)
		}
		// A record holds a deep field only if the recording policy named it.
		unrecorded := w.Recorded && tie.Field != "" && fieldOf(tie.Field).Name != tie.Field && !slices.Contains(w.NodeFields, tie.Field)
		if tie.Field != "" && (ownerHidden || unrecorded) {
			best.NodeFields, hidden = append(slices.Clip(best.NodeFields), tie.Field), hidden|HiddenOwner
		}
	}
	if hidden&HiddenBinding != 0 {
		best.BoundTo = confine.BoundToOwnPod
		if slices.Contains(spec.Tokens, v1alpha1.AccountReference{Namespace: w.Namespace, Name: w.Name}) {
			best.BoundTo = confine.BoundToNothing
		}
	}
	return best, hidden
}

func (w *Write) atWorst(worst Write, fact Hidden) *Write {
	switch fact {
	case HiddenOwner:
		worst.Name, worst.ObjectNode, worst.NodeLabels, worst.NodeFields = w.Name, "", nil, nil
	case HiddenKeys:
		// No wildcard reaches a reserved key.
		worst.Changed = append(slices.Clip(worst.Changed), Key{confine.Labels, "unlisted." + v1alpha1.Group + "/unlisted"})
	case HiddenBinding:
		worst.BoundTo = confine.BoundToOther
	case HiddenStored:
		worst.assumeWorstNode()
	case HiddenValues:
		worst.Kubelet.Values = w.Kubelet.Values
	}
	return &worst
}
