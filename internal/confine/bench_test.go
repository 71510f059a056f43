package confine_test

import (
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/admit"
	"nodemoat/internal/confine"
)

// BenchmarkHonestPatch is the CEL's share of one label's change on a Node with 200.
func BenchmarkHonestPatch(b *testing.B) {
	agents := manyAgents(b, 50)
	node := labelledNode()
	request := admit.Request{
		User: admit.PodUser(confine.AccountOf(agents[0]), "a", ""), Operation: admissionv1.Update, Name: "a",
		Resource: corev1.SchemeGroupVersion.WithResource("nodes"), OldObject: toUnstructured(b, "Node", node),
	}
	node.Labels["agent.example/x"] = "1"
	request.Object = toUnstructured(b, "Node", node)
	for _, mode := range []v1alpha1.Mode{v1alpha1.ModeDeny, v1alpha1.ModeWarn} {
		engine, err := confine.Engine(confine.DefaultSet, mode, agents...)
		if err != nil {
			b.Fatal(err)
		}
		b.Run(string(mode), func(b *testing.B) {
			for b.Loop() {
				if decision, err := engine.Evaluate(b.Context(), request); err != nil || !decision.Allowed || len(decision.Warnings) > 0 {
					b.Fatal(decision, err)
				}
			}
		})
	}
}
