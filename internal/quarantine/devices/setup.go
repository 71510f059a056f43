// Package devices taints a quarantined node's devices through DeviceTaintRules.
package devices

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	runtimecontroller "sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/controller"
)

// gather is how long events are collected, so that a burst costs one reconcile.
const gather = 100 * time.Millisecond

// Setup adds the reconciler that owns the condition DevicesTainted.
func Setup(ctx context.Context, m *controller.Manager) error {
	s, err := connect(m.GetConfig())
	if err != nil {
		return err
	}
	if _, err := m.GetCache().GetInformer(ctx, &corev1.Node{}); err != nil {
		return err
	}
	r := &reconciler{server: s, client: m.GetClient()}
	return builder.ControllerManagedBy(m).Named("quarantine-devices").
		Watches(&v1alpha1.Quarantine{}, &handler.EnqueueRequestForObject{}).
		WatchesRawSource(source.Func(r.begin)).
		WithOptions(runtimecontroller.Options{
			RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](50*time.Millisecond, recheck),
		}).
		Complete(r)
}

// begin runs before the first reconcile. Its ctx lasts as long as the Lease.
func (r *reconciler) begin(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	wake := func(node string) {
		queue.AddAfter(reconcile.Request{NamespacedName: client.ObjectKey{Name: node}}, gather)
	}
	wakeAll := func() {
		var list v1alpha1.QuarantineList
		// The cache fails only while it stops.
		_ = r.client.List(ctx, &list, client.UnsafeDisableDeepCopy)
		for i := range list.Items {
			wake(list.Items[i].Name)
		}
	}
	r.startWatcher = func(api served) (*watcher, error) { return startWatcher(ctx, r.server, api, wake, wakeAll) }
	wake(noNode)
	return nil
}
