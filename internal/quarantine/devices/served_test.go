package devices_test

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/quarantine/devices"
	"nodemoat/internal/testcluster"
	"nodemoat/internal/testcluster/assets"
)

func (w world) awaitFeatureOff(t *testing.T, node string) {
	t.Helper()
	const says = "does not serve DeviceTaintRules"
	w.awaitCondition(t, node, metav1.ConditionFalse, "FeatureOff", says)
	if got, err := devices.Preview(t.Context(), w.Config, node, v1alpha1.PodsEvict); !strings.Contains(got, says) || err != nil {
		t.Errorf("the preview is %q, %v", got, err)
	}
	if n, err := devices.Remaining(t.Context(), w.Config, node); n != 0 || err != nil {
		t.Errorf("%d rules remain: %v", n, err)
	}
}

func TestTheFeatureIsTurnedOnLater(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "v1alpha3")
	w.run(t)
	w.publish(t, "gpu", "bad", "bad")
	w.quarantine(t, "bad", v1alpha1.PodsKeep)
	w.awaitFeatureOff(t, "bad")

	w.KillAPIServer(t)(gates, alphaAPI)
	w.awaitRules(t, "gpu", "bad:NoSchedule")
	w.awaitCondition(t, "bad", metav1.ConditionTrue, "Tainted", "pool gpu/bad")
}

// standIn serves a kind of a later Kubernetes as a custom resource, stored in its first version.
func (w world) standIn(t *testing.T, kind, scope, schema string, served map[string]bool, versions ...string) {
	t.Helper()
	var listed []string
	for i, version := range versions {
		listed = append(listed, fmt.Sprintf("{name: %s, served: %t, storage: %t, schema: {openAPIV3Schema: {type: object, %s}}}", version, served[version], i == 0, schema))
	}
	w.Apply(t, fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
  metadata: {name: %[1]ss.resource.k8s.io, annotations: {api-approved.kubernetes.io: "unapproved, a stand-in"}},
  spec: {group: resource.k8s.io, scope: %[3]s, names: {plural: %[1]ss, kind: %[2]s}, versions: [%[4]s]}}`, strings.ToLower(kind), kind, scope, strings.Join(listed, ", ")))
}

// The oldest server has no such API, which leaves its paths free for stand-ins.
func TestLaterVersionsByStandIns(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "v1beta2", testcluster.WithVersion(assets.Oldest))
	w.run(t)
	w.quarantine(t, "bad", v1alpha1.PodsKeep)
	w.awaitFeatureOff(t, "bad")

	const anyField = "x-kubernetes-preserve-unknown-fields: true"
	serveRules := func(version, selectorFields string) {
		schema := "properties: {spec: {type: object, properties: {taint: {type: object, " + anyField + "}, deviceSelector: {type: object, properties: {" + selectorFields + "}}}}}"
		w.standIn(t, "DeviceTaintRule", "Cluster", schema, map[string]bool{version: true}, "v1beta2", "v1")
	}
	w.standIn(t, "ResourceSlice", "Cluster", anyField, map[string]bool{"v1": true}, "v1")
	w.standIn(t, "ResourceClaim", "Namespaced", anyField, map[string]bool{"v1beta1": true}, "v1beta1")
	// A server that would drop the pool from a selector must get no rule.
	serveRules("v1beta2", "driver: {type: string}")
	w.publish(t, "gpu", "bad", "a")
	w.awaitCondition(t, "bad", metav1.ConditionFalse, "Failed", `unknown field "spec.deviceSelector.pool"`)
	w.awaitRules(t, "gpu")

	const selectorFields = "driver: {type: string}, pool: {type: string}"
	serveRules("v1beta2", selectorFields)
	w.awaitRules(t, "gpu", "a:NoSchedule")

	w.version = "v1"
	serveRules("v1", selectorFields)
	w.publish(t, "gpu", "bad", "b")
	w.awaitRules(t, "gpu", "a:NoSchedule", "b:NoSchedule")
	w.policy(t)
	w.lift(t, "bad")
	w.awaitRules(t, "gpu")
}
