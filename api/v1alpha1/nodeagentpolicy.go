package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// NodeAgentPolicyKind is the kind of a NodeAgentPolicy.
const NodeAgentPolicyKind = "NodeAgentPolicy"

// NodeAgentPolicy lists what one agent may write; all else is refused. It is a
// file that "nodemoat confine" compiles, not a custom resource.
type NodeAgentPolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec NodeAgentPolicySpec `json:"spec"`
}

// NodeAgentPolicySpec narrows what RBAC grants. It never widens it.
type NodeAgentPolicySpec struct {
	// ServiceAccount is the account that the policy confines.
	ServiceAccount *AccountReference `json:"serviceAccount,omitempty"`
	// Kubelet, in its place, confines every kubelet. Node then adds labels and
	// annotations to those that kubelets need.
	Kubelet *KubeletRule `json:"kubelet,omitempty"`
	// Mode defaults to the agent's installed mode, or else to Warn.
	Mode Mode `json:"mode,omitempty"`
	// Node is the caller's own Node, written through nodes or nodes/status.
	Node *NodeRule `json:"node,omitempty"`
	// Pods are the pods bound to the caller's node.
	Pods *PodRule `json:"pods,omitempty"`
	// Objects belong to one node each.
	Objects []ObjectRule `json:"objects,omitempty"`
	// Shared are objects that all nodes write.
	Shared []SharedRule `json:"shared,omitempty"`
	// Tokens are accounts for which the agent may mint a token bound to nothing.
	// It may always mint one bound to its own pod.
	Tokens []AccountReference `json:"tokens,omitempty"`
	// Unconfined resources are left to RBAC, and scan keeps reporting them.
	Unconfined []UnconfinedRule `json:"unconfined,omitempty"`
	// Reads has the webhook's authorizer hold some reads to the caller's node.
	Reads *ReadRule `json:"reads,omitempty"`
	// Heartbeat has the controller keep a label that says whether the agent is alive.
	Heartbeat *Heartbeat `json:"heartbeat,omitempty"`
}

// Mode is what happens to a request that the policy does not allow.
type Mode string

const (
	// ModeAudit lets it through and records it in the audit log.
	ModeAudit Mode = "Audit"
	// ModeWarn also sends the caller a warning.
	ModeWarn Mode = "Warn"
	// ModeDeny refuses it.
	ModeDeny Mode = "Deny"
)

// AccountReference names a ServiceAccount.
type AccountReference struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// String is "namespace/name".
func (a AccountReference) String() string { return a.Namespace + "/" + a.Name }

// KubeletRule holds kubelets beyond what NodeRestriction does.
type KubeletRule struct {
	// SelfRegister, if false, forbids a kubelet to create its Node.
	SelfRegister *bool `json:"selfRegister,omitempty"`
	// StartupTaint is the key of a taint that a kubelet must register with.
	StartupTaint string `json:"startupTaint,omitempty"`
	// MirrorPods defaults to kubeadm's control plane.
	MirrorPods *MirrorPodRule `json:"mirrorPods,omitempty"`
}

// MirrorPodRule is where a kubelet may mirror its static pods, and with which labels.
type MirrorPodRule struct {
	Namespaces []string `json:"namespaces,omitempty"`
	// Labels lists the values that each key may have; "*" is any.
	Labels map[string][]string `json:"labels,omitempty"`
}

// Keys are the parts of an object that an update may change. A pattern is an
// exact key, a prefix with a trailing "*", or "*.domain/..." for subdomains.
type Keys struct {
	Labels      []string `json:"labels,omitempty"`
	Annotations []string `json:"annotations,omitempty"`
	Finalizers  []string `json:"finalizers,omitempty"`
	// Conditions are the types in status.conditions.
	Conditions []string `json:"conditions,omitempty"`
	// Fields are all other parts, such as "spec.providerID", "status.*" or "data".
	Fields []string `json:"fields,omitempty"`
}

// NodeRule is what an agent may change on its own Node.
type NodeRule struct {
	Keys `json:",inline"`

	Taints []string `json:"taints,omitempty"`
	// Capacity are resource names in status.capacity and status.allocatable.
	Capacity []string `json:"capacity,omitempty"`
	// Cordon allows changing spec.unschedulable.
	Cordon bool `json:"cordon,omitempty"`
}

// PodRule is what an agent may do to the pods on its node.
type PodRule struct {
	Keys `json:",inline"`

	Delete bool `json:"delete,omitempty"`
	// Evict allows eviction. Only the webhook can hold it to the caller's node:
	// an admission policy cannot see an evicted pod.
	Evict bool `json:"evict,omitempty"`
	// Exec allows exec, attach and port-forward, likewise.
	Exec bool `json:"exec,omitempty"`
}

// Resources selects requests as an RBAC rule does.
type Resources struct {
	// Group is empty for the core group.
	Group string `json:"group"`
	// Resources name each subresource apart, as in "leases" or "widgets/status".
	Resources []string `json:"resources"`
	// Namespace is empty for all namespaces.
	Namespace string `json:"namespace,omitempty"`
}

// ObjectRule lets an agent create, change and delete its node's objects.
type ObjectRule struct {
	Resources `json:",inline"`

	Node NodeTie `json:"node"`
}

// NodeTie says which node an object belongs to. Every test given must hold,
// before and after the write.
type NodeTie struct {
	// Name is the object's name, with "{node}" for the node's.
	Name string `json:"name,omitempty"`
	// Field is the path of a field that holds the node's name.
	Field string `json:"field,omitempty"`
	// Label is the key of a label that holds the node's name.
	Label string `json:"label,omitempty"`
}

// SharedRule holds objects that all nodes write to names and keys. With keys it
// allows only updates of those keys; with none, any write to the named objects.
type SharedRule struct {
	Resources `json:",inline"`
	Keys      `json:",inline"`

	// Names are exact, or prefixes with a trailing "*".
	Names []string `json:"names,omitempty"`
}

// UnconfinedRule leaves resources to RBAC. The group and resources may be "*",
// which never covers Nodes, Pods or tokens.
type UnconfinedRule struct {
	Resources `json:",inline"`

	Reason string `json:"reason,omitempty"`
}

// ReadRule narrows the reads that it lists. All others stay with RBAC.
type ReadRule struct {
	// OwnNode lists any of pods, pods/log, secrets, configmaps and nodes/proxy.
	OwnNode []string `json:"ownNode"`
	// Shared are objects of those resources that every node may still read.
	Shared []SharedRead `json:"shared,omitempty"`
}

// SharedRead names objects that all nodes read. It needs a namespace or names.
type SharedRead struct {
	Resources []string `json:"resources"`
	Namespace string   `json:"namespace,omitempty"`
	// Names are exact, or prefixes with a trailing "*".
	Names []string `json:"names,omitempty"`
}

// Heartbeat says how an agent shows that it is alive.
type Heartbeat struct {
	// Label is set to "true" or "false" on each Node.
	Label string `json:"label"`
	// DaemonSet, in the account's namespace, is alive on a node where its pod is ready.
	DaemonSet string `json:"daemonSet,omitempty"`
	// Lease is alive while the Lease POLICY.NODE in the account's namespace is renewed.
	Lease *HeartbeatLease `json:"lease,omitempty"`
}

// HeartbeatLease is a heartbeat kept in a Lease.
type HeartbeatLease struct {
	// Timeout is a duration, such as "90s".
	Timeout string `json:"timeout"`
}
