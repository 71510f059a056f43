package webhook

import (
	"slices"
	"strings"
	"unique"

	corev1 "k8s.io/api/core/v1"

	"nodemoat/internal/snapshot"
)

// placed is all that is kept of a pod. Many pods repeat each part, so each is stored once.
type placed struct {
	node                unique.Handle[string]
	secrets, configMaps nameSet
}

func placedOf(pod *corev1.Pod) placed {
	spec := &pod.Spec
	// A node writes its mirror pods itself, so they earn it nothing.
	if _, isMirror := pod.Annotations[corev1.MirrorPodAnnotationKey]; isMirror {
		spec = &corev1.PodSpec{}
	}
	return placed{unique.Make(pod.Spec.NodeName), newNameSet(snapshot.CredentialsOf(spec).Secrets), newNameSet(configMapsOf(spec))}
}

func (p placed) uses(resource, name string) bool {
	if resource == "secrets" {
		return p.secrets.has(name)
	}
	return p.configMaps.has(name)
}

// nameSet holds names joined by slashes, which no object's name has.
type nameSet struct{ joined unique.Handle[string] }

func newNameSet(names []string) nameSet {
	// The server does not check every name that a pod refers to.
	names = slices.DeleteFunc(names, func(name string) bool { return strings.Contains(name, "/") })
	slices.Sort(names)
	return nameSet{unique.Make(strings.Join(slices.Compact(names), "/"))}
}

func (s nameSet) has(name string) bool {
	for member := range strings.SplitSeq(s.joined.Value(), "/") {
		if member == name {
			return true
		}
	}
	return false
}

func configMapsOf(spec *corev1.PodSpec) []string {
	var names []string
	environment := func(variables []corev1.EnvVar, sources []corev1.EnvFromSource) {
		for _, variable := range variables {
			if from := variable.ValueFrom; from != nil && from.ConfigMapKeyRef != nil {
				names = append(names, from.ConfigMapKeyRef.Name)
			}
		}
		for _, source := range sources {
			if source.ConfigMapRef != nil {
				names = append(names, source.ConfigMapRef.Name)
			}
		}
	}
	for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
		environment(container.Env, container.EnvFrom)
	}
	for _, container := range spec.EphemeralContainers {
		environment(container.Env, container.EnvFrom)
	}
	for _, volume := range spec.Volumes {
		if volume.ConfigMap != nil {
			names = append(names, volume.ConfigMap.Name)
		}
		if volume.Projected == nil {
			continue
		}
		for _, source := range volume.Projected.Sources {
			if source.ConfigMap != nil {
				names = append(names, source.ConfigMap.Name)
			}
		}
	}
	return names
}
