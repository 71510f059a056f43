package webhook

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"nodemoat/internal/snapshot"
)

// placed is all that is kept of a pod.
type placed struct {
	node                string
	secrets, configMaps []string
}

func placedOf(pod *corev1.Pod) placed {
	// A node writes its mirror pods itself, so they earn it nothing.
	if _, isMirror := pod.Annotations[corev1.MirrorPodAnnotationKey]; isMirror {
		return placed{node: pod.Spec.NodeName}
	}
	return placed{pod.Spec.NodeName, slices.Clone(snapshot.CredentialsOf(&pod.Spec).Secrets), configMapsOf(&pod.Spec)}
}

func (p placed) uses(resource, name string) bool {
	if resource == "secrets" {
		return slices.Contains(p.secrets, name)
	}
	return slices.Contains(p.configMaps, name)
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
	slices.Sort(names)
	return slices.Clone(slices.Compact(names))
}
