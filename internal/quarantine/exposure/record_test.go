package exposure_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/quarantine/exposure"
	"nodemoat/internal/testcluster/assets"
	"nodemoat/internal/testcluster/testchart"
)

func TestTheRoleReadsNoSecret(t *testing.T) {
	t.Parallel()
	secrets := kubernetes.NewForConfigOrDie(newWorld(t, assets.Newest).role).CoreV1().Secrets(testchart.Namespace)
	_, listErr := secrets.List(t.Context(), metav1.ListOptions{})
	_, getErr := secrets.Get(t.Context(), "a", metav1.GetOptions{})
	_, watchErr := secrets.Watch(t.Context(), metav1.ListOptions{})
	for _, err := range []error{listErr, getErr, watchErr} {
		if !apierrors.IsForbidden(err) {
			t.Errorf("got %v", err)
		}
	}
}

func TestWhatCannotBeReadIsUnknown(t *testing.T) {
	t.Parallel()
	w := newWorld(t, assets.Newest)
	w.Namespace(t, "blind")
	w.Apply(t, `{apiVersion: v1, kind: Pod, metadata: {namespace: blind, name: p}, spec: {nodeName: blind, containers: [{name: c, image: i}],
  volumes: [{name: a, persistentVolumeClaim: {claimName: a}}, {name: b, secret: {secretName: b}}]}}`)
	w.grant(t, "blind-account", "blind", account("blind", "default"), rule("get", "", "secrets", ""))
	if e, err := exposure.Record(t.Context(), w.User(t, "nobody"), optionsFor("blind")); err == nil || !strings.Contains(err.Error(), "no right to list pods") {
		t.Errorf("without pods: %v, %v", e, err)
	}

	w.grant(t, "blind", "", "{kind: User, name: blind}", rule("list", "", "pods", ""))
	var e *v1alpha1.Exposure
	w.Eventually(t, func() (err error) {
		e, err = exposure.Record(t.Context(), w.User(t, "blind"), optionsFor("blind"))
		return err
	})
	equal(t, "Secrets", len(e.Secrets), 1)
	equal(t, "unknowns", e.Unknowns[:len(e.Unknowns)-1], []string{
		"Rights: no right to list clusterrolebindings", "Rights: no right to list clusterroles",
		"Rights: no right to list rolebindings", "Rights: no right to list roles",
		"Secrets of NodeConfigs: no right to get nodeidentities",
		"Secrets of volumes: no right to list persistentvolumes",
		"Token Secrets: no right to list serviceaccounts",
	})
	sharp := sharpen(t, w.Config, "blind", e)
	equal(t, "sharpened accounts", accountsOf(sharp), []string{"blind/default Mounted ReadSecrets=blind/*"})
	equal(t, "sharpened unknowns", sharp.Unknowns, e.Unknowns[4:6])
}

func TestASlowServerDoesNotHoldUpTheRecord(t *testing.T) {
	t.Parallel()
	w := newWorld(t, assets.Oldest)
	w.Pod(t, "slow", "p", "default", "slow")
	// Only the watch cache answers.
	stalled := watching(w.role, func(r *http.Request) error {
		if r.URL.Query().Get("resourceVersion") != "0" {
			<-r.Context().Done()
		}
		return r.Context().Err()
	})
	options := optionsFor("slow")
	options.Budget = 10 * time.Millisecond
	w.Eventually(t, func() error {
		e, err := exposure.Record(t.Context(), stalled, options)
		must(t, err)
		if e.Pods != 1 || !strings.HasPrefix(e.Unknowns[0], "Pods: ") || !slices.Contains(e.Unknowns, "Rights: could not list roles: not done within 10ms") {
			return fmt.Errorf("got %+v", e)
		}
		return nil
	})
}

func (w world) createAll(t testing.TB, count int, object func(i int) client.Object) {
	t.Helper()
	admin := testchart.Client(t, w.Config)
	var group errgroup.Group
	group.SetLimit(8)
	for i := range count {
		group.Go(func() error { return admin.Create(t.Context(), object(i)) })
	}
	must(t, group.Wait())
}

func podOn(node, namespace, name, account string, secrets []string) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec:       corev1.PodSpec{NodeName: node, ServiceAccountName: account, Containers: []corev1.Container{{Name: "c", Image: "i"}}},
	}
	for _, secret := range secrets {
		pod.Spec.ImagePullSecrets = append(pod.Spec.ImagePullSecrets, corev1.LocalObjectReference{Name: secret})
	}
	return pod
}

func TestAFullRecordFitsTheStatus(t *testing.T) {
	t.Parallel()
	w := newWorld(t, assets.Oldest)
	const accounts, perPod = 20, 300
	long := func(i int) string { return fmt.Sprintf("%s%04d", strings.Repeat("x", 230), i) }
	var names, tokens []string
	for i := range perPod {
		names, tokens = append(names, fmt.Sprint(i, strings.Repeat("x", 600))), append(tokens, fmt.Sprintf("{name: %s-token-%05d}", long(0), i))
	}
	w.Namespace(t, "full")
	for i := range accounts {
		w.Account(t, "full", long(i))
	}
	w.Apply(t, fmt.Sprintf("{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: full, name: %s}, secrets: [%s]}", long(0), strings.Join(tokens, ",")))
	const everyone = "{kind: Group, name: 'system:serviceaccounts:full'}"
	w.grant(t, "full", "full", everyone, rule("get", "", "secrets", "")+","+rule("patch", "", "pods", strings.Join(names, ",")))
	w.createAll(t, accounts, func(i int) client.Object {
		var secrets []string
		for j := range perPod {
			secrets = append(secrets, long(i*perPod+j))
		}
		return podOn("full", "full", long(i), long(i), secrets)
	})
	w.createAll(t, 50, func(i int) client.Object {
		return &rbacv1.RoleBinding{
			ObjectMeta: metav1.ObjectMeta{Namespace: "full", Name: long(i)}, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: strings.Repeat("<", 900)},
			Subjects: []rbacv1.Subject{{Kind: "Group", Name: "system:serviceaccounts:full"}},
		}
	})

	e := record(t, w.role, "full")
	encoded, err := json.Marshal(e)
	must(t, err)
	if o := e.Omitted; len(encoded) > exposure.MaxBytes || o.Secrets == 0 || o.Accounts == 0 || o.UnboundTokens == 0 || o.Unknowns == 0 {
		t.Errorf("got %d bytes, without %+v", len(encoded), o)
	}
	enter := e.Accounts[0].Reach[1]
	equal(t, "totals", []int{
		len(e.Secrets) + int(e.Omitted.Secrets), len(e.Accounts) + int(e.Omitted.Accounts), len(e.UnboundTokens) + int(e.Omitted.UnboundTokens),
		len(e.Unknowns) + int(e.Omitted.Unknowns), len(enter.Scopes) + int(enter.OmittedScopes),
	}, []int{accounts * perPod, accounts, perPod, 51, perPod})
	equal(t, "a second record", record(t, w.role, "full"), e)

	q := &v1alpha1.Quarantine{ObjectMeta: metav1.ObjectMeta{Name: "full"}}
	must(t, testchart.Client(t, w.Config).Create(t.Context(), q))
	before := q.DeepCopy()
	q.Status.Exposure = e.DeepCopy()
	must(t, testchart.Client(t, w.role).Status().Patch(t.Context(), q, client.MergeFrom(before)))
	equal(t, "stored", q.Status.Exposure, e)
	if text := textOf(t, q); strings.Count(text, "\n") > 130 || !strings.Contains(text, "The record had no room for") {
		t.Errorf("the text is\n%s", text)
	}
}

var benchObjects = flag.Int("objects", 10000, "how many other pods, RoleBindings, accounts and volumes BenchmarkRecord makes")

// BenchmarkRecord records a node of 110 pods, as the role.
func BenchmarkRecord(b *testing.B) {
	w := newWorld(b, assets.Newest)
	w.Namespace(b, "bench")
	w.createAll(b, *benchObjects+110, func(i int) client.Object {
		return podOn(fmt.Sprint("bench-", i/110), "bench", fmt.Sprint("p", i), "default", []string{fmt.Sprint("s", i)})
	})
	w.createAll(b, 3**benchObjects, func(i int) client.Object {
		meta := metav1.ObjectMeta{Namespace: "bench", Name: fmt.Sprint("o", i)}
		return []client.Object{
			&corev1.ServiceAccount{ObjectMeta: meta},
			&rbacv1.RoleBinding{ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "edit"}, Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Name: meta.Name}}},
			&corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: meta.Name}, Spec: corev1.PersistentVolumeSpec{
				Capacity: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1")}, AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
				PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "d", VolumeHandle: meta.Name}},
			}},
		}[i%3]
	})
	b.ReportAllocs()
	for b.Loop() {
		equal(b, "Secrets", len(record(b, w.role, "bench-0").Secrets), 110)
	}
}
