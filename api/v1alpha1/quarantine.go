package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

const (
	// QuarantineKind is the kind of a Quarantine.
	QuarantineKind = "Quarantine"
	// QuarantineTaint is the key of the taint on a quarantined Node and its devices.
	QuarantineTaint = Group + "/quarantined"
	// QuarantinedAnnotation is on a Node whose trusted labels were taken away. The
	// inventory leaves such a Node alone.
	QuarantinedAnnotation = Group + "/quarantined"
)

// The conditions of a Quarantine.
const (
	// QuarantineIsolated is true once a dry run has shown the policy to be in force.
	QuarantineIsolated = "Isolated"
	// QuarantineRecorded is true once the status holds what the node could read.
	// Nothing is evicted before.
	QuarantineRecorded = "Recorded"
	// QuarantineDevicesTainted is true when every device of the node is tainted.
	QuarantineDevicesTainted = "DevicesTainted"
)

// Quarantine cuts off the node that it is named after. Delete it to lift.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=nodemoat
// +kubebuilder:subresource:status
type Quarantine struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +optional
	// +kubebuilder:default={}
	Spec QuarantineSpec `json:"spec"`
	// +optional
	Status QuarantineStatus `json:"status,omitzero"`
}

// QuarantineSpec says why, and what becomes of the node's pods.
type QuarantineSpec struct {
	Reason string `json:"reason,omitempty"`
	// +kubebuilder:default=Evict
	Pods PodAction `json:"pods,omitempty"`
}

// PodAction is what the controller does to a quarantined node's pods.
//
// +kubebuilder:validation:Enum=Keep;Evict;ForceDelete
type PodAction string

// The actions.
const (
	PodsKeep        PodAction = "Keep"
	PodsEvict       PodAction = "Evict"
	PodsForceDelete PodAction = "ForceDelete"
)

// QuarantineStatus is what the controller has done.
type QuarantineStatus struct {
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// Exposure is what the node could read when it was cut off.
	Exposure *Exposure `json:"exposure,omitempty"`
}

// QuarantineList is a list of Quarantines.
//
// +kubebuilder:object:root=true
type QuarantineList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []Quarantine `json:"items"`
}
