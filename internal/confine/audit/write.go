package audit

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/confine"
)

// Key is a part of an object that a policy can list.
type Key struct {
	Kind confine.KeyKind
	Name string
}

// String words a key as denials do.
func (k Key) String() string { return k.Kind.Noun() + " " + strconv.Quote(k.Name) }

// Compare orders keys by kind and name.
func (k Key) Compare(other Key) int {
	return cmp.Or(cmp.Compare(k.Kind, other.Kind), cmp.Compare(k.Name, other.Name))
}

func sortKeys(keys []Key) []Key {
	slices.SortFunc(keys, Key.Compare)
	return slices.Compact(keys)
}

// Hidden is a set of facts about a write that the log does not show.
type Hidden uint8

// The facts that can be hidden.
const (
	// HiddenCaller is the node that the caller's token names.
	HiddenCaller Hidden = 1 << iota
	// HiddenOwner is what ties the object to a node, before or after the write.
	HiddenOwner
	// HiddenKeys are some or all of the keys that an update changed.
	HiddenKeys
	// HiddenBinding is what a requested token is bound to.
	HiddenBinding
	// HiddenStored is what a kubelet's Node held before the write, the inventory's facts too.
	HiddenStored
	// HiddenValues are those of a mirror pod's labels, or the effects of a new Node's taints.
	HiddenValues
)

func (h Hidden) String() string {
	var facts []string
	for i, fact := range []string{
		"the caller's node", "which node the object belongs to", "every changed key", "what the token is bound to",
		"what the Node held before", "the values of its labels and taints",
	} {
		if h&(1<<i) != 0 {
			facts = append(facts, fact)
		}
	}
	return strings.Join(facts, " or ")
}

// Outcome is how far a request got.
type Outcome int

// The outcomes. Only Admitted and Refused writes say anything about a policy.
const (
	// Admitted passed admission, though it may then have met a conflict.
	Admitted Outcome = iota
	// Refused was stopped by an admission policy.
	Refused
	DryRun
	Impersonated
	// Forbidden was stopped by RBAC.
	Forbidden
	// Failed ended in any other error.
	Failed
	// Repeated is another stage or copy of a request that was seen.
	Repeated
)

// Write holds all that a NodeAgentPolicy asks about a request.
type Write struct {
	Username string
	// Node is the caller's, or empty if its token names none.
	Node                         string
	Operation                    admissionv1.OperationType
	Resource                     schema.GroupVersionResource
	Subresource, Namespace, Name string
	// Changed is sorted.
	Changed []Key
	// ObjectNode is the object's spec.nodeName.
	ObjectNode string
	// NodeLabels and NodeFields hold the name of the caller's node.
	NodeLabels, NodeFields []string
	// BoundTo is one of confine's BoundTo values, for a token request.
	BoundTo string
	// Kubelet is set for a write that is under the policy for kubelets.
	Kubelet KubeletFacts
	// TooLarge is set for an object with more keys than a policy compares.
	TooLarge bool
	// Recorded is set when a policy in Warn or Audit mode described the write.
	Recorded bool
	Hidden   Hidden
	Outcome  Outcome
}

// Path is the resource as RBAC writes it, such as "nodes/status".
func (w *Write) Path() string {
	if w.Subresource == "" {
		return w.Resource.Resource
	}
	return w.Resource.Resource + "/" + w.Subresource
}

// Action is such as "update nodes/status".
func (w *Write) Action() string {
	return strings.ToLower(string(w.Operation)) + " " + confine.Qualified(w.Resource.Group, w.Path())
}

// Target is the object's name, after its namespace if it has one.
func (w *Write) Target() string {
	if w.Namespace == "" {
		return w.Name
	}
	return w.Namespace + "/" + w.Name
}

func (w *Write) isCore(resource string) bool {
	return w.Resource.Group == "" && w.Resource.Resource == resource
}

// IsNode reports whether the write is to a Node or one of its subresources.
func (w *Write) IsNode() bool { return w.isCore("nodes") }

// IsPod reports whether the write is to a Pod or one of its subresources.
func (w *Write) IsPod() bool { return w.isCore("pods") }

// IsNodeProxy reports whether the request is a call to a kubelet.
func (w *Write) IsNodeProxy() bool { return w.IsNode() && w.Subresource == "proxy" }

// IsToken reports whether the write mints a token.
func (w *Write) IsToken() bool { return w.isCore("serviceaccounts") && w.Subresource == "token" }

// IsEvent reports whether the write is to an Event of either API group.
func (w *Write) IsEvent() bool {
	return w.Resource.Resource == "events" && (w.Resource.Group == "" || w.Resource.Group == "events.k8s.io")
}

// IsLease reports whether the write is to a Lease.
func (w *Write) IsLease() bool {
	return w.Resource.Group == "coordination.k8s.io" && w.Resource.Resource == "leases"
}

// IsShadow reports whether the write is to a ShadowNode, whose rules are the
// same under every policy and in every mode.
func (w *Write) IsShadow() bool {
	return w.Resource.Group == v1alpha1.Group && w.Path() == confine.ShadowNodes
}

// IsBlind reports whether admission gets the request without its target, as
// for eviction and exec.
func (w *Write) IsBlind() bool {
	return w.Operation == admissionv1.Connect || w.IsPod() && w.Subresource == "eviction"
}
