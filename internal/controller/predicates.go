package controller

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
)

// SpecChanged compares UIDs too, since an object that was replaced while the
// watch was down comes as an update of the same generation.
func SpecChanged() predicate.Predicate {
	return predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		return e.ObjectOld.GetGeneration() != e.ObjectNew.GetGeneration() || e.ObjectOld.GetUID() != e.ObjectNew.GetUID()
	}}
}

// NodeChanged drops the updates that change nothing of a cached Node but its
// version, such as a kubelet's heartbeats.
func NodeChanged() predicate.Predicate {
	return predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		before, wasNode := e.ObjectOld.(*corev1.Node)
		after, isNode := e.ObjectNew.(*corev1.Node)
		return !wasNode || !isNode || !sameKeys(&before.ObjectMeta, &after.ObjectMeta) ||
			!slices.Equal(before.Status.Addresses, after.Status.Addresses) || !slices.Equal(before.Status.Conditions, after.Status.Conditions) ||
			before.Status.NodeInfo.KubeletVersion != after.Status.NodeInfo.KubeletVersion || !equality.Semantic.DeepEqual(before.Spec, after.Spec)
	}}
}

func sameKeys(a, b *metav1.ObjectMeta) bool {
	return a.UID == b.UID && maps.Equal(a.Labels, b.Labels) && maps.Equal(a.Annotations, b.Annotations)
}
