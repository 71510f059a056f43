// Package quarantine cuts off a node. The chart's admission policy silences it
// for as long as its Quarantine exists; the role here confirms that, and does the rest.
package quarantine

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	runtimecontroller "sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/controller"
	"nodemoat/internal/quarantine/devices"
)

const (
	// RoleName is also the role's component label in the chart.
	RoleName = "quarantine"
	// Many is the number of Quarantines above which their cost deserves a warning.
	Many = 10
)

// Role is the controller's quarantine role.
func Role() controller.Role {
	return controller.Role{
		Name:    RoleName,
		Summary: "taints each quarantined Node and its devices, and removes its pods",
		Setup:   setup,
	}
}

func setup(ctx context.Context, m *controller.Manager) error {
	for _, kind := range []client.Object{&v1alpha1.Quarantine{}, &corev1.Node{}} {
		if _, err := m.GetCache().GetInformer(ctx, kind); err != nil {
			return err
		}
	}
	api, err := kubernetes.NewForConfigAndClient(m.GetConfig(), m.GetHTTPClient())
	if err != nil {
		return err
	}
	r := &reconciler{Manager: m, api: api, removals: newMetrics(m.Metrics, m.GetCache())}
	err = builder.ControllerManagedBy(m).Named(RoleName).
		For(&v1alpha1.Quarantine{}, builder.WithPredicates(controller.SpecChanged())).
		Watches(&corev1.Node{}, handler.EnqueueRequestsFromMapFunc(r.ifConcerned), builder.WithPredicates(controller.NodeChanged())).
		WithOptions(runtimecontroller.Options{
			MaxConcurrentReconciles: Many,
			RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](50*time.Millisecond, retryPause),
		}).
		Complete(r)
	if err != nil {
		return err
	}
	return devices.Setup(ctx, m)
}

// ifConcerned spares the server a read for each Node that has nothing to do with a quarantine.
func (r *reconciler) ifConcerned(ctx context.Context, node client.Object) []reconcile.Request {
	key := client.ObjectKeyFromObject(node)
	if !IsMarked(node.(*corev1.Node)) && apierrors.IsNotFound(r.GetCache().Get(ctx, key, &v1alpha1.Quarantine{}, client.UnsafeDisableDeepCopy)) {
		return nil
	}
	return []reconcile.Request{{NamespacedName: key}}
}
