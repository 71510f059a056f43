package quarantine

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/prose"
)

// The reasons of a Quarantine's conditions.
const (
	ReasonConfirmed   = "Confirmed"
	ReasonNotInForce  = "NotInForce"
	ReasonProbeFailed = "ProbeFailed"

	ReasonTainted      = "Tainted"
	ReasonNodeNotFound = "NodeNotFound"
	ReasonRecorded     = "Recorded"
	// ReasonWaiting is of a step whose turn has not come, and ReasonFailed of one that is tried again.
	ReasonWaiting = "Waiting"
	ReasonFailed  = "Failed"

	ReasonRemoved     = "Removed"
	ReasonRemoving    = "Removing"
	ReasonKept        = "Kept"
	ReasonBlocked     = "Blocked"
	ReasonTerminating = "Terminating"
	ReasonFinalizers  = "Finalizers"
)

// NewCondition makes any message fit a status, an Event and a terminal.
func NewCondition(kind string, status metav1.ConditionStatus, reason, message string) metav1.Condition {
	return metav1.Condition{Type: kind, Status: status, Reason: reason, Message: prose.Clip(message)}
}

// CostWarning says what many Quarantines cost, or nothing if they are few.
func CostWarning(count int) string {
	if count <= Many {
		return ""
	}
	return fmt.Sprintf("%d Quarantines are more than %d, and each slows every write in the cluster. Lift those whose machine is destroyed and whose certificate has expired", count, Many)
}

// podsCondition sums up a turn. After a removal only the next list shows what is left.
func podsCondition(removals []Removal, action v1alpha1.PodAction) metav1.Condition {
	left := func(reason, format string, args ...any) metav1.Condition {
		return NewCondition(v1alpha1.QuarantinePodsRemoved, metav1.ConditionFalse, reason, fmt.Sprintf(format, args...))
	}
	accepted, blocked := 0, 0
	for _, removal := range removals {
		if removal.Err != nil {
			blocked++
		} else if removal.Asked {
			accepted++
		}
	}
	all := prose.Count(len(removals), "pod")
	switch {
	case len(removals) == 0:
		return NewCondition(v1alpha1.QuarantinePodsRemoved, metav1.ConditionTrue, ReasonRemoved, "No pod is bound to the node")
	case accepted > 0:
		return left(ReasonRemoving, "Removing %s", prose.Count(accepted, "pod"))
	case blocked > 0:
		return left(ReasonBlocked, "Cannot remove %d of %s, such as %s/%s: %s", blocked, all, removals[0].Namespace, removals[0].Name, removals[0].Message)
	case action == v1alpha1.PodsEvict:
		return left(ReasonTerminating, "%s will stay Terminating, as the kubelet is silenced, so the node can still read their Secrets. ForceDelete ends that", all)
	case action == v1alpha1.PodsForceDelete:
		return left(ReasonFinalizers, "Finalizers hold %s, so the node can still read their Secrets", all)
	}
	return left(ReasonKept, "Keeping %s, so the node can still read their Secrets", all)
}

// setPods lists what remains.
func setPods(status *v1alpha1.QuarantineStatus, removals []Removal) {
	status.Pods, status.RemainingPods = nil, new(int32(0))
	for _, removal := range removals {
		if removal.State == v1alpha1.PodRemoved {
			continue
		}
		if *status.RemainingPods++; len(status.Pods) < v1alpha1.MaxQuarantinedPods {
			status.Pods = append(status.Pods, removal.QuarantinedPod)
		}
	}
}
