package confine

import (
	"fmt"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"nodemoat/api/v1alpha1"
)

var fieldPattern = regexp.MustCompile(`^((metadata|spec|status)\.)?(\*|[\w-]+)$`)

func (v *validator) keys(path *field.Path, rule v1alpha1.NodeRule, ofNode bool) {
	for _, kind := range KeyKinds() {
		for i, pattern := range *kind.Of(&rule) {
			v.required(path.Child(string(kind)).Index(i), pattern, func(pattern string) []string {
				if kind == Fields {
					return checkField(pattern, ofNode)
				}
				return checkPattern(kind, pattern)
			})
		}
	}
}

// CanList reports whether a key seen on an object can be written in a policy as it is.
func CanList(kind KeyKind, key string) bool {
	if key == "" || strings.Contains(key, "*") {
		return false
	}
	if kind == Fields {
		return len(checkField(key, false)) == 0
	}
	return len(checkPattern(kind, key)) == 0
}

func checkPattern(kind KeyKind, pattern string) []string {
	example, subdomains := pattern, strings.HasPrefix(pattern, "*.")
	if subdomains {
		example = "a" + example[1:]
	}
	if prefix, found := strings.CutSuffix(example, "*"); found {
		example = prefix + "a"
	}
	if kind == Annotations {
		example = strings.ToLower(example)
	}
	switch {
	case strings.Contains(example, "*"):
		return []string{`"*" may stand only at the end, or as "*." before a domain`}
	case subdomains && !strings.Contains(example, "/"):
		return []string{`a pattern for subdomains needs a "/", as in "` + strings.TrimSuffix(pattern, "*") + `/*"`}
	case strings.Contains("."+example, "."+v1alpha1.Group+"/"):
		return []string{"this domain is for nodemoat's own records"}
	case subdomains && IsReserved(example):
		return []string{"a wildcard never matches this domain; spell out each subdomain"}
	}
	return content.IsLabelKey(example)
}

func checkField(pattern string, ofNode bool) []string {
	listedApart := map[string]KeyKind{"metadata.labels": Labels, "metadata.annotations": Annotations, "metadata.finalizers": Finalizers, "status.conditions": Conditions}
	if ofNode {
		listedApart["spec.taints"], listedApart["status.capacity"], listedApart["status.allocatable"] = Taints, Capacity, Capacity
	}
	if kind, found := listedApart[pattern]; found {
		return []string{fmt.Sprintf("list its keys under %s instead", kind)}
	}
	if pattern == "metadata" || !fieldPattern.MatchString(pattern) {
		return []string{`must be a field at the top or directly under metadata, spec or status, such as "data", "spec.providerID" or "status.*"`}
	}
	return nil
}
