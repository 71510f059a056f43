package devices_test

import (
	"fmt"
	"strings"
	"testing"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/quarantine/devices"
	"nodemoat/internal/testcluster"
)

func TestWithTheSchedulerAndTheEvictor(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "v1alpha3", testcluster.WithAPIServerFlags(gates, alphaAPI), testcluster.WithScheduler(gates),
		testcluster.WithControllers("device-taint-eviction-controller"), testcluster.WithControllerFlags(gates))
	// One class for all, made first: a class that changes beside a rule leaves the evictor of 1.34 a stale copy of the slice.
	w.Apply(t, "{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: any}, spec: {}}")
	t.Run("changes while the controller is down", w.changesWhileDown)
	w.run(t)
	for name, test := range map[string]func(*testing.T){
		"eviction": w.eviction, "allocation": w.allocation, "budgets": w.budgets, "tolerations": w.tolerations, "later pools": w.laterPools,
		"forged pools": w.forgedPools, "devices of a shared pool": w.sharedPool, "preview": w.preview, "policy": w.policy,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

// No garbage collector runs, so only the controller can remove the rules.
func (w world) changesWhileDown(t *testing.T) {
	w.Apply(t, `{apiVersion: resource.k8s.io/v1alpha3, kind: DeviceTaintRule,
  metadata: {name: an-administrators-copy, labels: {app.kubernetes.io/managed-by: nodemoat}, annotations: {nodemoat.internal/node: down-a}},
  spec: {deviceSelector: {driver: down, pool: z}, taint: {key: nodemoat.internal/quarantined, effect: NoSchedule}}}`)
	stop := w.run(t)
	for _, node := range []string{"down-a", "down-b"} {
		w.publish(t, "down", node, node)
		w.quarantine(t, node, v1alpha1.PodsKeep)
	}
	w.awaitRules(t, "down", "down-a:NoSchedule", "down-b:NoSchedule", "z:NoSchedule")
	stop()

	w.lift(t, "down-a")
	w.publish(t, "down", "down-b", "new")
	if n, err := devices.Remaining(t.Context(), w.Config, "down-a"); n != 1 || err != nil {
		t.Errorf("%d rules remain: %v", n, err)
	}
	stop = w.run(t)
	w.awaitRules(t, "down", "down-b:NoSchedule", "new:NoSchedule", "z:NoSchedule")
	stop()

	w.lift(t, "down-b")
	w.run(t)
	w.awaitRules(t, "down", "z:NoSchedule")
}

func (w world) eviction(t *testing.T) {
	for _, node := range []string{"evict-bad", "evict-good"} {
		w.publish(t, "evict", node, node)
		w.request(t, "evict", node, node, "")
		w.awaitPod(t, "evict", node, scheduled)
	}
	w.quarantine(t, "evict-bad", v1alpha1.PodsEvict)
	w.awaitCondition(t, "evict-bad", metav1.ConditionTrue, "Tainted", "Tainted with NoSchedule: pool evict/evict-bad.")
	w.awaitPod(t, "evict", "evict-bad", scheduled)

	w.record(t, "evict-bad")
	w.awaitPod(t, "evict", "evict-bad", evicted)
	w.awaitCondition(t, "evict-bad", metav1.ConditionTrue, "Tainted", "Tainted with NoExecute: pool evict/evict-bad.")
	w.awaitPod(t, "evict", "evict-good", scheduled)
}

// awaitRefusal gives the name of a pod that got no device. The scheduler learns
// of a rule a moment late, and a pod that slips through is removed.
func (w world) awaitRefusal(t *testing.T, driver, node string) (name string) {
	t.Helper()
	tries := 0
	w.Eventually(t, func() error {
		if name == "" {
			tries++
			name = fmt.Sprint("try-", tries)
			w.request(t, driver, name, node, "")
		}
		state := w.state(t, driver, name)
		if state == refused {
			return nil
		} else if state == scheduled && tries < 3 {
			must(t, w.Client.ResourceV1().ResourceClaims(driver).Delete(t.Context(), name, metav1.DeleteOptions{}))
			_, err := w.Client.ResourceV1().ResourceClaims(driver).Patch(t.Context(), name, types.MergePatchType, []byte(`{"metadata": {"finalizers": null}}`), metav1.PatchOptions{})
			must(t, err)
			name = ""
		}
		return fmt.Errorf("the pod is %s", state)
	})
	return name
}

func (w world) allocation(t *testing.T) {
	w.publish(t, "alloc", "alloc-bad", "alloc-bad")
	w.publish(t, "alloc", "alloc-good", "alloc-good")
	w.request(t, "alloc", "neighbour", "alloc-good", "")
	w.awaitPod(t, "alloc", "neighbour", scheduled)
	w.quarantine(t, "alloc-bad", v1alpha1.PodsKeep)
	w.record(t, "alloc-bad")
	w.awaitRules(t, "alloc", "alloc-bad:NoSchedule")
	pod := w.awaitRefusal(t, "alloc", "alloc-bad")

	w.lift(t, "alloc-bad")
	w.awaitRules(t, "alloc")
	w.awaitPod(t, "alloc", pod, scheduled)
}

func (w world) budgets(t *testing.T) {
	for _, name := range []string{"guarded", "free"} {
		w.publish(t, "budget", "budget-bad", name)
		w.request(t, "budget", name, "budget-bad", "")
		w.awaitPod(t, "budget", name, scheduled)
	}
	w.Apply(t, "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {namespace: budget, name: b}, spec: {minAvailable: 1, selector: {matchLabels: {app: guarded}}}}")
	w.quarantine(t, "budget-bad", v1alpha1.PodsEvict)
	w.record(t, "budget-bad")
	w.awaitPod(t, "budget", "free", evicted)
	w.awaitCondition(t, "budget-bad", metav1.ConditionTrue, "Tainted", "it waits for the eviction of budget/guarded.")
	w.awaitRules(t, "budget", "free:NoExecute", "guarded:NoSchedule")
	w.awaitPod(t, "budget", "guarded", scheduled)

	w.quarantine(t, "budget-bad", v1alpha1.PodsForceDelete)
	w.awaitPod(t, "budget", "guarded", evicted)
}

func (w world) tolerations(t *testing.T) {
	w.publish(t, "tolerate", "tolerate-bad", "a")
	w.quarantine(t, "tolerate-bad", v1alpha1.PodsEvict)
	w.awaitRules(t, "tolerate", "a:NoSchedule")
	w.awaitRefusal(t, "tolerate", "tolerate-bad")
	const toleration = "{key: " + v1alpha1.QuarantineTaint + ", operator: Exists, effect: "
	const both = toleration + "NoSchedule}, " + toleration + "NoExecute}"
	w.request(t, "tolerate", "copied", "tolerate-bad", both)
	w.awaitPod(t, "tolerate", "copied", scheduled)
	w.publish(t, "tolerate-too", "tolerate-bad", "a")
	w.request(t, "tolerate-too", "uncopied", "tolerate-bad", both)
	w.awaitPod(t, "tolerate-too", "uncopied", scheduled)

	// The evictor reads only the allocation's copy of a toleration, which the scheduler makes from 1.35.
	claims := w.Client.ResourceV1().ResourceClaims("tolerate")
	claim, err := claims.Get(t.Context(), "copied", metav1.GetOptions{})
	must(t, err)
	status := claim.Status
	claim.Status = resourcev1.ResourceClaimStatus{}
	claim, err = claims.UpdateStatus(t.Context(), claim, metav1.UpdateOptions{})
	must(t, err)
	claim.Status = status
	claim.Status.Allocation.Devices.Results[0].Tolerations = claim.Spec.Devices.Requests[0].Exactly.Tolerations
	_, err = claims.UpdateStatus(t.Context(), claim, metav1.UpdateOptions{})
	must(t, err)

	w.record(t, "tolerate-bad")
	w.awaitRules(t, "tolerate", "a:NoExecute")
	w.awaitPod(t, "tolerate-too", "uncopied", evicted)
	w.awaitPod(t, "tolerate", "copied", scheduled)
}

func (w world) laterPools(t *testing.T) {
	node := strings.Repeat("later.", 38) + "bad"
	w.quarantine(t, node, v1alpha1.PodsKeep)
	w.awaitCondition(t, node, metav1.ConditionTrue, "NoDevices", "")
	first := w.publish(t, "later", node, "first")
	w.awaitRules(t, "later", "first:NoSchedule")
	w.withdraw(t, first)
	w.publish(t, "later", node, "second")
	for _, rule := range w.awaitRules(t, "later", "first:NoSchedule", "second:NoSchedule") {
		if owners := rule.GetOwnerReferences(); len(owners) != 1 || owners[0].Name != node {
			t.Errorf("the owners are %v", owners)
		}
		if fmt.Sprint(rule.Object["spec"].(map[string]any)["deviceSelector"]) == "map[driver:later pool:second]" {
			must(t, w.Dynamic.Resource(w.rules()).Delete(t.Context(), rule.GetName(), metav1.DeleteOptions{}))
		}
	}
	w.awaitRules(t, "later", "first:NoSchedule", "second:NoSchedule")
}

func (w world) forgedPools(t *testing.T) {
	victims := w.publish(t, "forge", "forge-good", "victims")
	w.request(t, "forge", "victim", "forge-good", "")
	w.awaitPod(t, "forge", "victim", scheduled)
	w.Node(t, "forge-bad")
	kubelet := kubernetes.NewForConfigOrDie(w.Kubelet(t, "forge-bad")).ResourceV1().ResourceSlices()
	for _, pool := range []string{"victims", "forge-good", "future", "own"} {
		_, err := kubelet.Create(t.Context(), &resourcev1.ResourceSlice{ObjectMeta: metav1.ObjectMeta{GenerateName: "forged-"}, Spec: resourcev1.ResourceSliceSpec{
			Driver: "forge", NodeName: new("forge-bad"), Pool: resourcev1.ResourcePool{Name: pool, Generation: 9, ResourceSliceCount: 1}, Devices: []resourcev1.Device{{Name: "d"}},
		}}, metav1.CreateOptions{})
		must(t, err)
	}
	w.quarantine(t, "forge-bad", v1alpha1.PodsForceDelete)
	w.record(t, "forge-bad")
	w.awaitRules(t, "forge", "future:NoExecute", "own:NoExecute")
	w.awaitCondition(t, "forge-bad", metav1.ConditionFalse, "Uncovered",
		"pool forge/forge-good (the pool is named after node forge-good) and pool forge/victims (ResourceSlice "+victims+" gives the pool to node forge-good)")

	w.withdraw(t, victims)
	w.awaitCondition(t, "forge-bad", metav1.ConditionFalse, "Uncovered", "ResourceClaim forge/victim uses it on another node")
	w.publish(t, "forge", "forge-good", "future")
	w.awaitRules(t, "forge", "own:NoExecute")
	w.awaitPod(t, "forge", "victim", scheduled)
}

func (w world) sharedPool(t *testing.T) {
	w.Apply(t, `{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: shared}, spec: {driver: shared, perDeviceNodeSelection: true,
  pool: {name: rack, generation: 1, resourceSliceCount: 1}, devices: [{name: a, nodeName: shared-bad}, {name: b, nodeName: shared-good}]}}`)
	for _, node := range []string{"shared-bad", "shared-good"} {
		w.request(t, "shared", node, node, "")
		w.awaitPod(t, "shared", node, scheduled)
	}
	w.quarantine(t, "shared-bad", v1alpha1.PodsEvict)
	w.record(t, "shared-bad")
	w.awaitRules(t, "shared", "rack/a:NoExecute")
	w.awaitPod(t, "shared", "shared-bad", evicted)
	w.awaitPod(t, "shared", "shared-good", scheduled)
}

func (w world) preview(t *testing.T) {
	w.Node(t, "preview-good")
	w.publish(t, "preview", "preview-bad", "own")
	w.publish(t, "preview", "preview-bad", "preview-good")
	got, err := devices.Preview(t.Context(), w.Config, "preview-bad", v1alpha1.PodsEvict)
	if want := "Would be tainted with NoExecute: pool preview/own. Uncovered: pool preview/preview-good (the pool is named after node preview-good)."; got != want || err != nil {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
	w.awaitRules(t, "preview")
	if got, err := devices.Preview(t.Context(), w.User(t, "nobody"), "preview-bad", v1alpha1.PodsEvict); err == nil || !strings.Contains(err.Error(), "forbidden") {
		t.Errorf("with no rights: %q, %v", got, err)
	}
}
