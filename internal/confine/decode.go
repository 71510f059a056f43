package confine

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/snapshot"
)

// Decode reads NodeAgentPolicy documents. Its error lists every problem of
// every document, each with its file, line and field path.
func Decode(documents []snapshot.Document) ([]*v1alpha1.NodeAgentPolicy, error) {
	var policies []*v1alpha1.NodeAgentPolicy
	var problems []error
	var seen identities
	for _, document := range documents {
		policy := &v1alpha1.NodeAgentPolicy{}
		errs := DecodeStrict(document.JSON, policy)
		for _, err := range Validate(policy) {
			if !slices.ContainsFunc(errs, func(shape *field.Error) bool { return isWithin(err.Field, shape.Field) }) {
				errs = append(errs, err)
			}
		}
		// Only confine may say where a policy came from.
		policy.ObjectMeta = metav1.ObjectMeta{Name: policy.Name}
		if len(errs) == 0 {
			if slices.ContainsFunc(policies, func(p *v1alpha1.NodeAgentPolicy) bool { return reflect.DeepEqual(p, policy) }) {
				continue
			}
			errs = seen.add(policy)
		}
		for _, err := range errs {
			problems = append(problems, fmt.Errorf("%s: NodeAgentPolicy %q: %w", document.Origin.At(err.Field), policy.Name, err))
		}
		policies = append(policies, policy)
	}
	if len(problems) > 0 {
		return nil, errors.Join(problems...)
	}
	return policies, nil
}

func isWithin(path, parent string) bool {
	return path == parent || strings.HasPrefix(path, parent+".") || strings.HasPrefix(path, parent+"[")
}
