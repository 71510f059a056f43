// Package shadow is the controller's role that copies ShadowNodes' labels and
// annotations to Nodes, as far as each agent's installed policy allows.
package shadow

import (
	"cmp"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/confine"
)

// key is a label's or an annotation's.
type key struct {
	kind v1alpha1.ShadowKeyKind
	name string
}

// compare puts labels first.
func (k key) compare(other key) int {
	return cmp.Or(cmp.Compare(other.kind, k.kind), cmp.Compare(k.name, other.name))
}

type entry struct {
	key
	value string
}

// invalid says why no Node could have the entry. The CRD refuses such entries,
// unless it was installed without its rules.
func (e entry) invalid() string {
	name, problems := e.name, []string(nil)
	if e.kind == v1alpha1.ShadowAnnotation {
		name = strings.ToLower(name)
	} else {
		problems = content.IsLabelValue(e.value)
	}
	return confine.FirstProblem(append(content.IsLabelKey(name), problems...))
}
