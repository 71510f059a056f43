package devices

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"nodemoat/api/v1alpha1"
)

// The marks of a rule. The chart's device-policy.yaml repeats the first two.
const (
	rulePrefix     = "nodemoat-quarantine-"
	nodeAnnotation = v1alpha1.Group + "/node"
	managerLabel   = "app.kubernetes.io/managed-by"
	manager        = "nodemoat"
	ruleSelector   = managerLabel + "=" + manager
)

// rule is what matters of a DeviceTaintRule.
type rule struct {
	metav1.ObjectMeta
	// node is empty for someone else's rule.
	node   string
	target target
	taint  resourcev1.DeviceTaint
}

func readRule(object *unstructured.Unstructured) (*rule, error) {
	var read resourcev1.DeviceTaintRule
	if err := convert(object, &read); err != nil {
		return nil, err
	}
	r := &rule{ObjectMeta: identify(object), taint: read.Spec.Taint}
	r.OwnerReferences = read.OwnerReferences
	if strings.HasPrefix(r.Name, rulePrefix) {
		r.node = read.Annotations[nodeAnnotation]
	}
	if selector := read.Spec.DeviceSelector; selector != nil {
		r.target = target{pool{ptr.Deref(selector.Driver, ""), ptr.Deref(selector.Pool, "")}, ptr.Deref(selector.Device, "")}
	}
	return r, nil
}

// intact is false once someone has changed the selector.
func (r *rule) intact() bool { return r.Name == ruleName(r.node, r.target) }

func ruleName(node string, t target) string {
	const maxNodeLength = 200
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", []string{node, t.pool.driver, t.pool.name, t.device}))
	return fmt.Sprintf("%s%s-%x", rulePrefix, strings.TrimRight(node[:min(len(node), maxNodeLength)], ".-"), sum[:10])
}

// newRule uses only the fields that every version has. The server sets
// timeAdded, so a toleration's seconds count from each change of the effect.
func newRule(apiVersion string, q *v1alpha1.Quarantine, want taint) (*unstructured.Unstructured, error) {
	t := want.target
	if t.pool.driver == "" || t.pool.name == "" {
		return nil, errors.New("a rule without a driver or a pool would taint other nodes' devices")
	}
	selector := &resourcev1.DeviceTaintSelector{Driver: &t.pool.driver, Pool: &t.pool.name}
	if t.device != "" {
		selector.Device = &t.device
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&resourcev1.DeviceTaintRule{
		TypeMeta: metav1.TypeMeta{APIVersion: apiVersion, Kind: "DeviceTaintRule"},
		ObjectMeta: metav1.ObjectMeta{
			Name:            ruleName(q.Name, t),
			Labels:          map[string]string{managerLabel: manager},
			Annotations:     map[string]string{nodeAnnotation: q.Name},
			OwnerReferences: []metav1.OwnerReference{ownerOf(q)},
		},
		Spec: resourcev1.DeviceTaintRuleSpec{DeviceSelector: selector, Taint: resourcev1.DeviceTaint{Key: v1alpha1.QuarantineTaint, Effect: want.effect}},
	})
	// Before 1.35 a rule has no status, which strict validation would refuse.
	delete(fields, "status")
	return &unstructured.Unstructured{Object: fields}, err
}

// ownerOf lets the garbage collector lift a quarantine while the controller is down.
func ownerOf(q *v1alpha1.Quarantine) metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: v1alpha1.APIVersion, Kind: v1alpha1.QuarantineKind, Name: q.Name, UID: q.UID}
}

func (s server) rulesOf(ctx context.Context, api served, node string) ([]*rule, error) {
	rules, err := listAll(ctx, s, api.rules, ruleSelector, readRule)
	return slices.DeleteFunc(rules, func(r *rule) bool { return r.node != node }), err
}

// apply deletes first, since a rule that is no longer wanted may be harming another node.
func (s server) apply(ctx context.Context, api served, q *v1alpha1.Quarantine, existing []*rule, wanted []taint) error {
	var faults []error
	kept := map[target]*rule{}
	for _, r := range existing {
		if r.intact() && slices.ContainsFunc(wanted, func(t taint) bool { return t.target == r.target }) {
			kept[r.target] = r
			continue
		}
		err := s.dynamic.Resource(api.rules).Delete(ctx, r.Name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &r.UID}})
		if client.IgnoreNotFound(err) != nil {
			faults = append(faults, fmt.Errorf("deleting DeviceTaintRule %q: %w", r.Name, err))
		}
	}
	for _, want := range wanted {
		if err := s.write(ctx, api, q, kept[want.target], want); err != nil {
			faults = append(faults, fmt.Errorf("tainting %s: %w", want.target, err))
		}
	}
	if len(faults) > 1 {
		return fmt.Errorf("%w; and %d more", faults[0], len(faults)-1)
	}
	return errors.Join(faults...)
}

// write is strict, since a selector field that the server dropped would widen the rule.
func (s server) write(ctx context.Context, api served, q *v1alpha1.Quarantine, old *rule, want taint) error {
	if old != nil && old.taint.Key == v1alpha1.QuarantineTaint && old.taint.Effect == want.effect && slices.Contains(old.OwnerReferences, ownerOf(q)) {
		return nil
	}
	object, err := newRule(api.rules.GroupVersion().String(), q, want)
	if err != nil {
		return err
	}
	rules := s.dynamic.Resource(api.rules)
	if old == nil {
		_, err = rules.Create(ctx, object, metav1.CreateOptions{FieldManager: manager, FieldValidation: metav1.FieldValidationStrict})
		return err
	}
	object.SetResourceVersion(old.ResourceVersion)
	_, err = rules.Update(ctx, object, metav1.UpdateOptions{FieldManager: manager, FieldValidation: metav1.FieldValidationStrict})
	return err
}
