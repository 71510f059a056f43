package devices

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// plan decides, reading only the pods and budgets that the decision asks for.
// If one cannot be read there is no plan.
func (s server) plan(ctx context.Context, in situation) (plan, error) {
	var fault error
	in.podsOf = func(c *claim) (pods []*corev1.Pod) {
		for _, user := range c.users {
			if user.APIGroup != "" || user.Resource != "pods" || fault != nil {
				continue
			}
			pod, err := s.typed.CoreV1().Pods(c.Namespace).Get(ctx, user.Name, metav1.GetOptions{})
			if err == nil && pod.UID == user.UID {
				pods = append(pods, pod)
			} else if err != nil && !apierrors.IsNotFound(err) {
				fault = fmt.Errorf("reading the pods of ResourceClaim %s/%s: %w", c.Namespace, c.Name, err)
			}
		}
		return pods
	}
	budgets := map[string]*policyv1.PodDisruptionBudgetList{}
	in.budgeted = func(pod *corev1.Pod) bool {
		if budgets[pod.Namespace] == nil {
			list, err := s.typed.PolicyV1().PodDisruptionBudgets(pod.Namespace).List(ctx, metav1.ListOptions{})
			if err != nil {
				fault = fmt.Errorf("listing disruption budgets: %w", err)
				return true
			}
			budgets[pod.Namespace] = list
		}
		return slices.ContainsFunc(budgets[pod.Namespace].Items, func(budget policyv1.PodDisruptionBudget) bool {
			selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
			return err == nil && selector.Matches(labels.Set(pod.Labels))
		})
	}
	p := decide(in)
	return p, fault
}
