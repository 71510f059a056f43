// +groupName=nodemoat.internal
// +kubebuilder:object:generate=true

package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The generator of copies cannot follow a type alias unless the type checker hides it.
//go:generate env GODEBUG=gotypesalias=0 go tool -modfile=../../hack/controllergen/go.mod controller-gen object paths=.
//go:generate go tool -modfile=../../hack/controllergen/go.mod controller-gen crd paths=. output:crd:dir=../../deploy/chart/definitions

// The generator takes every kind for a custom resource, and this one is a file.
//go:generate rm ../../deploy/chart/definitions/nodemoat.internal_nodeagentpolicies.yaml

// GroupVersion is APIVersion, parsed.
func GroupVersion() schema.GroupVersion {
	return schema.GroupVersion{Group: Group, Version: "v1alpha1"}
}

// AddToScheme registers the custom resources.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion(),
		&NodeConfig{}, &NodeConfigList{},
		&NodeIdentity{}, &NodeIdentityList{},
		&Quarantine{}, &QuarantineList{},
		&ShadowNode{}, &ShadowNodeList{},
	)
	metav1.AddToGroupVersion(scheme, GroupVersion())
	return nil
}
