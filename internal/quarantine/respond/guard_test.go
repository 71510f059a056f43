package respond

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestGuard(t *testing.T) {
	for _, test := range []struct {
		name          string
		nodes, planes int
		others        []string
		refused       bool
	}{
		{name: "the only worker", nodes: 1},
		{name: "one of three", nodes: 3},
		{name: "two of nine", nodes: 9, others: []string{"n1"}, refused: true},
		{name: "two of ten", nodes: 10, others: []string{"n1"}},
		{name: "Nodes that are gone do not count", nodes: 3, others: []string{"gone", "long-gone"}},
		{name: "the only control plane", nodes: 20, planes: 1, refused: true},
		{name: "one control plane of two", nodes: 20, planes: 2},
		{name: "the second of two", nodes: 20, planes: 2, others: []string{"n1"}, refused: true},
	} {
		nodes := make([]metav1.PartialObjectMetadata, test.nodes)
		for i := range nodes {
			if nodes[i].Name = fmt.Sprint("n", i); i < test.planes {
				nodes[i].Labels = map[string]string{"node-role.kubernetes.io/" + []string{"master", "control-plane"}[i]: ""}
			}
		}
		if err := guard(&corev1.Node{ObjectMeta: nodes[0].ObjectMeta}, nodes, test.others); (err != nil) != test.refused {
			t.Errorf("%s: got %v", test.name, err)
		}
	}
}
