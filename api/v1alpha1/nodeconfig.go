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
	// DefaultSecretKey is the entry of a Secret that is read unless another is named.
	DefaultSecretKey = "config.ign"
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
//
// +kubebuilder:validation:XValidation:rule="has(self.ignition) != has(self.secretRef)",message="exactly one of ignition and secretRef must be set"
// +kubebuilder:validation:XValidation:rule="self.phase != 'PreApproval' || !has(self.secretRef)",message="a PreApproval config is public, so it cannot come from a Secret",fieldPath=".secretRef",reason=FieldValueForbidden
// +kubebuilder:validation:XValidation:rule="self.phase != 'PreApproval' || !has(self.reboot) || !self.reboot",message="only a PostApproval config can ask for a reboot",fieldPath=".reboot",reason=FieldValueForbidden
type NodeConfigSpec struct {
	// Selector is over NodeIdentities' labels. Absent, it selects all.
	Selector *metav1.LabelSelector `json:"selector,omitempty"`
	// Phase is when a machine gets the config.
	//
	// +kubebuilder:default=PostApproval
	Phase ConfigPhase `json:"phase,omitempty"`
	// Ignition is a config of a spec from 3.0.0 to 3.5.0. Whoever may read NodeConfigs can read it.
	//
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
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	Name string `json:"name"`
	// +kubebuilder:default=config.ign
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[-._a-zA-Z0-9]+$`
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
