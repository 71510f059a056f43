package inventory

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/controller"
	"nodemoat/internal/nodekeys"
	"nodemoat/internal/prose"
)

type reconciler struct {
	client  client.Client
	events  events.EventRecorder
	metrics *metrics
}

// Reconcile takes the name of a Node, of an identity, or of both.
func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	identity, node := &v1alpha1.NodeIdentity{}, &corev1.Node{}
	if err := r.client.Get(ctx, request.NamespacedName, identity); client.IgnoreNotFound(err) != nil {
		return reconcile.Result{}, err
	}
	if err := r.client.Get(ctx, request.NamespacedName, node); client.IgnoreNotFound(err) != nil {
		return reconcile.Result{}, err
	}
	duplicates, err := r.duplicates(ctx, identity)
	if err != nil {
		return reconcile.Result{}, err
	}
	seen := observation{duplicates: duplicates}
	if isQuarantined(node) {
		seen.node = node
	} else if node.UID != "" {
		seen.node, seen.writeErr = r.write(ctx, identity, node, plan(identity, node, len(duplicates) > 0))
	}
	if identity.UID == "" || apierrors.IsConflict(seen.writeErr) || apierrors.IsNotFound(seen.writeErr) {
		return controller.Result(seen.writeErr)
	}
	return controller.Result(cmp.Or(seen.writeErr, r.report(ctx, identity, seen)))
}

// isQuarantined reports whether the Node's trusted labels were taken away on purpose.
func isQuarantined(node *corev1.Node) bool {
	_, found := node.Annotations[v1alpha1.QuarantinedAnnotation]
	return found
}

// write gives the Node as it is afterwards.
func (r *reconciler) write(ctx context.Context, identity *v1alpha1.NodeIdentity, node *corev1.Node, change nodekeys.Change) (*corev1.Node, error) {
	wrote, err := nodekeys.Patch(ctx, r.client, node, change)
	r.metrics.countWrite(wrote, err)
	if !wrote {
		return node, err
	}
	log.FromContext(ctx).V(1).Info("Wrote the Node")
	r.announce(identity, node, change)
	return change.Applied(node), nil
}

// announce records the writes that someone may need to know about. One that only
// carries out a new spec has no Event, so that an import makes no flood of them.
func (r *reconciler) announce(identity *v1alpha1.NodeIdentity, before *corev1.Node, change nodekeys.Change) {
	if identity.UID == "" {
		r.events.Eventf(before, nil, corev1.EventTypeNormal, "Released", "Patch", "Removed what the inventory had set, since the Node has no NodeIdentity")
		return
	}
	if change.Addresses != nil {
		r.events.Eventf(identity, before, corev1.EventTypeNormal, "AddressesSet", "Patch", "Set the Node's addresses")
	}
	missing, other := differing(change, before)
	last := meta.FindStatusCondition(identity.Status.Conditions, v1alpha1.IdentityApplied)
	if last != nil && last.Status == metav1.ConditionTrue && last.ObservedGeneration == identity.Generation {
		if drifted := slices.Concat(other, missing); len(drifted) > 0 {
			r.metrics.restored.Inc()
			r.events.Eventf(identity, before, corev1.EventTypeWarning, "Restored", "Patch", "%s", prose.Clip("Restored "+prose.Some(drifted, 5)))
		}
	} else if taken := adopted(other, before); len(taken) > 0 {
		r.events.Eventf(identity, before, corev1.EventTypeWarning, "Overwritten", "Patch", "%s", prose.Clip("The Node had another value for "+prose.Some(taken, 5)))
	}
}

// report writes the conditions if they have changed.
func (r *reconciler) report(ctx context.Context, identity *v1alpha1.NodeIdentity, seen observation) error {
	changed := false
	var faults []metav1.Condition
	for _, c := range conditions(identity, seen) {
		if !meta.SetStatusCondition(&identity.Status.Conditions, c) {
			continue
		}
		changed = true
		if c.Status == metav1.ConditionFalse && c.Type != v1alpha1.IdentityReady && c.Reason != ReasonNodeNotFound {
			faults = append(faults, c)
		}
	}
	if !changed {
		return nil
	}
	patch, err := json.Marshal(struct {
		Metadata metav1.ObjectMeta           `json:"metadata"`
		Status   v1alpha1.NodeIdentityStatus `json:"status"`
	}{metav1.ObjectMeta{ResourceVersion: identity.ResourceVersion}, v1alpha1.NodeIdentityStatus{Conditions: identity.Status.Conditions}})
	if err != nil {
		return err
	}
	if err := r.client.Status().Patch(ctx, identity, client.RawPatch(types.MergePatchType, patch)); err != nil {
		return fmt.Errorf("writing the status of identity %q: %w", identity.Name, err)
	}
	for _, c := range faults {
		r.events.Eventf(identity, nil, corev1.EventTypeWarning, c.Reason, "Check", "%s", c.Message)
	}
	return nil
}

// others names the other identities that list an address.
func (r *reconciler) others(ctx context.Context, name, address string) ([]string, error) {
	var list v1alpha1.NodeIdentityList
	if err := r.client.List(ctx, &list, client.MatchingFields{addressIndex: address}, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("looking up address %s: %w", address, err)
	}
	var names []string
	for i := range list.Items {
		if list.Items[i].Name != name {
			names = append(names, list.Items[i].Name)
		}
	}
	return names, nil
}

func (r *reconciler) duplicates(ctx context.Context, identity *v1alpha1.NodeIdentity) ([]Duplicate, error) {
	var found []Duplicate
	for _, address := range AddressesOf(identity) {
		names, err := r.others(ctx, identity.Name, address)
		if err != nil {
			return nil, err
		}
		if len(names) > 0 {
			found = append(found, Duplicate{address, []string{slices.Min(names)}})
		}
	}
	return found, nil
}

// withSharers is called for both sides of an update, so it also finds the
// identities whose address has just become unique.
func (r *reconciler) withSharers(ctx context.Context, object client.Object) []reconcile.Request {
	requests := []reconcile.Request{{NamespacedName: client.ObjectKeyFromObject(object)}}
	for _, address := range AddressesOf(object.(*v1alpha1.NodeIdentity)) {
		names, err := r.others(ctx, object.GetName(), address)
		if err != nil {
			log.FromContext(ctx).Error(err, "Could not look for duplicate addresses")
		}
		for _, name := range names {
			requests = append(requests, reconcile.Request{NamespacedName: types.NamespacedName{Name: name}})
		}
	}
	return requests
}
