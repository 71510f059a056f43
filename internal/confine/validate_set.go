package confine

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"nodemoat/api/v1alpha1"
)

// ValidateSetName checks a name that becomes a label value and starts the policies' names.
func ValidateSetName(set string) error {
	if len(content.IsDNS1123Subdomain(set)) > 0 || len(set) > content.LabelValueMaxLength {
		return errors.New("must be at most 63 lower-case letters, digits, '-' or '.', and start and end with a letter or digit")
	}
	return nil
}

func validateAll(agents []*v1alpha1.NodeAgentPolicy) error {
	var problems []error
	var seen identities
	for _, agent := range agents {
		errs := Validate(agent)
		if len(errs) == 0 {
			errs = seen.add(agent)
		}
		for _, err := range errs {
			problems = append(problems, fmt.Errorf("NodeAgentPolicy %q: %w", agent.Name, err))
		}
	}
	return errors.Join(problems...)
}

// identities refuses a second policy with the same name or account.
type identities struct {
	names    []string
	accounts []types.NamespacedName
}

func (seen *identities) add(agent *v1alpha1.NodeAgentPolicy) field.ErrorList {
	var errs field.ErrorList
	if slices.Contains(seen.names, agent.Name) {
		errs = append(errs, field.Duplicate(field.NewPath("metadata", "name"), agent.Name))
	}
	if i := slices.Index(seen.accounts, AccountOf(agent)); i >= 0 {
		errs = append(errs, field.Invalid(field.NewPath("spec"), SubjectOf(agent),
			fmt.Sprintf("NodeAgentPolicy %q confines this account already; merge the two", seen.names[i])))
	}
	for i, name := range seen.names {
		if seen.accounts[i].Namespace == AccountOf(agent).Namespace && Nested(name, agent.Name) {
			errs = append(errs, field.Invalid(field.NewPath("metadata", "name"), agent.Name,
				fmt.Sprintf("it and %q would give ShadowNodes of one namespace the same name; use no dot after the common part", name)))
		}
	}
	seen.names, seen.accounts = append(seen.names, agent.Name), append(seen.accounts, AccountOf(agent))
	return errs
}

// Nested reports whether one policy's name is the other's, a dot and more, so
// that POLICY.NODE could mean either.
func Nested(a, b string) bool { return strings.HasPrefix(a, b+".") || strings.HasPrefix(b, a+".") }
