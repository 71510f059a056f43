package quarantine

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"nodemoat/api/v1alpha1"
)

const (
	// PolicyName names the chart's admission policy and its binding.
	PolicyName = "nodemoat-quarantine"
	// ProbeName names what dry runs pretend to write. The role may bind no other pod.
	ProbeName = "nodemoat-quarantine-probe"
)

// IsRefusal reports whether the policy refused a request because of this node's Quarantine.
func IsRefusal(err error, node string) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(),
		fmt.Sprintf("'%s' with binding '%[1]s' denied request: quarantine: node %s is quarantined", PolicyName, node))
}

// Probe gives the condition Isolated. It asks, as a dry run, to bind to the node
// a pod that does not exist: admission answers before the pod is looked for.
func Probe(ctx context.Context, api kubernetes.Interface, namespace, node string) metav1.Condition {
	const kind = v1alpha1.QuarantineIsolated
	binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: ProbeName}, Target: corev1.ObjectReference{Kind: "Node", Name: node}}
	err := api.CoreV1().Pods(namespace).Bind(ctx, binding, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	switch {
	case IsRefusal(err, node):
		return NewCondition(kind, metav1.ConditionTrue, ReasonConfirmed, "The policy refused a dry run that binds a pod to the node")
	case err == nil || isMissingPod(err):
		return NewCondition(kind, metav1.ConditionFalse, ReasonNotInForce, "The admission policy "+PolicyName+
			" let a dry run through, so the node can still write. It comes with the chart, and starts up to 30 seconds after that is installed")
	}
	return NewCondition(kind, metav1.ConditionUnknown, ReasonProbeFailed, "The dry run proved nothing: "+err.Error())
}

func isMissingPod(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && apierrors.IsNotFound(err) && status.ErrStatus.Details != nil && status.ErrStatus.Details.Name == ProbeName
}
