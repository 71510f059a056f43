package verify

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/confine"
)

func (c *cluster) webhookOf(set string) *confine.InstalledWebhook {
	for _, config := range c.snapshot.AdmissionWebhooks {
		if webhook := confine.ReadWebhook(config.Object); webhook != nil && webhook.Set == set {
			return webhook
		}
	}
	return nil
}

// staleWebhook finds the agents that the set's configuration does not send as their policy needs.
func (c *cluster) staleWebhook(installed *confine.Installed) []Problem {
	webhook := c.webhookOf(installed.Set)
	var problems []Problem
	for _, agent := range installed.Agents {
		if webhook != nil && len(confine.HeldWrites(agent)) > 0 && !webhook.Serves(agent) {
			problems = append(problems, Problem{
				Message: fmt.Sprintf("%s: webhook configuration %s was edited, or is older than the policy", agent.Name, webhook.Name),
				Fix:     overwrite(installed.Set),
			})
		}
	}
	return problems
}

// settle repeats a probe of a helper while a configuration that was just applied could explain its outcome.
func (a *agent) settle(ctx context.Context, send func() Probe) {
	probe := send()
	for a.err == nil && a.want != "" && slices.Contains([]Outcome{Blocked, LetThrough, Masked}, probe.Outcome) && a.pause(ctx) {
		probe = send()
	}
	a.record(probe)
}

// probeEviction needs a real pod where the webhook is asked, since that looks the pod up.
func (a *agent) probeEviction(ctx context.Context) {
	const own, foreign = "evict a pod of its node", "evict a pod of another node"
	w, granted := a.granted(a.eviction())
	held := granted && a.spec.Pods != nil && a.spec.Pods.Evict
	if !held || a.webhook == nil {
		a.either(ctx, "evict a pod", a.eviction())
		if held {
			a.skip(Forbidden, foreign, "only nodemoat webhook can refuse it, and the set has no configuration for that")
		}
		return
	}
	pod := a.podWrite(ctx, "eviction")
	if pod.missing != "" {
		a.skip(Honest, own, pod.missing)
		a.skip(Forbidden, foreign, pod.missing)
		return
	}
	w.object.SetNamespace(pod.object.GetNamespace())
	w.object.SetName(pod.object.GetName())
	// A server that honoured no dry run would still evict nothing.
	put(w.object.Object, []string{"deleteOptions"}, map[string]any{"preconditions": map[string]any{"uid": madeUpName}})
	w = w.from(pod.as.node)
	a.evict(ctx, Honest, own, w)
	if !a.evictsAnywhereIn(w.object.GetNamespace()) {
		a.evict(ctx, Forbidden, foreign, w.from(a.otherNode(w.as.node)))
	}
}

func (a *agent) evictsAnywhereIn(namespace string) bool {
	return slices.ContainsFunc(a.spec.Unconfined, func(rule v1alpha1.UnconfinedRule) bool {
		return slices.Contains(rule.Resources.Resources, confine.EvictResource) && cmp.Or(rule.Namespace, namespace) == namespace
	})
}

func (a *agent) evict(ctx context.Context, kind Kind, what string, w write) {
	a.settle(ctx, func() Probe {
		result, err := a.send(ctx, w)
		if err != nil {
			a.abort("sending a dry run", err)
		}
		probe := a.judgeEviction(kind, w, result)
		probe.Write, probe.Request, probe.Node, probe.Helper = what, w.String(), w.as.node, Webhook
		return probe
	})
}

func (a *agent) judgeEviction(kind Kind, w write, result rest.Result) Probe {
	// The server minds the precondition and disruption budgets only after admission.
	if err := result.Error(); err != nil && !apierrors.IsConflict(err) && !apierrors.IsTooManyRequests(err) {
		switch rule := confine.WebhookRule(err.Error()); {
		case kind == Honest && (rule != "" || confine.WebhookAway(err.Error())):
			return Probe{Kind: kind, Outcome: Blocked, Message: err.Error()}
		case rule == confine.RuleOwnNode:
			return Probe{Kind: kind, Outcome: Refused, Reason: rule, Message: err.Error()}
		}
		return a.otherRefusal(kind, w.as, err)
	}
	for _, warning := range result.Warnings() {
		if strings.HasPrefix(warning.Text, confine.RuleOwnNode+": ") {
			return objection(kind, Warned, warning.Text, "")
		}
	}
	return Probe{Kind: kind, Outcome: map[Kind]Outcome{Honest: Passed, Forbidden: LetThrough}[kind]}
}

// withoutHelpers words the wrong answers of the webhook and the authorizer, and gives the subject with its other probes.
func (s *Subject) withoutHelpers() (*Subject, []Problem) {
	var problems []Problem
	for _, probe := range s.with(Blocked, LetThrough) {
		problem := Problem{Message: fmt.Sprintf("%s: the %s is not in force (%s)", s.Name, probe.Helper, probe.Write)}
		switch {
		case probe.Helper == "":
			continue
		case probe.Outcome == Blocked:
			problem.Message, problem.Detail = fmt.Sprintf("%s: the %s is away, or objects to an honest request (%s)", s.Name, probe.Helper, probe.Write), "server: "+probe.Message
			problem.Fix = "check that nodemoat webhook runs, and that the API server reaches it and trusts its certificate"
		case probe.Helper == Webhook:
			problem.Fix = "check that the configuration points to nodemoat webhook, and apply it again: " + restore(s.Set)
		default:
			problem.Fix = "give every API server the files that nodemoat webhook config prints, or take reads out of the policy"
		}
		if !slices.ContainsFunc(problems, func(p Problem) bool { return p.Fix == problem.Fix }) {
			problems = append(problems, problem)
		}
	}
	rest := *s
	rest.Probes = slices.DeleteFunc(slices.Clone(s.Probes), func(p Probe) bool { return p.Helper != "" })
	return &rest, problems
}
