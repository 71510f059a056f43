package confine

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/admit"
)

var (
	fieldPattern     = regexp.MustCompile(`^((metadata|spec|status)\.)?(\*|[\w-]+)$`)
	resourcePattern  = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]*(/[a-zA-Z0-9][a-zA-Z0-9.-]*)?$`)
	fieldPathPattern = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*$`)
	namePattern      = regexp.MustCompile(`^[\w.:@-]{1,253}$`)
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

// Validate returns everything that is wrong with a policy.
func Validate(policy *v1alpha1.NodeAgentPolicy) field.ErrorList {
	var v validator
	if policy.APIVersion != v1alpha1.APIVersion {
		v.add(field.NotSupported(field.NewPath("apiVersion"), policy.APIVersion, []string{v1alpha1.APIVersion}))
	}
	v.required(field.NewPath("metadata", "name"), policy.Name, content.IsDNS1123Subdomain)

	spec, path := &policy.Spec, field.NewPath("spec")
	switch {
	case spec.Kubelet != nil:
		v.kubelet(path, spec)
	case spec.ServiceAccount != nil:
		v.account(path.Child("serviceAccount"), *spec.ServiceAccount)
	default:
		v.add(field.Required(path.Child("serviceAccount"), "name the account to confine, or write kubelet: {}"))
	}
	if spec.Mode != "" && !slices.Contains(Modes(), spec.Mode) {
		v.add(field.NotSupported(path.Child("mode"), spec.Mode, Modes()))
	}
	if spec.Node != nil {
		v.keys(path.Child("node"), *spec.Node, true)
	}
	if spec.Pods != nil {
		v.keys(path.Child("pods"), v1alpha1.NodeRule{Keys: spec.Pods.Keys}, false)
	}
	for i, rule := range spec.Objects {
		v.object(path.Child("objects").Index(i), rule)
	}
	for i, rule := range spec.Shared {
		v.shared(path.Child("shared").Index(i), rule)
	}
	for i, account := range spec.Tokens {
		v.account(path.Child("tokens").Index(i), account)
	}
	for i, rule := range spec.Unconfined {
		v.resources(path.Child("unconfined").Index(i), rule.Resources, leftToRBAC)
	}
	if spec.Reads != nil {
		v.reads(path.Child("reads"), spec.Reads)
	}
	if spec.Heartbeat != nil {
		v.heartbeat(path.Child("heartbeat"), spec.Heartbeat)
	}
	return v.errs
}

type validator struct{ errs field.ErrorList }

func (v *validator) add(err *field.Error) { v.errs = append(v.errs, err) }

func (v *validator) required(path *field.Path, value string, check func(string) []string) {
	if value == "" {
		v.add(field.Required(path, ""))
	}
	v.optional(path, value, check)
}

func (v *validator) optional(path *field.Path, value string, check func(string) []string) {
	if value == "" {
		return
	}
	if problems := check(value); len(problems) > 0 {
		// What follows is an example and a regular expression.
		problem, _, _ := strings.Cut(problems[0], " (e.g.")
		v.add(field.Invalid(path, value, problem))
	}
}

func (v *validator) account(path *field.Path, account v1alpha1.AccountReference) {
	v.required(path.Child("namespace"), account.Namespace, content.IsDNS1123Label)
	v.required(path.Child("name"), account.Name, content.IsDNS1123Subdomain)
}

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

func (v *validator) kubelet(path *field.Path, spec *v1alpha1.NodeAgentPolicySpec) {
	for _, other := range []struct {
		name  string
		given bool
	}{
		{"serviceAccount", spec.ServiceAccount != nil}, {"pods", spec.Pods != nil}, {"objects", len(spec.Objects) > 0}, {"shared", len(spec.Shared) > 0},
		{"tokens", len(spec.Tokens) > 0}, {"unconfined", len(spec.Unconfined) > 0}, {"reads", spec.Reads != nil}, {"heartbeat", spec.Heartbeat != nil},
	} {
		if other.given {
			v.add(field.Forbidden(path.Child(other.name), "not with kubelet, whose other writes stay with the Node authorizer"))
		}
	}
	path = path.Child("kubelet")
	v.optional(path.Child("startupTaint"), spec.Kubelet.StartupTaint, content.IsLabelKey)
	if mirror := spec.Kubelet.MirrorPods; mirror != nil {
		path = path.Child("mirrorPods")
		for i, namespace := range mirror.Namespaces {
			v.required(path.Child("namespaces").Index(i), namespace, content.IsDNS1123Label)
		}
		for _, key := range slices.Sorted(maps.Keys(mirror.Labels)) {
			v.required(path.Child("labels").Key(key), key, content.IsLabelKey)
			if len(mirror.Labels[key]) == 0 {
				v.add(field.Required(path.Child("labels").Key(key), `list the values that it may have, or "*"`))
			}
			for i, value := range mirror.Labels[key] {
				if value != "*" {
					v.optional(path.Child("labels").Key(key).Index(i), value, content.IsLabelValue)
				}
			}
		}
	}
}

func (v *validator) heartbeat(path *field.Path, beat *v1alpha1.Heartbeat) {
	v.required(path.Child("label"), beat.Label, func(label string) []string {
		if IsReserved(label) {
			return []string{"others trust this domain because no node can influence it"}
		}
		return content.IsLabelKey(label)
	})
	v.optional(path.Child("daemonSet"), beat.DaemonSet, content.IsDNS1123Subdomain)
	if (beat.DaemonSet == "") == (beat.Lease == nil) {
		v.add(field.Required(path, "give one of daemonSet and lease"))
	}
	if beat.Lease != nil {
		v.required(path.Child("lease", "timeout"), beat.Lease.Timeout, func(text string) []string {
			if timeout, err := time.ParseDuration(text); err != nil || timeout <= 0 {
				return []string{"must be a positive duration, such as 90s"}
			}
			return nil
		})
	}
}
