package confine

import (
	"fmt"
	"maps"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	apiserver "k8s.io/apiserver/pkg/apis/apiserver/v1beta1"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/admit"
)

// Authorizer says where the API server finds the webhook as an authorizer.
type Authorizer struct {
	// Namespace holds the webhook's own account, whose reads must not wait for it.
	Namespace string
	// The paths, on the API server's machine, of the kubeconfigs for
	// AuthorizeConfinedPath and AuthorizeOthersPath.
	ConfinedKubeconfig, OthersKubeconfig string
}

// SameAuthorization reports whether two lists of valid policies need the same AuthorizationConfiguration.
func SameAuthorization(a, b []*v1alpha1.NodeAgentPolicy) bool {
	return maps.EqualFunc(routesOf(a, HeldReads).Confined, routesOf(b, HeldReads).Confined, slices.Equal)
}

// Configuration writes the file for the API server's --authorization-config. The
// webhook comes first, since it only denies and the first opinion counts.
func (a Authorizer) Configuration(policies []*v1alpha1.NodeAgentPolicy) ([]byte, error) {
	const r = "request.resourceAttributes"
	own := UserOf(types.NamespacedName{Namespace: a.Namespace, Name: WebhookName})
	table := routesOf(policies, HeldReads).Confined
	if table[own] != nil {
		return nil, fmt.Errorf("a NodeAgentPolicy holds the reads of %s, so the webhook would wait for itself", own)
	}
	isRead := r + ".verb in " + listLiteral(ReadVerbs())
	isConfined := "has(" + r + ") && " + r + ".group == '' &&\n(" + isRead + " || " + r + ".resource == 'nodes') &&\n" +
		listsUnder(table, "request.user", r+".resource + ("+r+".subresource == '' ? '' :\n'/' + "+r+".subresource)")
	others := []string{
		"request.user.startsWith('" + admit.KubeletPrefix + "') ||\n'" + admit.NodeClaim + "' in request.extra",
		"request.user != " + stringLiteral(own),
		// Beside reads, what a quarantine's admission policy never sees.
		"has(" + r + ") && (" + isRead + " ||\n" + r + ".verb.startsWith('impersonate') ||\n" + r + ".group == '" + admissionv1.GroupName + "' ||\n" +
			r + ".resource == 'nodes' && !(" + r + ".subresource in ['', 'status']))",
	}
	// v1 needs Kubernetes 1.32, and has the same fields.
	config := apiserver.AuthorizationConfiguration{TypeMeta: metav1.TypeMeta{APIVersion: apiserver.ConfigSchemeGroupVersion.String(), Kind: "AuthorizationConfiguration"}}
	if len(table) > 0 {
		// An answer about a pod holds only until the pod is replaced, and a lifetime of zero means the default.
		config.Authorizers = append(config.Authorizers,
			authorizerEntry("nodemoat-confined", a.ConfinedKubeconfig, apiserver.FailurePolicyDeny, 5*time.Second, time.Nanosecond, isConfined))
		others = append(others, "!("+isConfined+")")
	}
	config.Authorizers = append(config.Authorizers,
		authorizerEntry("nodemoat-others", a.OthersKubeconfig, apiserver.FailurePolicyNoOpinion, time.Second, time.Second, others...),
		apiserver.AuthorizerConfiguration{Type: "Node", Name: "node"}, apiserver.AuthorizerConfiguration{Type: "RBAC", Name: "rbac"})
	return document(config)
}

func authorizerEntry(name, kubeconfig, failure string, timeout, lifetime time.Duration, conditions ...string) apiserver.AuthorizerConfiguration {
	hook := &apiserver.WebhookConfiguration{
		AuthorizedTTL: metav1.Duration{Duration: lifetime}, UnauthorizedTTL: metav1.Duration{Duration: lifetime}, Timeout: metav1.Duration{Duration: timeout},
		SubjectAccessReviewVersion: "v1", MatchConditionSubjectAccessReviewVersion: "v1", FailurePolicy: failure,
		ConnectionInfo: apiserver.WebhookConnectionInfo{Type: apiserver.AuthorizationWebhookConnectionInfoTypeKubeConfigFile, KubeConfigFile: &kubeconfig},
	}
	for _, condition := range conditions {
		hook.MatchConditions = append(hook.MatchConditions, apiserver.WebhookMatchCondition{Expression: condition})
	}
	return apiserver.AuthorizerConfiguration{Type: string(apiserver.TypeWebhook), Name: name, Webhook: hook}
}
