package snapshot

import (
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/snapshot/jsontree"
)

const (
	ownGroup        = v1alpha1.Group
	agentPolicyKind = "NodeAgentPolicy"
	podKind         = "Pod"
)

type scope bool

const (
	clusterScoped scope = false
	namespaced    scope = true
)

// kind says how to read one kind of object. It has one of decode and pick.
type kind struct {
	schema.GroupKind
	resource string
	scope    scope
	// decode gives the API type, which reduce then treats like one from a cluster.
	decode func(jsontree.Value) runtime.Object
	// pick takes fields straight from the JSON: for kinds whose shape differs
	// between versions, and those with data that must not be decoded.
	pick func(jsontree.Value, Origin) content
}

func knownKinds() []*kind {
	typed := func(group, name, resource string, s scope, decode func(jsontree.Value) runtime.Object) *kind {
		return &kind{GroupKind: schema.GroupKind{Group: group, Kind: name}, resource: resource, scope: s, decode: decode}
	}
	picked := func(group, name, resource string, s scope, pick func(jsontree.Value, Origin) content) *kind {
		return &kind{GroupKind: schema.GroupKind{Group: group, Kind: name}, resource: resource, scope: s, pick: pick}
	}
	// The longest lists come first, so that a live read starts on them first.
	return []*kind{
		typed("", podKind, "pods", namespaced, decodeWhole[corev1.Pod]),
		typed("", "Node", "nodes", clusterScoped, decodeNode),
		typed(appsv1.GroupName, "ReplicaSet", "replicasets", namespaced, decodeSpec[appsv1.ReplicaSet]),
		typed(appsv1.GroupName, "Deployment", "deployments", namespaced, decodeSpec[appsv1.Deployment]),
		typed(appsv1.GroupName, "DaemonSet", "daemonsets", namespaced, decodeSpec[appsv1.DaemonSet]),
		typed(appsv1.GroupName, "StatefulSet", "statefulsets", namespaced, decodeSpec[appsv1.StatefulSet]),
		typed(batchv1.GroupName, "Job", "jobs", namespaced, decodeSpec[batchv1.Job]),
		typed(batchv1.GroupName, "CronJob", "cronjobs", namespaced, decodeSpec[batchv1.CronJob]),
		typed("", "ReplicationController", "replicationcontrollers", namespaced, decodeSpec[corev1.ReplicationController]),
		typed("", "Namespace", "namespaces", clusterScoped, decodeSpec[corev1.Namespace]),
		typed("", "ServiceAccount", "serviceaccounts", namespaced, decodeWhole[corev1.ServiceAccount]),
		picked("", "Secret", "secrets", namespaced, pickTokenSecret),
		typed(rbacv1.GroupName, "ClusterRole", "clusterroles", clusterScoped, decodeWhole[rbacv1.ClusterRole]),
		typed(rbacv1.GroupName, "Role", "roles", namespaced, decodeWhole[rbacv1.Role]),
		typed(rbacv1.GroupName, "ClusterRoleBinding", "clusterrolebindings", clusterScoped, decodeWhole[rbacv1.ClusterRoleBinding]),
		typed(rbacv1.GroupName, "RoleBinding", "rolebindings", namespaced, decodeWhole[rbacv1.RoleBinding]),
		picked("apiextensions.k8s.io", "CustomResourceDefinition", "customresourcedefinitions", clusterScoped, pickCustomResource),
		typed(admissionv1.GroupName, "ValidatingAdmissionPolicy", "validatingadmissionpolicies", clusterScoped,
			decodeWhole[admissionv1.ValidatingAdmissionPolicy]),
		typed(admissionv1.GroupName, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings", clusterScoped,
			decodeWhole[admissionv1.ValidatingAdmissionPolicyBinding]),
		typed(admissionv1.GroupName, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations", clusterScoped,
			decodeWhole[admissionv1.ValidatingWebhookConfiguration]),
		typed("", "PersistentVolume", "persistentvolumes", clusterScoped, decodeWhole[corev1.PersistentVolume]),
		typed("", "PersistentVolumeClaim", "persistentvolumeclaims", namespaced, decodeWhole[corev1.PersistentVolumeClaim]),
		typed(storagev1.GroupName, "StorageClass", "storageclasses", clusterScoped, decodeWhole[storagev1.StorageClass]),
		typed(storagev1.GroupName, "CSIDriver", "csidrivers", clusterScoped, decodeWhole[storagev1.CSIDriver]),
		typed(storagev1.GroupName, "CSINode", "csinodes", clusterScoped, decodeWhole[storagev1.CSINode]),
		typed(nodev1.GroupName, "RuntimeClass", "runtimeclasses", clusterScoped, decodeWhole[nodev1.RuntimeClass]),
		picked(resourcev1.GroupName, "DeviceTaintRule", "devicetaintrules", clusterScoped, pickTaintRule),
		picked(resourcev1.GroupName, "ResourceClaim", "resourceclaims", namespaced, pickClaim),
		picked(resourcev1.GroupName, "ResourceClaimTemplate", "resourceclaimtemplates", namespaced, pickClaimTemplate),
		picked(resourcev1.GroupName, "ResourceSlice", "resourceslices", clusterScoped, pickSlice),
	}
}

type apiObject[T any] interface {
	*T
	runtime.Object
}

func decodeWhole[T any, P apiObject[T]](v jsontree.Value) runtime.Object {
	object := new(T)
	jsontree.Decode(v, object)
	return P(object)
}

// decodeSpec skips the status.
func decodeSpec[T any, P apiObject[T]](v jsontree.Value) runtime.Object {
	object := new(T)
	jsontree.Decode(v, object, "status")
	return P(object)
}
