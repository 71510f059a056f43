package probe

import (
	"context"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	certificatesv1 "k8s.io/api/certificates/v1"

	"nodemoat/internal/admit"
)

// RefusesAutoApproval names a policy that keeps the controller manager from
// approving a bootstrap token's request, and lets it approve a renewal. It is
// empty if none does.
func (g *Gate) RefusesAutoApproval(ctx context.Context) string {
	attempt := Attempt{
		Verb: "update", Changes: []Change{Condition(string(certificatesv1.CertificateApproved))},
		Resource: Resource{Group: certificatesv1.GroupName, Path: "certificatesigningrequests/approval", Kind: "CertificateSigningRequest"},
	}
	approval := func(approver, requester, group string) admit.Request {
		request := attempt.requests(Caller{}, target{name: anyName})[0]
		request.User = authenticationv1.UserInfo{Username: approver, Groups: []string{"system:authenticated"}}
		spec := map[string]any{"signerName": certificatesv1.KubeAPIServerClientKubeletSignerName, "username": requester, "groups": []any{group}}
		set(request.Object, spec, "spec")
		set(request.OldObject, spec, "spec")
		return request
	}
	// Which of the two it is depends on --use-service-account-credentials.
	approvers := []string{"system:kube-controller-manager", "system:serviceaccount:kube-system:certificate-controller"}
	for _, policy := range g.foreign {
		if policy.Matches(admissionv1.Update, attempt.Resource) && !slices.ContainsFunc(approvers, func(approver string) bool {
			return !refuses(ctx, policy.Engine, approval(approver, "system:bootstrap:abcdef", "system:bootstrappers")) ||
				!passes(ctx, policy.Engine, approval(approver, admit.KubeletPrefix+ownNode, "system:nodes"))
		}) {
			return policy.Object.Name
		}
	}
	return ""
}
