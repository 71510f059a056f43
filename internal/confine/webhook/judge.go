// Package webhook answers the API server about requests whose target an admission
// policy cannot see. It finds the target's node, and the CEL that package confine
// compiles from the installed policies decides.
package webhook

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/admit"
	"nodemoat/internal/confine"
)

// question is one request by one caller.
type question struct {
	admit.Request
	// confined is set if the API server's configuration says that the caller is in Deny mode.
	confined bool
	// known is the target's node as far as the request or the cache proves it.
	known string
	// ask, if set, has the API server say it. No denial rests on a cache.
	ask func(context.Context) (node string, err error)
}

// errGone is what ask gives for a pod that does not exist.
var errGone = errors.New("the pod does not exist")

// objection is what speaks against a request. Nil is none.
type objection struct {
	mode          v1alpha1.Mode
	rule, message string
}

// ruleGone is no rule of a policy: the server would give the same answer.
const ruleGone = "not-found"

func (o *objection) denies() bool { return o != nil && o.mode == v1alpha1.ModeDeny }

func (o *objection) strength() int {
	if o == nil {
		return -1
	}
	return slices.Index(confine.Modes(), o.mode)
}

func (q question) callerNode() string {
	if node, isKubelet := strings.CutPrefix(q.User.Username, admit.KubeletPrefix); isKubelet {
		return node
	}
	if claim := q.User.Extra[admit.NodeClaim]; len(claim) > 0 {
		return claim[0]
	}
	return ""
}

// object words an objection as the policies word theirs.
func (q question) object(mode v1alpha1.Mode, rule, who, why string) *objection {
	if node := q.callerNode(); node != "" {
		who += fmt.Sprintf(" on %q", node)
	}
	target := strings.TrimPrefix(q.Namespace+"/"+q.Name, "/")
	return &objection{mode, rule, fmt.Sprintf("%s: %s may not %s %s %q: %s",
		rule, who, strings.ToLower(string(q.Operation)), confine.Qualified(q.Resource.Group, q.Path()), target, why)}
}

// judge gives the strongest objection of the caller's policies.
func (a *agents) judge(ctx context.Context, q question) *objection {
	if problem := a.problem(q.User.Username); problem != "" && q.confined {
		return q.object(v1alpha1.ModeDeny, confine.RuleNoPolicy, q.User.Username, problem)
	}
	ask := sync.OnceValues(func() (string, error) { return q.ask(ctx) })
	var strongest *objection
	for _, g := range a.holding(q) {
		o := g.evaluate(ctx, q, q.known)
		if o != nil && o.rule == confine.RuleOwnNode && q.ask != nil {
			switch node, err := ask(); {
			case errors.Is(err, errGone):
				o = g.gone(q)
			case err != nil:
				o = g.undecided(q, err)
			default:
				o = g.evaluate(ctx, q, node)
			}
		}
		if o.strength() > strongest.strength() {
			strongest = o
		}
	}
	return strongest
}

func (g *guard) evaluate(ctx context.Context, q question, targetNode string) *objection {
	engine, err := g.engine()
	if err != nil {
		return g.undecided(q, err)
	}
	if targetNode != "" {
		q.OldObject = confine.TargetOn(targetNode)
	}
	decision, err := engine.Evaluate(ctx, q.Request)
	if err != nil {
		return g.undecided(q, err)
	}
	if decision.Allowed {
		return nil
	}
	if rule, _, _ := strings.Cut(decision.Reason(), ": "); rule == confine.RuleOwnNode || rule == confine.RuleNoNodeClaim {
		return &objection{confine.ModeOf(g.policy), rule, decision.Reason()}
	}
	return g.undecided(q, errors.New(decision.Reason()))
}

func (g *guard) undecided(q question, cause error) *objection {
	return q.object(confine.ModeOf(g.policy), confine.RuleUndecided, g.policy.Name, "the webhook could not tell whose it is: "+cause.Error())
}

// gone answers in the server's place. Letting the request pass would hand it any
// pod that got this name a moment later.
func (g *guard) gone(q question) *objection {
	if confine.ModeOf(g.policy) != v1alpha1.ModeDeny {
		return nil
	}
	return &objection{v1alpha1.ModeDeny, ruleGone, fmt.Sprintf("pods %q not found", q.Name)}
}
