package confine

import (
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"nodemoat/api/v1alpha1"
)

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
		v.add(field.Invalid(path, value, FirstProblem(problems)))
	}
}

// FirstProblem words the result of one of Kubernetes' checks of a name, without
// its example and regular expression. It is empty if there is no problem.
func FirstProblem(problems []string) string {
	if len(problems) == 0 {
		return ""
	}
	problem, _, _ := strings.Cut(problems[0], " (e.g.")
	return problem
}

func (v *validator) account(path *field.Path, account v1alpha1.AccountReference) {
	v.required(path.Child("namespace"), account.Namespace, content.IsDNS1123Label)
	v.required(path.Child("name"), account.Name, content.IsDNS1123Subdomain)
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
