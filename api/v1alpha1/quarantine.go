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
	// QuarantineNodeTainted is true when the Node has the taint and no trusted label.
	QuarantineNodeTainted = "NodeTainted"
	// QuarantineRecorded is true once the status holds what the node could read.
	// Nothing is evicted before.
	QuarantineRecorded = "Recorded"
	// QuarantineDevicesTainted is true when every device of the node is tainted.
	QuarantineDevicesTainted = "DevicesTainted"
	// QuarantinePodsRemoved is true when no pod is bound to the node.
	QuarantinePodsRemoved = "PodsRemoved"
)

// Quarantine cuts off the node that it is named after. Delete it to lift.
// It is in force until it is gone, also while a finalizer holds it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=nodemoat
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Isolated,type=string,JSONPath=`.status.conditions[?(@.type=="Isolated")].status`
// +kubebuilder:printcolumn:name=Pods,type=string,JSONPath=`.spec.pods`
// +kubebuilder:printcolumn:name=Progress,type=string,JSONPath=`.status.conditions[?(@.type=="PodsRemoved")].reason`
// +kubebuilder:printcolumn:name=Remaining,type=integer,JSONPath=`.status.remainingPods`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.spec.reason`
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
	// Reason is for people. The node is not told it.
	// +kubebuilder:validation:MaxLength=1024
	Reason string `json:"reason,omitempty"`
	// Pods may be changed at any time. Keep deletes nothing, Evict respects
	// disruption budgets, and ForceDelete waits neither for them nor for the kubelet.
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
	// TakenLabels are given back to the Node when the quarantine is lifted.
	TakenLabels map[string]string `json:"takenLabels,omitempty"`
	// RemainingPods counts the pods that are still bound to the node.
	RemainingPods *int32 `json:"remainingPods,omitempty"`
	// Pods are the first 250 of those, the blocked ones first.
	// +listType=atomic
	Pods []QuarantinedPod `json:"pods,omitempty"`
}

// MaxQuarantinedPods is the most pods that a status lists.
const MaxQuarantinedPods = 250

// QuarantinedPod is a pod whose Secrets the node can still read.
type QuarantinedPod struct {
	Namespace string   `json:"namespace"`
	Name      string   `json:"name"`
	State     PodState `json:"state"`
	// Message names the budget, error or finalizers that hold the pod.
	Message string `json:"message,omitempty"`
}

// PodState is why a pod is still there.
type PodState string

// The states.
const (
	PodBlocked     PodState = "Blocked"
	PodKept        PodState = "Kept"
	PodTerminating PodState = "Terminating"
	// PodRemoved is only ever foretold, by a dry run.
	PodRemoved PodState = "Removed"
)

// QuarantineList is a list of Quarantines.
//
// +kubebuilder:object:root=true
type QuarantineList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []Quarantine `json:"items"`
}
