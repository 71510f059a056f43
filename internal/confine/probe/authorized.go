package probe

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	"k8s.io/client-go/rest"

	"nodemoat/internal/confine"
	"nodemoat/internal/snapshot"
)

// Authorized is what a live server was seen to put to the authorizer. No object
// shows that, so the zero value proves nothing.
type Authorized struct {
	seen map[heldRead]bool
	// unseen is why a read is not among them.
	unseen string
}

type heldRead struct {
	account  types.NamespacedName
	resource string
}

func (a Authorized) proves(account types.NamespacedName, resource string) bool {
	return a.seen[heldRead{account, resource}]
}

func (a Authorized) doubt() string {
	return cmp.Or(a.unseen, "only a scan of the live cluster can show that the authorizer is in force")
}

// ReadAttributes are those of a get of a core resource, such as "pods/log".
func ReadAttributes(resource, namespace, name string) *authorizationv1.ResourceAttributes {
	base, subresource, _ := strings.Cut(resource, "/")
	if base == "nodes" {
		namespace = ""
	}
	return &authorizationv1.ResourceAttributes{Verb: "get", Version: "v1", Resource: base, Subresource: subresource, Namespace: namespace, Name: name}
}

// AskAuthorizer sends an access review for each read that an enforced policy
// holds. It names no node: only the entry that fails closed passes such a caller on.
func AskAuthorizer(ctx context.Context, config *rest.Config, s *snapshot.Snapshot) (Authorized, error) {
	config = rest.CopyConfig(config)
	config.QPS = -1
	client, err := authorizationclient.NewForConfig(config)
	if err != nil {
		return Authorized{}, err
	}
	authorized := Authorized{map[heldRead]bool{}, "the API server does not ask the authorizer about it, or gets no answer"}
	for _, installed := range confine.FindInstalled(s) {
		for _, agent := range installed.Agents {
			if agent.Spec.Reads == nil || installed.Shortfall() != "" {
				continue
			}
			account := confine.AccountOf(agent)
			for _, resource := range agent.Spec.Reads.OwnNode {
				review, err := client.SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
					User: confine.UserOf(account), ResourceAttributes: ReadAttributes(resource, anyNamespace, anyName),
				}}, metav1.CreateOptions{})
				if apierrors.IsForbidden(err) {
					return Authorized{unseen: "you may not create SubjectAccessReviews, which alone show that the authorizer is in force"}, nil
				} else if err != nil {
					return Authorized{}, fmt.Errorf("asking whether the authorizer is in force: %w", err)
				}
				authorized.seen[heldRead{account, resource}] = review.Status.Denied && confine.WebhookRule(review.Status.Reason) == confine.RuleNoNodeClaim
			}
		}
	}
	return authorized, nil
}
