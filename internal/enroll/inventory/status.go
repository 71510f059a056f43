package inventory

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/prose"
)

// The reasons of the conditions that are not true.
const (
	ReasonNodeNotFound     = "NodeNotFound"
	ReasonQuarantined      = "Quarantined"
	ReasonWriteFailed      = "WriteFailed"
	ReasonUnlistedAddress  = "UnlistedAddress"
	ReasonDuplicateAddress = "DuplicateAddress"
	ReasonNoneListed       = "NoneListed"
	ReasonNoneReported     = "NoneReported"
)

// observation is what one turn learned about an identity.
type observation struct {
	// node is nil if there is none, and otherwise as the turn left it.
	node     *corev1.Node
	writeErr error
	// duplicates name one other identity each, so that a message stays the same
	// however many more share the address.
	duplicates []Duplicate
}

func conditions(identity *v1alpha1.NodeIdentity, seen observation) []metav1.Condition {
	all := []metav1.Condition{addressesUnique(seen), applied(seen), addressesMatch(identity, seen)}
	ready := condition(v1alpha1.IdentityReady, metav1.ConditionTrue, "InSync", "The Node agrees with its identity")
	for _, c := range all {
		if c.Status == metav1.ConditionFalse {
			ready = condition(v1alpha1.IdentityReady, c.Status, c.Reason, c.Message)
			break
		}
	}
	all = append([]metav1.Condition{ready}, all...)
	for i := range all {
		all[i].ObservedGeneration = identity.Generation
	}
	return all
}

func condition(kind string, status metav1.ConditionStatus, reason, message string) metav1.Condition {
	return metav1.Condition{Type: kind, Status: status, Reason: reason, Message: prose.Clip(message)}
}

const noNode = "No Node has this name yet"

func applied(seen observation) metav1.Condition {
	const kind = v1alpha1.IdentityApplied
	switch {
	case seen.node == nil:
		return condition(kind, metav1.ConditionFalse, ReasonNodeNotFound, noNode)
	case isQuarantined(seen.node):
		return condition(kind, metav1.ConditionFalse, ReasonQuarantined, "The Node is left alone until its quarantine is lifted")
	case seen.writeErr != nil:
		return condition(kind, metav1.ConditionFalse, ReasonWriteFailed, seen.writeErr.Error())
	}
	return condition(kind, metav1.ConditionTrue, "Applied", "The Node has the labels and taints")
}

func addressesMatch(identity *v1alpha1.NodeIdentity, seen observation) metav1.Condition {
	const kind = v1alpha1.IdentityAddressesMatch
	switch {
	case len(identity.Spec.Addresses) == 0:
		return condition(kind, metav1.ConditionUnknown, ReasonNoneListed, "The identity lists no address, so the Node may claim any")
	case seen.node == nil:
		return condition(kind, metav1.ConditionUnknown, ReasonNodeNotFound, noNode)
	case len(seen.node.Status.Addresses) == 0:
		return condition(kind, metav1.ConditionUnknown, ReasonNoneReported, "The Node reports no address")
	}
	if extra := unlisted(identity, seen.node); len(extra) > 0 {
		return condition(kind, metav1.ConditionFalse, ReasonUnlistedAddress,
			fmt.Sprintf("The Node reports %s, which the identity does not list", prose.Some(extra, 5)))
	}
	return condition(kind, metav1.ConditionTrue, "Listed", "The Node reports only listed addresses")
}

func addressesUnique(seen observation) metav1.Condition {
	const kind = v1alpha1.IdentityAddressesUnique
	if len(seen.duplicates) == 0 {
		return condition(kind, metav1.ConditionTrue, "Unique", "No other identity lists these addresses")
	}
	var clashes []string
	for _, duplicate := range seen.duplicates {
		clashes = append(clashes, duplicate.Address+" is also listed by "+duplicate.Names[0])
	}
	return condition(kind, metav1.ConditionFalse, ReasonDuplicateAddress, prose.Some(clashes, 3))
}
