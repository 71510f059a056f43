package audit

import (
	"slices"
	"strconv"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"nodemoat/internal/confine"
)

// This file says what should not be proposed for a policy. What a policy
// allows is decided by its compiled form alone.

// Objection is why no policy should allow a write or key. It is empty if one may.
type Objection string

// The objections.
const (
	CrossNode    Objection = "cross-node write: the object belongs to another node"
	NoClaim      Objection = "the token names no node, and no policy allows that"
	NewPod       Objection = "a new pod or container would hand the node new Secrets"
	Unscheduled  Objection = "the pod is bound to no node"
	NodeLifetime Objection = "no policy allows creating or deleting Nodes"
	OtherToken   Objection = "no policy allows a token that is bound to anything but the caller's own pod and account"
	Escalation   Objection = "through this object one node could gain rights or run pods on others"
	Oversized    Objection = "the object has more keys than a policy compares"
	ReservedKey  Objection = "the key is reserved: others trust it because a node's agents cannot set it"
	InvalidKey   Objection = "a policy cannot name this key"

	Frozen         Objection = "a kubelet that changes its hostname, zone or region takes another node's place; change the label as an administrator"
	InventoryOwned Objection = "the inventory owns the label; change it in the NodeIdentity"
	Uncordons      Objection = "a kubelet that uncordons itself escapes a drain; uncordon it as an administrator"
	ForeignAddress Objection = "the NodeIdentity does not list the address; add it there if it is the node's"
)

// KubeletObjection judges what the log shows of a kubelet's write, and words what offends.
func (w *Write) KubeletObjection() (Objection, []string) {
	worded := func(noun string, names ...string) (all []string) {
		for _, name := range names {
			all = append(all, noun+" "+strconv.Quote(name))
		}
		return all
	}
	frozen := slices.DeleteFunc(slices.Clone(w.Kubelet.Undone), func(name string) bool { return name == confine.CordonField })
	switch facts := w.Kubelet; {
	case w.IsNode() && w.Name != w.Node && w.Name != "":
		return CrossNode, worded("node", w.Name)
	case w.TooLarge:
		return Oversized, nil
	case len(facts.Owned) > 0:
		return InventoryOwned, worded("label", facts.Owned...)
	case len(frozen) > 0:
		return Frozen, worded("label", frozen...)
	case len(facts.Undone) > 0:
		return Uncordons, worded("field", facts.Undone...)
	case len(facts.Addresses) > 0:
		return ForeignAddress, worded("address", facts.Addresses...)
	}
	return "", nil
}

// Objection judges what the log shows of a write.
func (w *Write) Objection() Objection {
	switch {
	case w.Node == "":
		return NoClaim
	case w.Resource.Group == "" && slices.Contains(confine.NewPodResources(), w.Path()),
		w.IsPod() && w.Subresource == "" && w.Operation == admissionv1.Create:
		return NewPod
	case w.isNamedAfterNode() && w.Name != w.Node && w.Name != "", w.ObjectNode != "" && w.ObjectNode != w.Node:
		return CrossNode
	case w.IsNode() && w.Operation != admissionv1.Update && !w.IsBlind():
		return NodeLifetime
	case w.IsPod() && !w.IsBlind() && w.ObjectNode == "" && w.Hidden&HiddenOwner == 0:
		return Unscheduled
	case w.IsToken() && (w.BoundTo == confine.BoundToOther ||
		w.BoundTo == confine.BoundToOwnPod && w.Username != "system:serviceaccount:"+w.Namespace+":"+w.Name):
		return OtherToken
	case w.Resource.Group == "rbac.authorization.k8s.io", w.Resource.Group == admissionv1.GroupName,
		w.Subresource == "approval", w.makesPods() && w.Operation != admissionv1.Update:
		return Escalation
	}
	return ""
}

// isNamedAfterNode reports whether Kubernetes takes the object's name for a node's.
func (w *Write) isNamedAfterNode() bool {
	return w.IsNode() && w.Operation != admissionv1.Create || w.IsLease() && w.Namespace == "kube-node-lease" ||
		w.Resource.Group == "storage.k8s.io" && w.Resource.Resource == "csinodes"
}

func (w *Write) makesPods() bool {
	return w.Resource.Group == "apps" || w.Resource.Group == "batch" || w.isCore("replicationcontrollers")
}

// ObjectionTo judges one key of an update.
func (w *Write) ObjectionTo(key Key) Objection {
	switch {
	case !confine.CanList(key.Kind, key.Name):
		return InvalidKey
	case confine.IsReserved(key.Name), w.IsKubelet() && key.Kind == confine.Labels && !confine.KubeletMaySet(key.Name), key == Key{confine.Fields, "metadata.ownerReferences"},
		key.Kind == confine.Conditions && w.isKubeletCondition(key.Name):
		return ReservedKey
	case key.Kind != confine.Fields:
		return ""
	case w.IsPod() && strings.HasPrefix(key.Name, "spec.") && strings.HasSuffix(key.Name, "ontainers"):
		return NewPod
	case w.makesPods() && strings.HasPrefix(key.Name, "spec"):
		return Escalation
	}
	return ""
}

func (w *Write) isKubeletCondition(name string) bool {
	return w.IsNode() && slices.Contains(confine.KubeletNodeConditions(), name) || w.IsPod() && slices.Contains(confine.KubeletPodConditions(), name)
}

// OwnerFields are the NodeFields that can mark an object as a node's for good.
// A Lease's holder cannot: leadership moves.
func (w *Write) OwnerFields() []string {
	if w.IsLease() {
		return nil
	}
	return w.NodeFields
}
