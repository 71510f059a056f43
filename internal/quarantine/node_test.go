package quarantine

import (
	"flag"
	"maps"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"nodemoat/api/v1alpha1"
)

// Whatever labels are set between the role's turns, lifting leaves the Node as it
// would be had there been no quarantine.
func TestLiftUndoesMark(t *testing.T) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		t.Fatal(err)
	}
	labels := rapid.MapOf(
		rapid.SampledFrom([]string{"plain", "listed", "kubernetes.io/role", "node-role.kubernetes.io/a", "x.node-restriction.kubernetes.io/a", "topology.kubernetes.io/zone"}),
		rapid.SampledFrom([]string{"", "a", "v1"}))
	rapid.Check(t, func(t *rapid.T) {
		want := labels.Draw(t, "labels")
		annotations := map[string]string{v1alpha1.InventoryLabelsAnnotation: "listed,topology.kubernetes.io/zone"}
		taints := []corev1.Taint{{Key: v1alpha1.QuarantineTaint, Effect: corev1.TaintEffectNoExecute}}
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{UID: "uid", Labels: maps.Clone(want), Annotations: annotations}, Spec: corev1.NodeSpec{Taints: taints}}
		var status v1alpha1.QuarantineStatus
		for range rapid.IntRange(1, 4).Draw(t, "turns") {
			if rapid.Bool().Draw(t, "recorded") {
				status.Exposure = &v1alpha1.Exposure{}
			}
			if rapid.Bool().Draw(t, "untainted by hand") {
				node.Spec.Taints = taints
			}
			change, taken := mark(node, &status)
			node, status.TakenLabels = change.Applied(node), taken
			for key := range node.Labels {
				if status.Exposure != nil && key != "plain" && key != corev1.LabelTopologyZone {
					t.Fatalf("the Node still has %s", key)
				}
			}
			edits := labels.Draw(t, "edits")
			maps.Copy(node.Labels, edits)
			maps.Copy(want, edits)
		}
		change, err := Restore(node, false)
		if node = change.Applied(node); err != nil || !maps.Equal(node.Labels, want) || !maps.Equal(node.Annotations, annotations) || !slices.Equal(node.Spec.Taints, taints) {
			t.Fatalf("lifting gives %v and %v, want the labels %v", err, node, want)
		}
	})
}

func TestRestoreBelievesOnlyTheSeal(t *testing.T) {
	honest := &corev1.Node{ObjectMeta: metav1.ObjectMeta{UID: "uid", Labels: map[string]string{"node-role.kubernetes.io/a": ""}}}
	change, _ := mark(honest, &v1alpha1.QuarantineStatus{Exposure: &v1alpha1.Exposure{}})
	for what, forge := range map[string]func(*corev1.Node){
		"another Node": func(node *corev1.Node) { node.UID = "other" },
		"no taint":     func(node *corev1.Node) { node.Spec.Taints = nil },
		"a longer list": func(node *corev1.Node) {
			node.Annotations[v1alpha1.QuarantinedAnnotation] += ",node-role.kubernetes.io/b="
		},
	} {
		node := change.Applied(honest)
		forge(node)
		if _, err := Restore(node, false); err == nil {
			t.Errorf("%s: the record is believed", what)
		}
		if forced, err := Restore(node, true); err != nil || len(forced.SetLabels) == 0 {
			t.Errorf("%s: force gives %v, %v", what, forced, err)
		}
	}
}
