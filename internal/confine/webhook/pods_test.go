package webhook

import (
	"context"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestEveryUseOfAConfigMapCounts(t *testing.T) {
	var pod corev1.Pod
	if err := yaml.UnmarshalStrict([]byte(`spec:
  initContainers: [{envFrom: [{configMapRef: {name: a}}, {secretRef: {name: secret}}]}]
  containers: [{env: [{value: plain}, {valueFrom: {configMapKeyRef: {name: b}}}, {valueFrom: {configMapKeyRef: {name: a}}}]}]
  ephemeralContainers: [{envFrom: [{configMapRef: {name: c}}]}]
  volumes: [{configMap: {name: d}}, {projected: {sources: [{downwardAPI: {}}, {configMap: {name: e}}]}}, {emptyDir: {}}, {configMap: {name: f/g}}]`), &pod); err != nil {
		t.Fatal(err)
	}
	got := placedOf(&pod)
	if got.configMaps.joined.Value() != "a/b/c/d/e" || !got.uses("configmaps", "c") || !got.uses("secrets", "secret") || got.uses("secrets", "a") || got.uses("configmaps", "secret") {
		t.Errorf("got %+v", got)
	}
}

func TestABusyNodeHoldsUpOnlyItself(t *testing.T) {
	var all turns
	var running []func()
	for _, node := range append(slices.Repeat([]string{"busy"}, asksPerNode), "quiet") {
		done, err := all.take(t.Context(), node)
		if err != nil {
			t.Fatal(err)
		}
		running = append(running, done)
	}
	impatient, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := all.take(impatient, "busy"); err == nil {
		t.Error("the busy node got another turn")
	}
	for _, done := range running {
		done()
	}
	if len(all.queues) > 0 {
		t.Errorf("%d queues are left", len(all.queues))
	}
}
