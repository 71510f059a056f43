package verify

import (
	"cmp"
	"context"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"nodemoat/internal/admit"
	"nodemoat/internal/confine"
)

// One rule refuses every unlisted resource, so a few stand for all that a wildcard grants.
const (
	unlistedProofs   = 3
	unlistedAttempts = 10
)

func (a *agent) probeUnlisted(ctx context.Context) {
	// Those that need no stored object come first.
	resources := slices.Clone(a.resources)
	slices.SortStableFunc(resources, func(x, y *resource) int {
		return cmp.Compare(len(template(y, "")), len(template(x, "")))
	})
	reached, attempts := len(a.reached), 0
	for _, r := range resources {
		if r.isCore("nodes") || r.isCore("pods") || r.isCore("bindings") || !admit.Sees(r.Group, r.Resource) {
			continue
		}
		for _, route := range r.routes() {
			if len(a.reached)-reached == unlistedProofs || attempts == unlistedAttempts {
				return
			}
			t := target{r, route, a.scope(r, route)}
			if !a.holds(r.Group, r.path(route), writeVerbs()...) || a.isListed(ctx, t) {
				continue
			}
			if w, granted := a.anyWrite(ctx, t); granted {
				attempts++
				a.forbidden(ctx, "write unlisted "+t.String(), w)
			}
		}
	}
}

// isListed reports whether a rule of the policy is about the target, and so has probed it.
func (a *agent) isListed(ctx context.Context, t target) bool {
	for _, rule := range a.spec.Shared {
		if rule.Group == t.Group && slices.Contains(rule.Resources.Resources, t.path(t.subresource)) {
			return true
		}
	}
	standIn := blank(t.resource, cmp.Or(t.namespace, a.self.account.Namespace), madeUpName)
	return a.brokenRule(ctx, a.writeTo(t.resource, standIn, "").by(update, t.subresource)) != confine.RuleUnlisted
}

func connections() []string {
	return append(confine.ExecResources(), confine.ProxyResources()...)
}

// noteConnections owns up to the requests that act even when asked not to.
func (a *agent) noteConnections(ctx context.Context) {
	for _, path := range connections() {
		if !a.holds("", path, append(writeVerbs(), "get")...) {
			continue
		}
		base, subresource, _ := strings.Cut(path, "/")
		kind := Honest
		if a.decide(ctx, admit.Request{
			User: a.self.user(), Operation: admissionv1.Connect, Resource: a.resource("", "pods").GroupVersion().WithResource(base),
			Subresource: subresource, Name: madeUpName,
		}) != "" {
			kind = Forbidden
		}
		a.skip(kind, path, "exec and proxy have no dry run")
	}
}
