package devices

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// pool is what a rule selects by. Nothing ties its name to a node.
type pool struct{ driver, name string }

func (p pool) String() string { return p.driver + "/" + p.name }

// target is one device, or with no device a whole pool.
type target struct {
	pool   pool
	device string
}

func (t target) String() string {
	if t.device == "" {
		return "pool " + t.pool.String()
	}
	return "device " + t.device + " of pool " + t.pool.String()
}

func (t target) covers(device target) bool {
	return t.pool == device.pool && (t.device == "" || t.device == device.device)
}

// slice is what matters of a ResourceSlice.
type slice struct {
	metav1.ObjectMeta
	pool pool
	// node is spec.nodeName. That node's kubelet may have written the slice.
	node string
	// devices are kept only of a slice with no node.
	devices []device
}

// device belongs to a node, or else serves those that selector matches, or else all.
type device struct {
	name, node string
	selector   *corev1.NodeSelector
}

// claim is what matters of a ResourceClaim.
type claim struct {
	metav1.ObjectMeta
	// node is empty unless the allocation serves one node alone.
	node    string
	devices []target
	users   []resourcev1.ResourceClaimConsumerReference
}

// Placement has the same fields on a slice and on a device. It is exported so
// that the converter fills it where it is embedded.
type Placement struct {
	NodeName     string               `json:"nodeName"`
	NodeSelector *corev1.NodeSelector `json:"nodeSelector"`
}

func readSlice(object *unstructured.Unstructured) (*slice, error) {
	var read struct {
		Spec struct {
			Placement `json:",inline"`
			Driver    string                  `json:"driver"`
			Pool      resourcev1.ResourcePool `json:"pool"`
			Devices   []struct {
				Placement `json:",inline"`
				Name      string `json:"name"`
				// Basic is where v1beta1 has it.
				Basic Placement `json:"basic"`
			} `json:"devices"`
		} `json:"spec"`
	}
	if err := convert(object, &read); err != nil {
		return nil, err
	}
	s := &slice{ObjectMeta: identify(object), pool: pool{read.Spec.Driver, read.Spec.Pool.Name}, node: read.Spec.NodeName}
	if s.node != "" {
		return s, nil
	}
	for _, d := range read.Spec.Devices {
		at := cmp.Or(read.Spec.Placement, d.Placement, d.Basic)
		s.devices = append(s.devices, device{d.Name, cmp.Or(at.NodeName, soleNode(at.NodeSelector)), at.NodeSelector})
	}
	return s, nil
}

func readClaim(object *unstructured.Unstructured) (*claim, error) {
	var read struct {
		Status resourcev1.ResourceClaimStatus `json:"status"`
	}
	if err := convert(object, &read); err != nil {
		return nil, err
	}
	c := &claim{ObjectMeta: identify(object), users: read.Status.ReservedFor}
	if allocation := read.Status.Allocation; allocation != nil {
		c.node = soleNode(allocation.NodeSelector)
		for _, result := range allocation.Devices.Results {
			c.devices = append(c.devices, target{pool{result.Driver, result.Pool}, result.Device})
		}
	}
	return c, nil
}

func convert[T any](object *unstructured.Unstructured, into *T) error {
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, into); err != nil {
		return fmt.Errorf("reading %s %q: %w", object.GetKind(), object.GetName(), err)
	}
	return nil
}

func identify(object *unstructured.Unstructured) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: object.GetNamespace(), Name: object.GetName(), UID: object.GetUID(), ResourceVersion: object.GetResourceVersion()}
}

// soleNode gives the node that a selector names. Labels prove nothing, since a kubelet sets its own.
func soleNode(selector *corev1.NodeSelector) string {
	if selector == nil || len(selector.NodeSelectorTerms) != 1 {
		return ""
	}
	for _, field := range selector.NodeSelectorTerms[0].MatchFields {
		if field.Key == metav1.ObjectNameField && field.Operator == corev1.NodeSelectorOpIn && len(field.Values) == 1 {
			return field.Values[0]
		}
	}
	return ""
}
