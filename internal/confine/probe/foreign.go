package probe

import (
	"context"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"

	"nodemoat/internal/admit"
	"nodemoat/internal/snapshot"
)

// Foreign is an admission policy that someone else wrote.
type Foreign struct {
	snapshot.Located[admissionv1.ValidatingAdmissionPolicy]
	Bindings []*admissionv1.ValidatingAdmissionPolicyBinding
	// Engine evaluates this policy alone. It fails if the policy does not compile.
	Engine func() (*admit.Engine, error)
}

// Holds reports whether the policy refuses every form of an attempt because of
// who makes it. A policy that refuses a probe from anyone, say for a missing
// label, would let a better-made request through.
func (f *Foreign) Holds(ctx context.Context, caller Caller, attempt Attempt) bool {
	if len(f.Bindings) == 0 || !f.Matches(Operation(attempt.Verb, attempt.Resource), attempt.Resource) {
		return false
	}
	return len(attempt.left(caller, nil, func(request admit.Request) bool {
		if !refuses(ctx, f.Engine, request) {
			return false
		}
		person, neighbour := request, request
		person.User = authenticationv1.UserInfo{Username: anyName, Groups: []string{"system:authenticated"}}
		neighbour.User = admit.PodUser(caller.Account, otherNode, otherNode)
		return passes(ctx, f.Engine, person) || passes(ctx, f.Engine, neighbour)
	})) == 0
}

// Rules lists the policy's resource rules that name an operation on a resource, in any version.
func (f *Foreign) Rules(operation admissionv1.OperationType, resource Resource) []admissionv1.NamedRuleWithOperations {
	if f.Object.Spec.MatchConstraints == nil {
		return nil
	}
	base, subresource, _ := strings.Cut(resource.Path, "/")
	return slices.DeleteFunc(slices.Clone(f.Object.Spec.MatchConstraints.ResourceRules), func(rule admissionv1.NamedRuleWithOperations) bool {
		return !listed(rule.Operations, operation) || !listed(rule.APIGroups, resource.Group) ||
			!slices.ContainsFunc(rule.Resources, func(pattern string) bool {
				wantBase, wantSubresource, _ := strings.Cut(pattern, "/")
				return (wantBase == "*" || wantBase == base) && (wantSubresource == "*" || wantSubresource == subresource)
			})
	})
}

// Matches spares compiling a policy that is about other resources.
func (f *Foreign) Matches(operation admissionv1.OperationType, resource Resource) bool {
	return len(f.Rules(operation, resource)) > 0
}

func listed[T ~string](list []T, value T) bool {
	return slices.Contains(list, value) || slices.Contains(list, "*")
}
