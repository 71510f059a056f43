package report

import (
	"iter"
	"slices"
	"strings"

	"nodemoat/internal/scan/finding"
)

// byRule yields the first of each run of grants that differ only in their verb, with all its verbs.
func byRule(grants []finding.Grant) iter.Seq2[finding.Grant, string] {
	return func(yield func(finding.Grant, string) bool) {
		for i := 0; i < len(grants); {
			g := grants[i]
			var verbs []string
			for ; i < len(grants) && sameRule(g, grants[i]); i++ {
				verbs = append(verbs, grants[i].Verb)
			}
			if !yield(g, strings.Join(verbs, ", ")) {
				return
			}
		}
	}
}

func sameRule(a, b finding.Grant) bool {
	return a.Resource == b.Resource && a.Group == b.Group && a.Binding == b.Binding && a.Namespace == b.Namespace &&
		slices.Equal(a.Names, b.Names) && a.Location.String() == b.Location.String()
}

// limitsOf words a grant's names and namespace, to follow its resource.
func limitsOf(g finding.Grant) string {
	var text string
	if len(g.Names) > 0 {
		text += " named " + strings.Join(g.Names, ", ")
	}
	if g.Namespace != "" {
		text += " in " + g.Namespace
	}
	return text
}
