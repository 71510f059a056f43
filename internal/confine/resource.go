package confine

import (
	"slices"
	"strings"
)

// Core subresources that a policy treats apart.
const (
	TokenResource     = "serviceaccounts/token"
	EvictResource     = "pods/eviction"
	NodeProxyResource = "nodes/proxy"
)

// NodeNameField holds a pod's node.
const NodeNameField = "spec.nodeName"

// NodeResources are the ways to update a Node. Its status subresource changes
// labels, annotations and finalizers too.
func NodeResources() []string { return []string{"nodes", "nodes/status"} }

// PodResources are the ways to update a Pod.
func PodResources() []string { return []string{"pods", "pods/resize", "pods/status"} }

// ExecResources are the ways into a running pod.
func ExecResources() []string { return []string{"pods/attach", "pods/exec", "pods/portforward"} }

// ProxyResources are the ways to have the API server pass a call on.
func ProxyResources() []string { return []string{NodeProxyResource, "pods/proxy", "services/proxy"} }

// NewPodResources, like creating a pod, hand a node new Secrets. No policy allows them.
func NewPodResources() []string {
	return []string{"bindings", "pods/binding", "pods/ephemeralcontainers"}
}

// isGuarded reports whether a wildcard in a policy passes over a core resource.
func isGuarded(resource string) bool {
	base, _, _ := strings.Cut(resource, "/")
	return slices.Contains([]string{"nodes", "pods", "bindings"}, base) || resource == TokenResource
}

// Qualified words a resource as denials do: "pods/status", "widgets.example.org/status".
func Qualified(group, resource string) string {
	if group == "" {
		return resource
	}
	base, subresource, found := strings.Cut(resource, "/")
	if found {
		return base + "." + group + "/" + subresource
	}
	return base + "." + group
}
