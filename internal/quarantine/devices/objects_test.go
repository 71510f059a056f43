package devices

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"nodemoat/api/v1alpha1"
)

// fitsItsType holds an object to the fields that k8s.io/api gives its version.
func fitsItsType(t *testing.T, object *unstructured.Unstructured) {
	t.Helper()
	typed, err := scheme.Scheme.New(object.GroupVersionKind())
	if err == nil {
		err = runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(object.Object, typed, true)
	}
	if err != nil {
		t.Fatalf("%s: %v", object.GetAPIVersion(), err)
	}
}

func TestRulesFitEveryVersion(t *testing.T) {
	q := &v1alpha1.Quarantine{ObjectMeta: metav1.ObjectMeta{Name: strings.Repeat("n", 199) + "." + strings.Repeat("m", 53)}}
	want := taint{target: target{gpus("p/0"), "d"}, effect: resourcev1.DeviceTaintEffectNoExecute}
	for _, version := range []string{"v1", "v1beta2", "v1alpha3"} {
		object, err := newRule("resource.k8s.io/"+version, q, want)
		if err != nil {
			t.Fatal(err)
		}
		fitsItsType(t, object)
		r, err := readRule(object)
		if err != nil || !r.intact() || r.node != q.Name || r.target != want.target || len(validation.IsDNS1123Subdomain(r.Name)) > 0 {
			t.Errorf("%s: read %+v, %v", version, r, err)
		}
	}
}

func TestNoRuleWithoutDriverAndPool(t *testing.T) {
	for _, p := range []pool{{}, {driver: "gpu"}, {name: "p"}} {
		if _, err := newRule("resource.k8s.io/v1", &v1alpha1.Quarantine{}, taint{target: target{p, "d"}}); err == nil {
			t.Errorf("got a rule for %q", p)
		}
	}
}

func TestSlicesOfEveryVersion(t *testing.T) {
	const byName = "nodeSelector: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [b]}]}]}"
	const byLabel = "nodeSelector: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [b]}]}]}"
	for version, deviceForm := range map[string]string{"v1": "%s", "v1beta2": "%s", "v1beta1": "basic: {%s}"} {
		for _, tt := range []struct {
			onSlice, onDevice, node string
			devices                 []string
		}{
			{"nodeName: a", "", "a", nil},
			{"allNodes: true", "", "", []string{""}},
			{byName, "", "", []string{"b"}},
			{byLabel, "", "", []string{""}},
			{"perDeviceNodeSelection: true", "nodeName: a", "", []string{"a"}},
			{"perDeviceNodeSelection: true", byName, "", []string{"b"}},
			{"perDeviceNodeSelection: true", "allNodes: true", "", []string{""}},
		} {
			text := fmt.Sprintf("{apiVersion: resource.k8s.io/%s, kind: ResourceSlice, spec: {driver: gpu, pool: {name: p}, %s, devices: [{name: d, %s}]}}",
				version, tt.onSlice, fmt.Sprintf(deviceForm, tt.onDevice))
			object := &unstructured.Unstructured{}
			if err := yaml.Unmarshal([]byte(text), object); err != nil {
				t.Fatal(err)
			}
			fitsItsType(t, object)
			s, err := readSlice(object)
			if err != nil {
				t.Fatal(err)
			}
			var devices []string
			for _, d := range s.devices {
				devices = append(devices, d.node)
			}
			if s.pool != gpus("p") || s.node != tt.node || !reflect.DeepEqual(devices, tt.devices) {
				t.Errorf("read %s as %+v", text, s)
			}
		}
	}
}
