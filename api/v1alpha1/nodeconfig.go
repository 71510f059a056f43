package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

const (
	// NodeConfigKind is the kind of a NodeConfig.
	NodeConfigKind = "NodeConfig"
	// NodeConfigValid is the condition that is false while the join server refuses the config.
	NodeConfigValid = "Valid"
)

// NodeConfig is an Ignition config for the machines that it selects.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=nodemoat
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=`.spec.phase`
// +kubebuilder:printcolumn:name=Valid,type=string,JSONPath=`.status.conditions[?(@.type=="Valid")].status`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Message,type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Valid")].message`
type NodeConfig struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec NodeConfigSpec `json:"spec"`
	// +optional
	Status NodeConfigStatus `json:"status,omitzero"`
}

// NodeConfigSpec has one of Ignition and SecretRef.
type NodeConfigSpec struct {
	// Selector is over NodeIdentities' labels. Absent, it selects all.
	Selector *metav1.LabelSelector `json:"selector,omitempty"`
	// +kubebuilder:default=PostApproval
	Phase ConfigPhase `json:"phase,omitempty"`
	// +kubebuilder:pruning:PreserveUnknownFields
	Ignition *runtime.RawExtension `json:"ignition,omitempty"`
	// SecretRef names a Secret in the join server's namespace that holds the Ignition config.
	SecretRef *SecretKey `json:"secretRef,omitempty"`
	// Reboot has a joining machine restart once after it has applied this config.
	Reboot bool `json:"reboot,omitempty"`
}

// ConfigPhase is when a machine gets a config.
//
// +kubebuilder:validation:Enum=PreApproval;PostApproval
type ConfigPhase string

const (
	// PreApproval configs are public to any expected machine.
	PreApproval ConfigPhase = "PreApproval"
	// PostApproval configs go only to the holder of an enrolled key.
	PostApproval ConfigPhase = "PostApproval"
)

// SecretKey names one entry of a Secret.
type SecretKey struct {
	Name string `json:"name"`
	// +kubebuilder:default=config.ign
	Key string `json:"key,omitempty"`
}

// NodeConfigStatus is the join server's verdict.
type NodeConfigStatus struct {
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// NodeConfigList is a list of NodeConfigs.
//
// +kubebuilder:object:root=true
type NodeConfigList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []NodeConfig `json:"items"`
}
