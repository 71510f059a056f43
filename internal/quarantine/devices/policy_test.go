package devices_test

import (
	"fmt"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"nodemoat/internal/testcluster/testchart"
)

// policy sends what a stolen token of the role might.
func (w world) policy(t *testing.T) {
	const (
		marked   = "annotations: {nodemoat.internal/node: policy}"
		ours     = "name: nodemoat-quarantine-policy, " + marked
		selector = "deviceSelector: {driver: policy, pool: p}, "
		taint    = "taint: {key: nodemoat.internal/quarantined, effect: NoSchedule}"
	)
	rule := func(metadata, spec string) *unstructured.Unstructured {
		object := &unstructured.Unstructured{}
		must(t, yaml.Unmarshal(fmt.Appendf(nil, "{apiVersion: resource.k8s.io/%s, kind: DeviceTaintRule, metadata: {%s}, spec: {%s}}", w.version, metadata, spec), object))
		return object
	}
	role := dynamic.NewForConfigOrDie(testchart.Token(t, w.Cluster, "quarantine")).Resource(w.rules())
	admin := w.Dynamic.Resource(w.rules())
	dryRun := []string{metav1.DryRunAll}
	denied := func(what string, err error, why string) {
		t.Helper()
		if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "role-devices: ") || !strings.Contains(err.Error(), why) {
			t.Errorf("%s: got %v, want a denial with %q", what, err, why)
		}
	}
	w.Eventually(t, func() error {
		if _, err := role.Create(t.Context(), rule(ours, taint), metav1.CreateOptions{DryRun: dryRun}); !strings.Contains(fmt.Sprint(err), "role-devices: ") {
			return fmt.Errorf("the policy is not in force: %w", err)
		}
		return nil
	})
	own, err := role.Create(t.Context(), rule(ours, selector+taint), metav1.CreateOptions{})
	must(t, err)
	for spec, why := range map[string]string{
		taint:                          "a driver and a pool",
		"deviceSelector: {}, " + taint: "a driver and a pool",
		"deviceSelector: {nodeName: a}, " + taint:                        "a driver and a pool",
		"deviceSelector: {driver: d}, " + taint:                          "a driver and a pool",
		"deviceSelector: {pool: p}, " + taint:                            "a driver and a pool",
		selector + "taint: {key: example.com/other, effect: NoSchedule}": "only the taint",
	} {
		_, err := role.Create(t.Context(), rule("name: nodemoat-quarantine-new, "+marked, spec), metav1.CreateOptions{DryRun: dryRun})
		denied("creating "+spec, err, why)
		changed := rule(ours, spec)
		changed.SetResourceVersion(own.GetResourceVersion())
		_, err = role.Update(t.Context(), changed, metav1.UpdateOptions{DryRun: dryRun})
		denied("updating to "+spec, err, why)
	}
	for _, metadata := range []string{"name: theirs, " + marked, "name: nodemoat-quarantine-unmarked"} {
		_, err := role.Create(t.Context(), rule(metadata, selector+taint), metav1.CreateOptions{DryRun: dryRun})
		denied("creating "+metadata, err, "only its own")
		theirs, err := admin.Create(t.Context(), rule(metadata, selector+taint), metav1.CreateOptions{})
		must(t, err)
		theirs.SetAnnotations(own.GetAnnotations())
		_, err = role.Update(t.Context(), theirs, metav1.UpdateOptions{})
		denied("adopting "+metadata, err, "only its own")
		denied("deleting "+metadata, role.Delete(t.Context(), theirs.GetName(), metav1.DeleteOptions{}), "only its own")
	}
	must(t, role.Delete(t.Context(), own.GetName(), metav1.DeleteOptions{}))
}
