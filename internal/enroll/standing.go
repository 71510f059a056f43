package enroll

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"nodemoat/api/v1alpha1"
)

// ReadStanding leaves Identity nil if there is none.
func ReadStanding(ctx context.Context, c client.Reader, name string) (Standing, error) {
	identity, err := find[v1alpha1.NodeIdentity](ctx, c, v1alpha1.NodeIdentityKind, name)
	if err != nil {
		return Standing{}, err
	}
	node, err := find[corev1.Node](ctx, c, "Node", name)
	if err != nil {
		return Standing{}, err
	}
	quarantine, err := find[v1alpha1.Quarantine](ctx, c, v1alpha1.QuarantineKind, name)
	if err != nil {
		return Standing{}, err
	}
	return Standing{Identity: identity, Node: node, Quarantined: quarantine != nil}, nil
}

func find[T any, P interface {
	*T
	client.Object
}](ctx context.Context, c client.Reader, kind, name string) (*T, error) {
	object := new(T)
	switch err := c.Get(ctx, client.ObjectKey{Name: name}, P(object)); {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("reading %s %q: %w", kind, name, err)
	}
	return object, nil
}

// NodeReady gives the Node's Ready condition, which is zero if it has none.
func NodeReady(node *corev1.Node) corev1.NodeCondition {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition
		}
	}
	return corev1.NodeCondition{}
}
