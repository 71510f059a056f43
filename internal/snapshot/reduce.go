package snapshot

import (
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"nodemoat/internal/snapshot/jsontree"
)

// content is what is kept of an object. Its namespace is known only once all
// the input is read, so the object learns its name when it is stored.
type content interface {
	store(s *Snapshot, name types.NamespacedName)
}

// reduce keeps what a scan needs of an API object. The source is the JSON that
// it was decoded from, and is absent for an object from a cluster.
func reduce(object runtime.Object, source jsontree.Value, origin Origin) content {
	switch o := object.(type) {
	case *corev1.Namespace:
		return &Namespace{Labels: o.Labels}
	case *corev1.Node:
		node := NodeOf(o)
		node.Origin = origin
		return node
	case *corev1.ServiceAccount:
		return &ServiceAccount{Automount: o.AutomountServiceAccountToken, Origin: origin}
	case *metav1.PartialObjectMetadata:
		return &TokenSecret{Account: o.Annotations[corev1.ServiceAccountNameKey]}
	case *rbacv1.ClusterRole:
		return newRole(o.Labels, o.Rules, o.AggregationRule, source, origin)
	case *rbacv1.Role:
		return newRole(o.Labels, o.Rules, nil, source, origin)
	case *rbacv1.ClusterRoleBinding:
		return newBinding(o.RoleRef, o.Subjects, origin.outlined(source))
	case *rbacv1.RoleBinding:
		return newBinding(o.RoleRef, o.Subjects, origin.outlined(source))
	case *admissionv1.ValidatingAdmissionPolicy:
		return whole(o, origin.outlined(source), func(s *Snapshot) *[]Located[admissionv1.ValidatingAdmissionPolicy] { return &s.AdmissionPolicies })
	case *admissionv1.ValidatingAdmissionPolicyBinding:
		return whole(o, origin.outlined(source), func(s *Snapshot) *[]Located[admissionv1.ValidatingAdmissionPolicyBinding] {
			return &s.AdmissionBindings
		})
	case *admissionv1.ValidatingWebhookConfiguration:
		return whole(o, origin.outlined(source), func(s *Snapshot) *[]Located[admissionv1.ValidatingWebhookConfiguration] {
			return &s.AdmissionWebhooks
		})
	case *corev1.PersistentVolume:
		return whole(o, origin.outlined(source), func(s *Snapshot) *[]Located[corev1.PersistentVolume] { return &s.Volumes })
	case *corev1.PersistentVolumeClaim:
		return whole(o, origin.outlined(source), func(s *Snapshot) *[]Located[corev1.PersistentVolumeClaim] { return &s.VolumeClaims })
	case *storagev1.StorageClass:
		return whole(o, origin.outlined(source), func(s *Snapshot) *[]Located[storagev1.StorageClass] { return &s.StorageClasses })
	case *storagev1.CSIDriver:
		return whole(o, origin.outlined(source), func(s *Snapshot) *[]Located[storagev1.CSIDriver] { return &s.CSIDrivers })
	case *storagev1.CSINode:
		return whole(o, origin, func(s *Snapshot) *[]Located[storagev1.CSINode] { return &s.CSINodes })
	case *nodev1.RuntimeClass:
		return whole(o, origin.outlined(source), func(s *Snapshot) *[]Located[nodev1.RuntimeClass] { return &s.RuntimeClasses })
	case *corev1.Pod:
		return reducePod(o, origin.outlined(source))
	}
	return reduceController(object, origin.outlined(source))
}

type storeFunc func(s *Snapshot, name types.NamespacedName)

func (f storeFunc) store(s *Snapshot, name types.NamespacedName) { f(s, name) }

// whole keeps an object as it is, but for bookkeeping that can double its size.
func whole[T any, P interface {
	*T
	metav1.Object
}](object P, origin Origin, list func(*Snapshot) *[]Located[T]) content {
	object.SetManagedFields(nil)
	delete(object.GetAnnotations(), corev1.LastAppliedConfigAnnotation)
	return storeFunc(func(s *Snapshot, name types.NamespacedName) {
		object.SetNamespace(name.Namespace)
		object.SetName(name.Name)
		*list(s) = append(*list(s), Located[T]{object, origin})
	})
}

func (n *Namespace) store(s *Snapshot, name types.NamespacedName) {
	n.Name = name.Name
	s.Namespaces[n.Name] = n
}

func (n *Node) store(s *Snapshot, name types.NamespacedName) {
	n.Name = name.Name
	s.Nodes = append(s.Nodes, n)
}

func (a *ServiceAccount) store(s *Snapshot, name types.NamespacedName) {
	a.Namespace, a.Name = name.Namespace, name.Name
	s.ServiceAccounts[name] = a
}

func (d *Document) store(s *Snapshot, _ types.NamespacedName) {
	s.AgentPolicies = append(s.AgentPolicies, *d)
}

func pickTokenSecret(v jsontree.Value, origin Origin) content {
	if v.Field("type").Text() != string(corev1.SecretTypeServiceAccountToken) {
		return nil
	}
	account := v.Field("metadata").Field("annotations").Field(corev1.ServiceAccountNameKey)
	return &TokenSecret{Account: account.Text(), Origin: origin}
}

func (t *TokenSecret) store(s *Snapshot, name types.NamespacedName) {
	t.Namespace, t.Name = name.Namespace, name.Name
	s.TokenSecrets = append(s.TokenSecrets, t)
}

func pickCustomResource(v jsontree.Value, origin Origin) content {
	spec := v.Field("spec")
	r := &CustomResource{
		Group:      spec.Field("group").Text(),
		Resource:   spec.Field("names").Field("plural").Text(),
		Kind:       spec.Field("names").Field("kind").Text(),
		Namespaced: spec.Field("scope").Text() != "Cluster",
		Origin:     origin,
	}
	for version := range spec.Field("versions").Elements() {
		if version.Field("served").True() {
			r.Versions = append(r.Versions, version.Field("name").Text())
			r.HasStatus = r.HasStatus || version.Field("subresources").Field("status").Is(jsontree.Object)
		}
	}
	return r
}

func (r *CustomResource) store(s *Snapshot, _ types.NamespacedName) {
	s.CustomResources = append(s.CustomResources, r)
}
