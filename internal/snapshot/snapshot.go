// Package snapshot holds the objects that a scan needs, each with the place it
// came from. They are read from manifests, from a cluster, or from both.
package snapshot

import (
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/version"
)

// Snapshot is read-only once loaded. Slices are sorted by namespace and name,
// and hold each object once.
type Snapshot struct {
	// ServerVersion is the one that the server behaves as. It is nil unless a cluster was read.
	ServerVersion *version.Version

	Namespaces      map[string]*Namespace
	Nodes           []*Node
	ServiceAccounts map[types.NamespacedName]*ServiceAccount
	TokenSecrets    []*TokenSecret
	Roles           []*Role
	Bindings        []*Binding
	Workloads       []*Workload
	CustomResources []*CustomResource

	AdmissionPolicies []Located[admissionv1.ValidatingAdmissionPolicy]
	AdmissionBindings []Located[admissionv1.ValidatingAdmissionPolicyBinding]
	AdmissionWebhooks []Located[admissionv1.ValidatingWebhookConfiguration]
	AgentPolicies     []Document

	Volumes        []Located[corev1.PersistentVolume]
	VolumeClaims   []Located[corev1.PersistentVolumeClaim]
	StorageClasses []Located[storagev1.StorageClass]
	CSIDrivers     []Located[storagev1.CSIDriver]
	CSINodes       []Located[storagev1.CSINode]
	RuntimeClasses []Located[nodev1.RuntimeClass]

	DeviceTaintRules []*DeviceTaintRule
	DeviceClaims     []*DeviceClaim
	DeviceSlices     []*DeviceSlice

	// Unknowns are the gaps in the input, such as a list that was forbidden.
	Unknowns []Unknown
}

// Live reports whether a cluster was read.
func (s *Snapshot) Live() bool { return s.ServerVersion != nil }

// NamespaceLabels is nil for a namespace that the input does not hold.
func (s *Snapshot) NamespaceLabels(name string) map[string]string {
	if namespace := s.Namespaces[name]; namespace != nil {
		return namespace.Labels
	}
	return nil
}

// Located is an API object with its origin.
type Located[T any] struct {
	Object *T
	Origin Origin
}

// Document is an object left as JSON for its owner to decode strictly.
type Document struct {
	JSON   []byte
	Origin Origin
}

// Unknown is something that could not be seen, so that no result may call it clean.
type Unknown struct {
	Message string
	Origin  Origin
}
