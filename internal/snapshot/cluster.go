package snapshot

import corev1 "k8s.io/api/core/v1"

// Namespace is a Namespace object.
type Namespace struct {
	Name   string
	Labels map[string]string
}

// Node is what decides which pods a node attracts.
type Node struct {
	Name          string
	Labels        map[string]string
	Taints        []corev1.Taint
	Unschedulable bool
	// ListsAddresses is set when the inventory has recorded which addresses it may report.
	ListsAddresses bool
	Origin         Origin
}

// CustomResource is a CustomResourceDefinition without its schema.
type CustomResource struct {
	Group, Resource, Kind string
	Namespaced            bool
	// Versions are the served versions.
	Versions []string
	// HasStatus is set when a served version has the status subresource.
	HasStatus bool
	Origin    Origin
}
