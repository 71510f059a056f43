package quarantine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/prose"
)

const (
	// removers is how many pods of a node go at once.
	removers      = 16
	maxPodMessage = 300
)

// ListPods gives the pods that are bound to a node. If they need not be the very
// newest, the server answers from an index, where old releases would read every pod.
func ListPods(ctx context.Context, api kubernetes.Interface, node string, newest bool) ([]corev1.Pod, error) {
	options := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node).String()}
	if !newest {
		options.ResourceVersion = "0"
	}
	list, err := api.CoreV1().Pods(metav1.NamespaceAll).List(ctx, options)
	if err != nil {
		return nil, fmt.Errorf("listing the pods of node %s: %w", node, err)
	}
	return list.Items, nil
}

// Removal is what became of one pod.
type Removal struct {
	v1alpha1.QuarantinedPod
	// Asked is set if the server was asked to remove the pod, and Err if it refused.
	Asked bool
	Err   error
}

// RemovePods does to each pod what the action says, and gives the outcomes with
// the blocked pods first. A pod that has replaced one of these is not touched.
func RemovePods(ctx context.Context, api kubernetes.Interface, pods []corev1.Pod, action v1alpha1.PodAction, dryRun bool) []Removal {
	removals := make([]Removal, len(pods))
	var group errgroup.Group
	group.SetLimit(removers)
	for i := range pods {
		group.Go(func() error {
			pod := &pods[i]
			removals[i].Asked = mustAsk(pod, action)
			if removals[i].Asked {
				removals[i].Err = ask(ctx, api, pod, action, dryRun)
			}
			removals[i].QuarantinedPod = fate(pod, action, removals[i].Err)
			return nil
		})
	}
	_ = group.Wait()
	slices.SortFunc(removals, func(a, b Removal) int {
		return cmp.Or(cmp.Compare(a.State, b.State), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return removals
}

func mustAsk(pod *corev1.Pod, action v1alpha1.PodAction) bool {
	switch action {
	case v1alpha1.PodsEvict:
		return pod.DeletionTimestamp == nil
	case v1alpha1.PodsForceDelete:
		return pod.DeletionGracePeriodSeconds == nil || *pod.DeletionGracePeriodSeconds > 0
	}
	return false
}

// ask gives nil too if the pod is gone or was replaced.
func ask(ctx context.Context, api kubernetes.Interface, pod *corev1.Pod, action v1alpha1.PodAction, dryRun bool) error {
	options := metav1.NewPreconditionDeleteOptions(string(pod.UID))
	if dryRun {
		options.DryRun = []string{metav1.DryRunAll}
	}
	var err error
	if action == v1alpha1.PodsForceDelete {
		options.GracePeriodSeconds = new(int64(0))
		err = api.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *options)
	} else {
		// The typed client would sit out a budget's Retry-After, ten times, while other pods wait.
		request := api.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").MaxRetries(0).
			Body(&policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}, DeleteOptions: options})
		if dryRun {
			request.Param("dryRun", metav1.DryRunAll)
		}
		err = request.Do(ctx).Error()
	}
	if isGone(err, pod) {
		return nil
	}
	return err
}

// isGone tells a failed precondition, which names the UID, from a budget's conflict.
func isGone(err error, pod *corev1.Pod) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && (apierrors.IsConflict(err) && strings.Contains(err.Error(), string(pod.UID)) ||
		apierrors.IsNotFound(err) && status.ErrStatus.Details != nil && status.ErrStatus.Details.Kind == "pods")
}

// fate is the state in which an action leaves a pod, given the server's answer.
func fate(pod *corev1.Pod, action v1alpha1.PodAction, answer error) v1alpha1.QuarantinedPod {
	result := v1alpha1.QuarantinedPod{Namespace: pod.Namespace, Name: pod.Name, State: v1alpha1.PodTerminating}
	ended := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	switch {
	case answer != nil:
		result.State, result.Message = v1alpha1.PodBlocked, obstacle(answer)
	case !mustAsk(pod, action) && pod.DeletionTimestamp == nil:
		result.State = v1alpha1.PodKept
	case len(pod.Finalizers) > 0:
		result.Message = "Finalizers: " + prose.List(pod.Finalizers)
	case mustAsk(pod, action) && (action == v1alpha1.PodsForceDelete || ended || hasNoGrace(pod)):
		result.State = v1alpha1.PodRemoved
	}
	result.Message = prose.Cut(prose.Printable(result.Message), maxPodMessage)
	return result
}

func hasNoGrace(pod *corev1.Pod) bool {
	return pod.Spec.TerminationGracePeriodSeconds != nil && *pod.Spec.TerminationGracePeriodSeconds == 0
}

// obstacle prefers the cause, since only that names the budget.
func obstacle(err error) string {
	if cause, found := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); found {
		return cause.Message
	}
	return err.Error()
}
