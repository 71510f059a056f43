package approver

import (
	"context"
	"fmt"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/enroll"
)

// How long the API server's answer about a requester is believed.
const (
	allowedLifetime = 10 * time.Second
	refusedLifetime = time.Second
)

// relayers knows who may relay machines' requests.
type relayers struct {
	client  client.Writer
	answers *cache.LRUExpireCache
}

func (r relayers) include(ctx context.Context, c *csr) (bool, error) {
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: c.Spec.Username, UID: c.Spec.UID, Groups: c.Spec.Groups, Extra: map[string]authorizationv1.ExtraValue{},
		ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: enroll.RelayVerb, Group: v1alpha1.Group, Resource: "nodeidentities"},
	}}
	for key, values := range c.Spec.Extra {
		review.Spec.Extra[key] = authorizationv1.ExtraValue(values)
	}
	requester := fmt.Sprintf("%q %q %q %q", c.Spec.Username, c.Spec.UID, c.Spec.Groups, c.Spec.Extra)
	if allowed, found := r.answers.Get(requester); found {
		return allowed.(bool), nil
	}
	if err := r.client.Create(ctx, review); err != nil {
		return false, fmt.Errorf("asking whether %s may relay: %w", c.Spec.Username, err)
	}
	lifetime := refusedLifetime
	if review.Status.Allowed {
		lifetime = allowedLifetime
	}
	r.answers.Add(requester, review.Status.Allowed, lifetime)
	return review.Status.Allowed, nil
}
