package quarantine_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/confine/heartbeat"
	"nodemoat/internal/confine/shadow"
	"nodemoat/internal/enroll/inventory"
	"nodemoat/internal/quarantine"
	"nodemoat/internal/testcluster"
	"nodemoat/internal/testcluster/assets"
	"nodemoat/internal/testcluster/testchart"
)

// TestQuarantine takes each cluster through stages, since the controller is up or down for all of it.
func TestQuarantine(t *testing.T) {
	for _, version := range []string{assets.Newest, assets.Oldest} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, testcluster.WithVersion(version), testcluster.WithControllers("daemonset", "disruption"))
			t.Run("no Quarantine, no effect", w.spareOrphans)
			t.Run("no controller", func(t *testing.T) {
				together(t, map[string]func(*testing.T){
					"silences": w.silences, "places no pod": w.placesNoPod, "outlasts": w.outlasts,
					"holds the role": w.holdsRole, "spares replacements": w.sparesReplacements,
				})
			})
			t.Run("controller", func(t *testing.T) {
				testchart.Run(t, w.Cluster, quarantine.Role())
				testchart.Run(t, w.Cluster, inventory.Role())
				testchart.Run(t, w.Cluster, shadow.Role())
				testchart.Run(t, w.Cluster, heartbeat.Role())
				together(t, map[string]func(*testing.T){
					"restores": w.restores, "replaced Node": w.replacedNode, "forged record": w.forgedRecord,
					"many labels": w.manyLabels, "stuffed Node": w.stuffedNode, "pods": w.treatsPods, "DaemonSets": w.recordsDaemonsFirst,
				})
			})
			if version == assets.Newest {
				t.Run("resumes", w.resumes)
				t.Run("leader on the node", w.leaderOnTheNode)
				t.Run("policy removed", w.policyRemoved)
			}
			t.Run("CRD deleted", w.locksNobodyOut)
		})
	}
}

func together(t *testing.T, tests map[string]func(*testing.T)) {
	for _, name := range slices.Sorted(maps.Keys(tests)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tests[name](t)
		})
	}
}

// world acts on a cluster as its administrator.
type world struct {
	*testcluster.Cluster
	admin client.Client
}

func newWorld(t testing.TB, options ...testcluster.Option) world {
	t.Helper()
	c := testcluster.Start(t, options...)
	testchart.Install(t, c)
	w := world{c, testchart.Client(t, c.Config)}
	w.isolate(t, "first", v1alpha1.PodsKeep)
	w.lift(t, "first")
	return w
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func named(name string) *v1alpha1.Quarantine {
	return &v1alpha1.Quarantine{ObjectMeta: metav1.ObjectMeta{Name: name}}
}

func merge(patch string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(patch)) }

// quarantine lasts no longer than the test, since each slows all others.
func (w world) quarantine(t testing.TB, name string, pods v1alpha1.PodAction) {
	t.Helper()
	q := named(name)
	q.Spec.Pods = pods
	must(t, w.admin.Create(t.Context(), q))
	t.Cleanup(func() { _ = w.admin.Delete(context.Background(), q) })
}

func (w world) isolate(t testing.TB, name string, pods v1alpha1.PodAction) {
	t.Helper()
	w.quarantine(t, name, pods)
	w.awaitProbe(t, name, metav1.ConditionTrue)
}

func (w world) lift(t testing.TB, name string) {
	t.Helper()
	must(t, w.admin.Delete(t.Context(), named(name)))
	w.awaitProbe(t, name, metav1.ConditionFalse)
}

func (w world) awaitProbe(t testing.TB, name string, want metav1.ConditionStatus) {
	t.Helper()
	w.Eventually(t, func() error {
		if got := quarantine.Probe(t.Context(), w.Client, "default", name); got.Status != want {
			return fmt.Errorf("the probe of %s gives %+v", name, got)
		}
		return nil
	})
}

func (w world) get(t testing.TB, name string) *v1alpha1.Quarantine {
	t.Helper()
	q := named(name)
	must(t, w.admin.Get(t.Context(), client.ObjectKeyFromObject(q), q))
	return q
}

// await waits for a condition of the present generation.
func (w world) await(t testing.TB, name, kind, reason string) (q *v1alpha1.Quarantine) {
	t.Helper()
	w.Eventually(t, func() error {
		q = w.get(t, name)
		if c := meta.FindStatusCondition(q.Status.Conditions, kind); c == nil || c.Reason != reason || c.ObservedGeneration != q.Generation {
			return fmt.Errorf("want %s for %s at generation %d, have %+v", kind, reason, q.Generation, q.Status.Conditions)
		}
		return nil
	})
	return q
}

func (w world) node(t testing.TB, name string) *corev1.Node {
	t.Helper()
	node := &corev1.Node{}
	must(t, w.admin.Get(t.Context(), client.ObjectKey{Name: name}, node))
	return node
}

// edit creates the Node if need be.
func (w world) edit(t testing.TB, name, patch string) *corev1.Node {
	t.Helper()
	node := w.Node(t, name)
	must(t, w.admin.Patch(t.Context(), node, merge(patch)))
	return node
}

func (w world) awaitNode(t testing.TB, name string, wanted func(*corev1.Node) bool) (node *corev1.Node) {
	t.Helper()
	w.Eventually(t, func() error {
		if node = w.node(t, name); !wanted(node) {
			return fmt.Errorf("node %s has the labels %v, annotations %v and taints %v", name, node.Labels, node.Annotations, node.Spec.Taints)
		}
		return nil
	})
	return node
}

func unmarked(node *corev1.Node) bool { return !quarantine.IsMarked(node) }

func (w world) awaitEvent(t testing.TB, name, reason, text string) {
	t.Helper()
	w.Eventually(t, func() error {
		events, err := w.Client.CoreV1().Events("default").List(t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.name=" + name + ",reason=" + reason})
		must(t, err)
		if len(events.Items) == 0 || !strings.Contains(events.Items[0].Message, text) {
			return fmt.Errorf("want an Event %s about %s with %q, have %v", reason, name, text, events.Items)
		}
		return nil
	})
}

// pod makes a running, ready pod that refers to a Secret of its own name.
func (w world) pod(t testing.TB, namespace, name, node string, edits ...func(*corev1.Pod)) *corev1.Pod {
	t.Helper()
	w.Namespace(t, namespace)
	pod := podOn(node)
	pod.ObjectMeta = metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{"app": name}}
	pod.Spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: name}}
	for _, edit := range edits {
		edit(pod)
	}
	// A server that has not yet seen a new namespace refuses it to admission policies.
	w.Eventually(t, func() error { return w.admin.Create(t.Context(), pod) })
	must(t, w.admin.Status().Patch(t.Context(), pod, merge(`{"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}`)))
	return pod
}

func podOn(node string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: "pod-"},
		Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "main", Image: "example.invalid/main"}}},
	}
}

// grant gives an account every right, and waits until that is in force.
func (w world) grant(t testing.TB, namespace, account string) {
	t.Helper()
	w.Apply(t, fmt.Sprintf(`
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: %[1]s-%[2]s}
roleRef: {kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, namespace: %[1]s, name: %[2]s}]`, namespace, account))
	c := testchart.Client(t, w.UnboundToken(t, namespace, account))
	w.Eventually(t, func() error { return c.List(t.Context(), &corev1.NamespaceList{}) })
}
