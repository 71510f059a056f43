package confine

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/admit"
)

var (
	resourcePattern  = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]*(/[a-zA-Z0-9][a-zA-Z0-9.-]*)?$`)
	fieldPathPattern = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*$`)
	namePattern      = regexp.MustCompile(`^[\w.:@-]{1,253}$`)
)

type resourceUse int

const (
	heldByPolicy resourceUse = iota
	leftToRBAC
)

func (v *validator) resources(path *field.Path, match v1alpha1.Resources, use resourceUse) {
	v.optional(path.Child("group"), match.Group, func(group string) []string {
		switch {
		case group == "*" && use == leftToRBAC:
			return nil
		case group == "core" || group == "v1":
			return []string{`the core group is written ""`}
		case strings.Contains(group, "/"):
			return []string{"must be a group with no version"}
		}
		return content.IsDNS1123Subdomain(group)
	})
	v.optional(path.Child("namespace"), match.Namespace, content.IsDNS1123Label)
	if len(match.Resources) == 0 {
		v.add(field.Required(path.Child("resources"), ""))
	}
	for i, resource := range match.Resources {
		v.required(path.Child("resources").Index(i), resource, func(resource string) []string {
			return checkResource(match.Group, resource, use)
		})
	}
}

// CanLeave reports whether a resource can be written under spec.unconfined.
func CanLeave(group, resource string) bool {
	var v validator
	v.resources(nil, v1alpha1.Resources{Group: group, Resources: []string{resource}}, leftToRBAC)
	return len(v.errs) == 0
}

func checkResource(group, resource string, use resourceUse) []string {
	if resource == "*" && use == leftToRBAC {
		return nil
	}
	if !resourcePattern.MatchString(resource) {
		return []string{`must be a lower-case plural, with or without a subresource, such as "leases" or "widgets/status"`}
	}
	if !admit.Sees(group, resource) && use == heldByPolicy {
		return []string{"admission never sees this resource, so only RBAC can hold it"}
	}
	if group == v1alpha1.Group && resource == ShadowNodes {
		return []string{"every confined account may write its own ShadowNode, and no other"}
	}
	if group != "" && group != "*" {
		return nil
	}
	switch {
	case slices.Contains(NewPodResources(), resource):
		return []string{"no policy allows it: it hands the node new Secrets"}
	case slices.Contains(NodeResources(), resource):
		return []string{"use spec.node"}
	case slices.Contains(PodResources(), resource):
		return []string{"use spec.pods"}
	case resource == TokenResource && use == heldByPolicy:
		return []string{"use spec.tokens"}
	case isGuarded(resource) && use == heldByPolicy:
		return []string{"admission cannot hold it to a node; use pods.evict, pods.exec, spec.reads or spec.unconfined"}
	}
	return nil
}

func (v *validator) object(path *field.Path, rule v1alpha1.ObjectRule) {
	v.resources(path, rule.Resources, heldByPolicy)
	path = path.Child("node")
	if rule.Node == (v1alpha1.NodeTie{}) {
		v.add(field.Required(path, "give name, field or label, to say which node an object belongs to"))
	}
	v.optional(path.Child("name"), rule.Node.Name, func(name string) []string {
		if strings.Count(name, NodePlaceholder) != 1 {
			return []string{"must hold " + NodePlaceholder + " once"}
		}
		return checkName(strings.Replace(name, NodePlaceholder, "a", 1))
	})
	v.optional(path.Child("field"), rule.Node.Field, func(fieldPath string) []string {
		if !fieldPathPattern.MatchString(fieldPath) || strings.Count(fieldPath, ".") >= maxFieldDepth {
			return []string{fmt.Sprintf(`must be up to %d field names joined by dots, such as "spec.nodeName"`, maxFieldDepth)}
		}
		return nil
	})
	v.optional(path.Child("label"), rule.Node.Label, content.IsLabelKey)
}

func checkName(name string) []string {
	if !namePattern.MatchString(name) {
		return []string{"must be an object's name: letters, digits and any of . : @ _ -"}
	}
	return nil
}

func (v *validator) shared(path *field.Path, rule v1alpha1.SharedRule) {
	v.resources(path, rule.Resources, heldByPolicy)
	v.keys(path, v1alpha1.NodeRule{Keys: rule.Keys}, false)
	if len(rule.Names) == 0 && !HasKeys(rule.Keys) {
		v.add(field.Required(path.Child("names"), "give names or keys; to allow everything, use spec.unconfined"))
	}
	v.names(path.Child("names"), rule.Names)
}

func (v *validator) names(path *field.Path, names []string) {
	for i, name := range names {
		v.required(path.Index(i), name, func(name string) []string {
			if name == "*" {
				return []string{"leave names out to mean every name"}
			}
			return checkName(strings.TrimSuffix(name, "*"))
		})
	}
}
