package audit

import (
	"strings"
	"unicode"

	"nodemoat/internal/confine"
)

// NameTie writes an object's name with "{node}" for the caller's node, or gives
// "" if the name does not hold it. Foreign is set if the name is after another
// node instead, which includes one whose name holds the caller's.
func NameTie(name, node string, isNode func(string) bool) (tie string, foreign bool) {
	const longestName = 253
	if len(name) > longestName {
		return "", false
	}
	starts, ends := []int{0}, []int(nil)
	for i := range len(name) {
		if strings.IndexByte("-._:@", name[i]) >= 0 {
			starts, ends = append(starts, i+1), append(ends, i)
		}
	}
	ends = append(ends, len(name))
	for _, start := range starts {
		for _, end := range ends {
			switch {
			case end <= start:
			case name[start:end] == node:
				tie = name[:start] + confine.NodePlaceholder + name[end:]
			case !isNode(name[start:end]):
			case strings.Contains(name[start:end], node):
				return "", true
			default:
				foreign = true
			}
		}
	}
	return tie, foreign && tie == ""
}

// FitsTie reports whether a name would be some node's under a name tie.
func FitsTie(name, tie string) bool {
	before, after, found := strings.Cut(tie, confine.NodePlaceholder)
	return found && len(name) > len(before)+len(after) && strings.HasPrefix(name, before) && strings.HasSuffix(name, after)
}

// LooksLikeSibling reports whether a name holds what could be another node of
// the caller's series: the same but for its numbers, or for its last part.
func LooksLikeSibling(name, node string) bool {
	const shortestStem = 4
	skeleton := func(text string) string {
		return strings.Join(strings.FieldsFunc("^"+text+"^", unicode.IsDigit), "0")
	}
	stem := node[:strings.LastIndexByte(node, '-')+1]
	return len(stem) >= shortestStem && strings.Contains(name, stem) ||
		strings.ContainsFunc(node, unicode.IsDigit) && strings.Contains(skeleton(name), strings.Trim(skeleton(node), "^"))
}

// LooksGenerated reports whether a name ends as those do that the server makes up.
func LooksGenerated(name string) bool {
	const suffix, alphabet = 5, "bcdfghjklmnpqrstvwxz2456789"
	return len(name) > suffix && strings.Trim(name[len(name)-suffix:], alphabet) == ""
}
