package snapshot

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/snapshot/jsontree"
)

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
	// ListsAddresses is set when the inventory has recorded which addresses it may
	// report. Unlisted is one that it reports all the same.
	ListsAddresses bool
	Unlisted       string
	Origin         Origin
}

// NodeOf keeps what a scan needs of a Node, but for its name and origin.
func NodeOf(node *corev1.Node) *Node {
	kept := &Node{Labels: node.Labels, Taints: node.Spec.Taints, Unschedulable: node.Spec.Unschedulable}
	listed := node.Annotations[v1alpha1.InventoryAddressesAnnotation]
	if kept.ListsAddresses = listed != ""; !kept.ListsAddresses {
		return kept
	}
	for _, reported := range node.Status.Addresses {
		isOwnName := reported.Type == corev1.NodeHostName && reported.Address == node.Name
		if !isOwnName && !slices.Contains(strings.Split(listed, ","), strings.ToLower(strings.TrimSuffix(reported.Address, "."))) {
			kept.Unlisted = reported.Address
		}
	}
	return kept
}

// decodeNode skips the status, which is most of a Node, but for the addresses.
func decodeNode(v jsontree.Value) runtime.Object {
	node := &corev1.Node{}
	jsontree.Decode(v, node, "status")
	jsontree.Decode(v.Field("status").Field("addresses"), &node.Status.Addresses)
	return node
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
