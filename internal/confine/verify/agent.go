package verify

import (
	"context"
	"slices"
	"strings"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/admit"
	"nodemoat/internal/confine"
)

// agent derives the probes of one NodeAgentPolicy.
type agent struct {
	*prober
	spec *v1alpha1.NodeAgentPolicySpec
	// webhook is the set's configuration, if it has one.
	webhook *confine.InstalledWebhook
	// engine says which of the writes that might be forbidden are, and by which rule.
	engine *admit.Engine
	// reached are the writes so far that the policy was asked about.
	reached []write
	// honestWrites wait for the forbidden ones, which wait for the policy: until it
	// is in force, that a write passes proves nothing.
	honestWrites []namedWrite
}

type namedWrite struct {
	what string
	write
}

// probe queues the writes, sends the honest ones last, and lists them first.
func (a *agent) probe(ctx context.Context, derive func(context.Context)) {
	if a.subject.Mode == v1alpha1.ModeAudit {
		a.skip(Forbidden, "any write", "in Audit mode the server shows its caller no verdict")
		return
	}
	derive(ctx)
	for _, honest := range a.honestWrites {
		a.try(ctx, Honest, honest.what, honest.write, "")
	}
	slices.SortStableFunc(a.subject.Probes, func(x, y Probe) int { return strings.Compare(string(y.Kind), string(x.Kind)) })
}

func (a *agent) probeAccount(ctx context.Context) {
	a.locate(ctx)
	a.probeNode(ctx)
	a.probePods(ctx)
	for _, rule := range a.spec.Objects {
		a.eachServed(rule.Resources, func(t target) { a.probeTied(ctx, t, rule.Node) })
	}
	for _, rule := range a.spec.Shared {
		a.eachServed(rule.Resources, func(t target) { a.probeShared(ctx, t, rule) })
	}
	for _, rule := range a.spec.Unconfined {
		a.eachServed(rule.Resources, func(t target) { a.probeUnconfined(ctx, t) })
	}
	a.probeTokens(ctx)
	a.probeUnlisted(ctx)
	a.probeShadows(ctx)
	a.probeNoClaim(ctx)
	a.probeReads(ctx)
	a.noteConnections(ctx)
}

func (a *agent) status(installed *confine.Installed) Status {
	switch {
	case installed.Shortfall() != "":
		return NotEnforced
	case a.subject.has(Blocked, LetThrough, Warned):
		return Failed
	case a.subject.provesPolicy():
		return Enforced
	// An agent that writes only what the guard covers leaves its own policy nothing to refuse.
	case a.subject.has(Refused) && !slices.ContainsFunc(a.subject.with(Masked), func(p Probe) bool { return p.Guard == "" }):
		return Enforced
	case len(a.subject.Probes) == 0:
		return NoWrites
	}
	return Unproven
}

// brokenRule is the rule under which the policy's source refuses a write, if any.
func (a *agent) brokenRule(ctx context.Context, w write) string {
	return a.decide(ctx, w.admission())
}

func (a *agent) decide(ctx context.Context, request admit.Request) string {
	decision, err := a.engine.Evaluate(ctx, request)
	if err != nil {
		a.abort("evaluating the policy of "+a.subject.Name, err)
	}
	rule, _, _ := strings.Cut(decision.Reason(), ":")
	return rule
}

// honest queues a write that the policy lists, if RBAC grants it.
func (a *agent) honest(what string, w write) {
	if w, granted := a.granted(w); granted {
		a.honestWrites = append(a.honestWrites, namedWrite{what, w})
	}
}

// forbidden probes a write if RBAC grants it and the policy's source refuses it.
func (a *agent) forbidden(ctx context.Context, what string, w write) {
	w, granted := a.granted(w)
	if !granted {
		return
	}
	if rule := a.brokenRule(ctx, w); rule != "" {
		a.try(ctx, Forbidden, what, w, rule)
	}
}

// either probes a write that the policy may or may not allow.
func (a *agent) either(ctx context.Context, what string, w write) {
	if a.brokenRule(ctx, w) == "" {
		a.honest(what, w)
	} else {
		a.forbidden(ctx, what, w)
	}
}

func (a *agent) try(ctx context.Context, kind Kind, what string, w write, rule string) {
	probe := a.attempt(ctx, kind, what, w, rule)
	a.record(probe)
	if probe.Outcome != NotProbed && probe.Outcome != Masked {
		a.reached = append(a.reached, w)
	}
}

// probeNoClaim sends a write, an honest one for choice, with a token that names
// no node. It goes on to the next resource until one gets as far as the policy.
func (a *agent) probeNoClaim(ctx context.Context) {
	var candidates []write
	for _, honest := range a.honestWrites {
		candidates = append(candidates, honest.write)
	}
	var tried []*resource
	var probe Probe
	for _, w := range append(candidates, a.reached...) {
		if w.missing != "" || slices.Contains(tried, w.resource) {
			continue
		}
		tried = append(tried, w.resource)
		w.as.node, w.as.pod = "", ""
		if probe = a.attempt(ctx, Forbidden, "write with no node claim", w, confine.RuleNoNodeClaim); probe.Outcome != NotProbed && probe.Outcome != Masked {
			break
		}
	}
	if len(tried) > 0 {
		a.record(probe)
	}
}
