package check

import (
	"fmt"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"nodemoat/internal/rbac"
	"nodemoat/internal/scan/finding"
	"nodemoat/internal/snapshot"
)

// CSRAutoApproval is the ID of a rule that an admission policy can answer.
const CSRAutoApproval = "csr-auto-approval"

const (
	bootstrappers = "system:bootstrappers"
	authenticated = "system:authenticated"
)

func csrAutoApproval() Check {
	return newCheck(finding.Rule{
		ID:       CSRAutoApproval,
		Title:    "A bootstrap token can become any node",
		Severity: finding.Critical,
		Rationale: "The controller manager approves a kubelet certificate of any name for whoever may create " +
			"certificatesigningrequests/nodeclient. A bootstrap token left on a node or in its user data then yields every node's " +
			"identity, and so the Secrets of every pod (high). So does the right to approve such requests. It is critical when every " +
			"authenticated user has it, and low when the files do not show that the token may submit requests. kubeadm makes such a " +
			"binding, and its tokens expire after a day by default. Whether a token is valid now is not checked. Renewal, through " +
			"selfnodeclient, is safe and not reported.",
		Fix: "Remove the binding, and approve each new node's request only after checking it against the machines that you expect. " +
			"The chart's approver does that, and `approver.autoApproval=Deny` holds even when kubeadm restores the binding.",
	}, func(in Input) []finding.Finding {
		var found []finding.Finding
		var anyToken rbac.User
		for _, binding := range in.RBAC.Bindings() {
			for _, subject := range binding.Subjects {
				if subject.Kind == rbacv1.GroupKind && isBootstrapSubject(subject) {
					anyToken.Groups = append(anyToken.Groups, subject.Name)
				}
			}
		}
		slices.Sort(anyToken.Groups)
		anyToken.Groups = slices.Compact(anyToken.Groups)
		_, someTokenSubmits := in.RBAC.Rights(anyToken).Allows(csrRequest("create", "certificatesigningrequests", ""))

		for _, binding := range in.RBAC.Bindings() {
			for i, subject := range binding.Subjects {
				// Requests are cluster-scoped, so a RoleBinding gives nothing.
				if binding.Namespace != "" || !isBootstrapSubject(subject) || slices.Contains(binding.Subjects[:i], subject) {
					continue
				}
				if f, ok := bootstrapApproval(in, binding, i, someTokenSubmits); ok {
					found = append(found, f)
				}
			}
		}
		return found
	})
}

func isBootstrapSubject(s rbacv1.Subject) bool {
	if s.Kind == rbacv1.UserKind {
		return strings.HasPrefix(s.Name, "system:bootstrap:")
	}
	return s.Kind == rbacv1.GroupKind && (coversEveryToken(s) || strings.HasPrefix(s.Name, bootstrappers+":"))
}

func coversEveryToken(s rbacv1.Subject) bool {
	return s.Name == bootstrappers || s.Name == authenticated
}

func csrRequest(verb, resource, name string) rbac.Request {
	return rbac.Request{Verb: verb, Group: certificatesv1.GroupName, Resource: resource, Name: name}
}

func bootstrapApproval(in Input, binding *snapshot.Binding, i int, someTokenSubmits bool) (finding.Finding, bool) {
	subject := binding.Subjects[i]
	token := rbac.User{Groups: []string{bootstrappers, authenticated}}
	if subject.Kind == rbacv1.UserKind {
		token.Name = subject.Name
	} else {
		token.Groups = append(token.Groups, subject.Name)
	}
	rights := in.RBAC.Rights(token)
	request, right, how := approvalRoute(rights, binding)
	_, submits := rights.Allows(csrRequest("create", "certificatesigningrequests", ""))
	submits = submits || someTokenSubmits && coversEveryToken(subject)
	if how == "" || !submits && in.Snapshot.Live() {
		return finding.Finding{}, false
	}

	severity, who, proviso := finding.High, fmt.Sprintf("Whoever holds a bootstrap token of %s %q", strings.ToLower(subject.Kind), subject.Name), ""
	if subject.Name == authenticated {
		who = "Whoever holds a bootstrap token"
		if _, ok := in.RBAC.Rights(rbac.User{Groups: []string{authenticated}}).Allows(csrRequest("create", "certificatesigningrequests", "")); ok {
			severity, who = finding.Critical, "Any authenticated user"
		}
	}
	if !submits {
		severity, proviso = finding.Low, ", if a binding outside these files lets it submit requests"
	}
	return finding.Finding{
		Severity: severity,
		Workload: rbacObject("RoleBinding", "", binding.Name),
		Part:     subject.Name,
		Message:  fmt.Sprintf("%s can %s a kubelet certificate in any node's name and read the Secrets of that node's pods%s.", who, how, proviso),
		Fix: fmt.Sprintf("Remove %s %q from %s, and approve each new node's request after checking it against the machines that you expect.",
			subject.Kind, subject.Name, binding),
		Location: finding.At(binding.Origin.At(fmt.Sprintf("subjects[%d]", i))),
		Grants: []finding.Grant{{
			Verb: request.Verb, Group: request.Group, Resource: request.Resource, Names: append([]string{}, right.Rule.ResourceNames...),
			Binding: binding.String(), Role: right.Role.String(),
			Location: finding.At(right.Rule.Origin), BindingLocation: finding.At(binding.Origin),
		}},
	}, true
}

// approvalRoute finds the right of this binding that gets a token's request approved.
func approvalRoute(rights rbac.Rights, binding *snapshot.Binding) (request rbac.Request, right rbac.Right, how string) {
	own := rbac.Rights{List: slices.DeleteFunc(slices.Clone(rights.List), func(r rbac.Right) bool { return r.Binding != binding })}
	request = csrRequest("create", "certificatesigningrequests/nodeclient", "")
	if right, ok := own.Allows(request); ok {
		return request, right, "get automatic approval for"
	}
	// The token names its own request, so resourceNames are no obstacle.
	const approval = "certificatesigningrequests/approval"
	if !slices.ContainsFunc(rights.List, func(r rbac.Right) bool {
		return r.Binding.Namespace == "" && (r.Covers("update", request.Group, approval) || r.Covers("patch", request.Group, approval))
	}) {
		return request, right, ""
	}
	for _, signer := range []string{certificatesv1.KubeAPIServerClientKubeletSignerName, certificatesv1.KubeAPIServerClientSignerName, "kubernetes.io/*"} {
		request = csrRequest("approve", "signers", signer)
		if right, ok := own.Allows(request); ok {
			return request, right, "approve its own request for"
		}
	}
	return request, right, ""
}
