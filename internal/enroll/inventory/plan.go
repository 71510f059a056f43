package inventory

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/nodekeys"
)

// planKeys gives the change that brings a Node's labels, taints and records in
// line with its identity. For a Node with none, the identity is empty.
func planKeys(identity *v1alpha1.NodeIdentity, node *corev1.Node) nodekeys.Change {
	change := nodekeys.Change{SetLabels: make(map[string]string, len(identity.Spec.Labels))}
	for key, value := range identity.Spec.Labels {
		change.SetLabels[key] = string(value)
	}
	// No identity can have listed a reserved key, so a record of one is not ours.
	change.RemoveLabels = slices.DeleteFunc(nodekeys.Recorded(node, v1alpha1.InventoryLabelsAnnotation),
		func(key string) bool { return checkLabelOwner(key) != nil })
	change.Record(v1alpha1.InventoryLabelsAnnotation, slices.Collect(maps.Keys(change.SetLabels)))

	var taints []string
	for _, listed := range identity.Spec.Taints {
		taint := corev1.Taint{Key: listed.Key, Value: string(listed.Value), Effect: listed.Effect}
		change.SetTaints = append(change.SetTaints, taint)
		taints = append(taints, taintID(taint))
	}
	recorded := nodekeys.Recorded(node, v1alpha1.InventoryTaintsAnnotation)
	for _, taint := range node.Spec.Taints {
		if slices.Contains(recorded, taintID(taint)) && checkTaintOwner(taint.Key) == nil {
			change.RemoveTaints = append(change.RemoveTaints, taint)
		}
	}
	change.Record(v1alpha1.InventoryTaintsAnnotation, taints)
	change.Record(v1alpha1.InventoryAddressesAnnotation, AddressesOf(identity))
	return change
}

func taintID(taint corev1.Taint) string { return taint.Key + ":" + string(taint.Effect) }

// plan adds the addresses to planKeys. Where taints change too, they wait for
// the next turn, which that write brings about. Addresses that another identity
// lists are never written.
func plan(identity *v1alpha1.NodeIdentity, node *corev1.Node, duplicated bool) nodekeys.Change {
	change := planKeys(identity, node)
	wanted, present := nodeAddresses(identity), node.Status.Addresses
	ours := slices.Equal(nodekeys.Recorded(node, v1alpha1.InventoryWroteAddressesAnnotation), addressRecord(present))
	manage := len(wanted) > 0 && identity.Spec.SetAddresses != v1alpha1.SetAddressesNever &&
		(ours || len(present) == 0 || identity.Spec.SetAddresses == v1alpha1.SetAddressesAlways)
	switch {
	case !manage:
		change.Record(v1alpha1.InventoryWroteAddressesAnnotation, nil)
	case !duplicated && !change.ChangesTaints(node) && !slices.Equal(wanted, present):
		change.Addresses = wanted
		change.Record(v1alpha1.InventoryWroteAddressesAnnotation, addressRecord(wanted))
	}
	return change
}

// NewNode gives a Node that the inventory would find nothing to change on.
// Duplicated says that another identity lists one of the addresses.
func NewNode(identity *v1alpha1.NodeIdentity, duplicated bool) *corev1.Node {
	node := &corev1.Node{}
	node.Name = identity.Name
	node = planKeys(identity, node).Applied(node)
	return plan(identity, node, duplicated).Applied(node)
}

func addressRecord(addresses []corev1.NodeAddress) []string {
	var record []string
	for _, address := range addresses {
		record = append(record, string(address.Type)+"="+address.Address)
	}
	slices.Sort(record)
	return record
}

// differing names the labels and taints that the change sets and the Node lacks,
// and apart from those, the ones that have another value there.
func differing(change nodekeys.Change, node *corev1.Node) (missing, other []string) {
	note := func(name string, has, same bool) {
		if !has {
			missing = append(missing, name)
		} else if !same {
			other = append(other, name)
		}
	}
	for key, wanted := range change.SetLabels {
		value, has := node.Labels[key]
		note("label "+key, has, value == wanted)
	}
	for _, wanted := range change.SetTaints {
		i := slices.IndexFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.MatchTaint(&wanted) })
		note("taint "+taintID(wanted), i >= 0, i >= 0 && node.Spec.Taints[i].Value == wanted.Value)
	}
	slices.Sort(missing)
	slices.Sort(other)
	return missing, other
}

// adopted keeps the names, as differing gives them, that the Node's records lack.
func adopted(names []string, node *corev1.Node) []string {
	return slices.DeleteFunc(names, func(name string) bool {
		if key, isLabel := strings.CutPrefix(name, "label "); isLabel {
			return slices.Contains(nodekeys.Recorded(node, v1alpha1.InventoryLabelsAnnotation), key)
		}
		return slices.Contains(nodekeys.Recorded(node, v1alpha1.InventoryTaintsAnnotation), strings.TrimPrefix(name, "taint "))
	})
}
