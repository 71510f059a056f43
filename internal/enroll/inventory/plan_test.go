package inventory

import (
	"flag"
	"maps"
	"reflect"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"nodemoat/api/v1alpha1"
)

func TestPlanKeepsOthersKeysAndSettles(t *testing.T) {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		if err := seed.Value.Set("1"); err != nil {
			t.Fatal(err)
		}
	}
	keys := rapid.MapOf(rapid.SampledFrom([]string{"a", "ab", "b", "x.example/a"}), rapid.SampledFrom([]string{"", "1", "2"}))
	taintsOf := func(node *corev1.Node) map[string]string {
		values := map[string]string{}
		for _, taint := range node.Spec.Taints {
			values[taint.Key] = taint.Value
		}
		return values
	}
	rapid.Check(t, func(t *rapid.T) {
		// The same keys serve as labels and as taints.
		want, owned := keys.Draw(t, "present"), map[string]string{}
		node := &corev1.Node{}
		node.Labels = maps.Clone(want)
		for _, key := range slices.Sorted(maps.Keys(want)) {
			node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: key, Value: want[key], Effect: corev1.TaintEffectNoSchedule})
		}
		for _, listed := range rapid.SliceOfN(keys, 1, 5).Draw(t, "specs") {
			identity := &v1alpha1.NodeIdentity{Spec: v1alpha1.NodeIdentitySpec{Labels: map[string]v1alpha1.LabelValue{}}}
			for _, key := range slices.Sorted(maps.Keys(listed)) {
				identity.Spec.Labels[key] = v1alpha1.LabelValue(listed[key])
				identity.Spec.Taints = append(identity.Spec.Taints, v1alpha1.Taint{Key: key, Value: identity.Spec.Labels[key], Effect: corev1.TaintEffectNoSchedule})
			}
			for key := range owned {
				delete(want, key)
			}
			maps.Copy(want, listed)
			owned = listed

			node = plan(identity, node, false).Applied(node)
			if !maps.Equal(node.Labels, want) || !maps.Equal(taintsOf(node), want) || len(node.Spec.Taints) != len(want) {
				t.Fatalf("got %v and %v, want %v", node.Labels, node.Spec.Taints, want)
			}
			if again := plan(identity, node, false).Applied(node); !reflect.DeepEqual(again, node) {
				t.Fatalf("a second turn changes %v to %v", node, again)
			}
		}
	})
}

func TestPlanIgnoresRecordsOfReservedKeys(t *testing.T) {
	node := &corev1.Node{}
	node.Labels = map[string]string{"nodemoat.internal/x": "", corev1.LabelOSStable: "linux", "own": ""}
	node.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeUnreachable, Effect: "NoExecute"}, {Key: "nodemoat.internal/x", Effect: "NoExecute"}, {Key: "own", Effect: "NoExecute"}}
	node.Annotations = map[string]string{
		v1alpha1.InventoryLabelsAnnotation: "kubernetes.io/os,nodemoat.internal/x,own",
		v1alpha1.InventoryTaintsAnnotation: "node.kubernetes.io/unreachable:NoExecute,nodemoat.internal/x:NoExecute,own:NoExecute",
	}
	after := plan(&v1alpha1.NodeIdentity{}, node, false).Applied(node)
	delete(node.Labels, "own")
	if !maps.Equal(after.Labels, node.Labels) || !slices.Equal(after.Spec.Taints, node.Spec.Taints[:2]) || len(after.Annotations) > 0 {
		t.Errorf("got %v, %v and %v", after.Labels, after.Spec.Taints, after.Annotations)
	}
}

func TestNewNodeGetsAddressesOnlyWhereTheInventoryWouldWriteThem(t *testing.T) {
	identity := &v1alpha1.NodeIdentity{Spec: v1alpha1.NodeIdentitySpec{
		Addresses: []v1alpha1.Address{{Type: corev1.NodeInternalIP, Address: "192.0.2.7"}},
		Taints:    []v1alpha1.Taint{{Key: "pool", Effect: corev1.TaintEffectNoSchedule}},
	}}
	for _, row := range []struct {
		set        v1alpha1.SetAddresses
		duplicated bool
		addresses  int
	}{{"", false, 1}, {"", true, 0}, {v1alpha1.SetAddressesNever, false, 0}} {
		identity.Spec.SetAddresses = row.set
		node := NewNode(identity, row.duplicated)
		if len(node.Status.Addresses) != row.addresses || len(node.Spec.Taints) != 1 || !reflect.DeepEqual(plan(identity, node, row.duplicated).Applied(node), node) {
			t.Errorf("%+v gives %v", row, node)
		}
	}
}

func TestAddressInARangeIsListed(t *testing.T) {
	identity, node := &v1alpha1.NodeIdentity{}, &corev1.Node{}
	identity.Spec.AddressRanges = []v1alpha1.AddressRange{"192.0.2.96/29"}
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "192.0.2.99"}, {Type: corev1.NodeInternalIP, Address: "192.0.2.104"}}
	if got := unlisted(identity, node); !slices.Equal(got, []string{"192.0.2.104"}) {
		t.Errorf("the unlisted addresses are %v", got)
	}
}
