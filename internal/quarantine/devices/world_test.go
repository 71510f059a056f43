package devices_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/controller"
	"nodemoat/internal/quarantine/devices"
	"nodemoat/internal/testcluster"
	"nodemoat/internal/testcluster/testchart"
)

const (
	gates    = "--feature-gates=DRADeviceTaints=true,DRAPartitionableDevices=true"
	alphaAPI = "--runtime-config=resource.k8s.io/v1alpha3=true"
)

// world acts as an administrator. Only the reconciler of devices runs, and the
// chart's isolation is off, so whatever befalls a pod is a device taint's doing.
type world struct {
	*testcluster.Cluster
	admin client.Client
	// version is that of the rules.
	version string
}

func newWorld(t *testing.T, version string, options ...testcluster.Option) world {
	c := testcluster.Start(t, options...)
	testchart.Install(t, c)
	must(t, c.Client.AdmissionregistrationV1().ValidatingAdmissionPolicyBindings().Delete(t.Context(), "nodemoat-quarantine", metav1.DeleteOptions{}))
	return world{c, testchart.Client(t, c.Config), version}
}

func (w world) run(t *testing.T) (stop func()) {
	return testchart.Run(t, w.Cluster, controller.Role{Name: "quarantine", Setup: devices.Setup})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (w world) rules() schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: "resource.k8s.io", Version: w.version, Resource: "devicetaintrules"}
}

// publish gives a node one device. Each test has its own driver.
func (w world) publish(t *testing.T, driver, node, pool string) (name string) {
	t.Helper()
	name = driver + "-" + node + "-" + pool
	w.Apply(t, fmt.Sprintf(`{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: %s},
  spec: {driver: %s, nodeName: %s, pool: {name: %s, generation: 1, resourceSliceCount: 1}, devices: [{name: d}]}}`, name, driver, node, pool))
	return name
}

func (w world) withdraw(t *testing.T, slice string) {
	t.Helper()
	must(t, w.Client.ResourceV1().ResourceSlices().Delete(t.Context(), slice, metav1.DeleteOptions{}))
}

// request creates a pod and its claim for a device of the driver.
func (w world) request(t *testing.T, driver, name, node, tolerations string) {
	t.Helper()
	w.Node(t, node)
	w.Namespace(t, driver)
	w.Apply(t, fmt.Sprintf(`---
{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {namespace: %[1]s, name: %[2]s},
  spec: {devices: {requests: [{name: r, exactly: {deviceClassName: any, selectors: [{cel: {expression: 'device.driver == "%[1]s"'}}], tolerations: [%[4]s]}}]}}}
---
{apiVersion: v1, kind: Pod, metadata: {namespace: %[1]s, name: %[2]s, labels: {app: %[2]s}}, spec: {nodeSelector: {kubernetes.io/hostname: %[3]s},
  containers: [{name: c, image: example.invalid/i}], resourceClaims: [{name: c, resourceClaimName: %[2]s}]}}`, driver, name, node, tolerations))
}

// The states of a pod.
const (
	scheduled = "scheduled"
	refused   = "refused"
	evicted   = "evicted"
)

func (w world) state(t *testing.T, driver, name string) string {
	t.Helper()
	pod, err := w.Client.CoreV1().Pods(driver).Get(t.Context(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return "gone"
	}
	must(t, err)
	for _, c := range pod.Status.Conditions {
		if c.Reason == "DeletionByDeviceTaintManager" && pod.DeletionTimestamp != nil {
			return evicted
		} else if c.Reason == corev1.PodReasonUnschedulable && strings.Contains(c.Message, "cannot allocate all claims") {
			return refused
		}
	}
	if pod.Spec.NodeName != "" && pod.DeletionTimestamp == nil {
		return scheduled
	}
	return fmt.Sprint(pod.Status.Conditions)
}

func (w world) awaitPod(t *testing.T, driver, name, want string) {
	t.Helper()
	w.Eventually(t, func() error {
		if got := w.state(t, driver, name); got != want {
			return fmt.Errorf("pod %s is %s, want %s", name, got, want)
		}
		return nil
	})
}

func (w world) quarantine(t *testing.T, node string, pods v1alpha1.PodAction) {
	t.Helper()
	w.Apply(t, fmt.Sprintf("{apiVersion: %s, kind: Quarantine, metadata: {name: %s}, spec: {pods: %s}}", v1alpha1.APIVersion, node, pods))
}

func (w world) lift(t *testing.T, node string) {
	t.Helper()
	must(t, w.admin.Delete(t.Context(), &v1alpha1.Quarantine{ObjectMeta: metav1.ObjectMeta{Name: node}}))
}

// record does the part of the role that is not running.
func (w world) record(t *testing.T, node string) {
	t.Helper()
	must(t, retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		var q v1alpha1.Quarantine
		must(t, w.admin.Get(t.Context(), client.ObjectKey{Name: node}, &q))
		meta.SetStatusCondition(&q.Status.Conditions, metav1.Condition{Type: v1alpha1.QuarantineRecorded, Status: metav1.ConditionTrue, Reason: "Recorded"})
		return w.admin.Status().Update(t.Context(), &q)
	}))
}

func (w world) awaitCondition(t *testing.T, node string, status metav1.ConditionStatus, reason, message string) {
	t.Helper()
	w.Eventually(t, func() error {
		var q v1alpha1.Quarantine
		must(t, w.admin.Get(t.Context(), client.ObjectKey{Name: node}, &q))
		c := meta.FindStatusCondition(q.Status.Conditions, v1alpha1.QuarantineDevicesTainted)
		if c == nil || c.Status != status || c.Reason != reason || !strings.Contains(c.Message, message) || c.ObservedGeneration != q.Generation {
			return fmt.Errorf("the condition is %+v, want %s for %s with %q", c, status, reason, message)
		}
		return nil
	})
}

// awaitRules waits for all the rules of a driver, as POOL[/DEVICE]:EFFECT, and gives them.
func (w world) awaitRules(t *testing.T, driver string, want ...string) (rules []unstructured.Unstructured) {
	t.Helper()
	w.Eventually(t, func() error {
		list, err := w.Dynamic.Resource(w.rules()).List(t.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		var got []string
		rules = nil
		for _, rule := range list.Items {
			selector, _, _ := unstructured.NestedStringMap(rule.Object, "spec", "deviceSelector")
			effect, _, _ := unstructured.NestedString(rule.Object, "spec", "taint", "effect")
			if selector["driver"] == driver || selector["driver"] == "" {
				got, rules = append(got, strings.TrimSuffix(selector["pool"]+"/"+selector["device"], "/")+":"+effect), append(rules, rule)
			}
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			return fmt.Errorf("the rules are %q, want %q", got, want)
		}
		return nil
	})
	return rules
}
