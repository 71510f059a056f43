//go:build node

// Package webhook tests "nodemoat webhook" with real kubelets. "make e2e" runs it, as root.
package webhook

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"nodemoat/internal/confine"
	"nodemoat/internal/testcluster"
	"nodemoat/internal/testcluster/isolation"
	"nodemoat/internal/testcluster/kubelet"
	"nodemoat/internal/testcluster/testchart"
	"nodemoat/internal/testcluster/testwebhook"
)

func TestMain(m *testing.M) { os.Exit(isolation.Main(m)) }

const rights = `apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: monitor}
rules: [{apiGroups: [""], resources: [nodes/proxy, nodes/metrics], verbs: [get, create]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: monitor}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: monitor}
subjects: [{kind: ServiceAccount, namespace: agents, name: held}, {kind: ServiceAccount, namespace: agents, name: free}]
---
`

const policy = `apiVersion: nodemoat.internal/v1alpha1
kind: NodeAgentPolicy
metadata: {name: held}
spec:
  serviceAccount: {namespace: agents, name: held}
  reads: {ownNode: [nodes/proxy]}
`

// endpoints stand in for the webhook's pod. Servers read one kind or the other.
const endpoints = `apiVersion: v1
kind: Endpoints
metadata: {namespace: nodemoat-system, name: nodemoat-webhook}
subsets: [{addresses: [{ip: %[1]s}], ports: [{name: webhook, port: %[2]s}]}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {namespace: nodemoat-system, name: nodemoat-webhook, labels: {kubernetes.io/service-name: nodemoat-webhook}}
addressType: IPv4
endpoints: [{addresses: [%[1]s]}]
ports: [{name: webhook, port: %[2]s}]`

type world struct{ *testwebhook.Bed }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, elem ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(elem...))
	must(t, err)
	return string(text)
}

// newWorld has kubelets a and b, and reaches the admission webhook through the chart's Service.
func newWorld(t *testing.T) world {
	kured := read(t, testcluster.Root(t), "examples", "cluster", "kured.yaml")
	w := world{testwebhook.New(t, rights+kured, policy, []string{"--mode", "deny", "--webhook-service", testchart.Namespace},
		testcluster.WithControllers("csrsigning", "root-ca-cert-publisher"),
		testcluster.WithAPIServerFlags("--enable-aggregator-routing", "--kubelet-preferred-address-types=InternalIP"))}
	_, port, err := net.SplitHostPort(w.Options.Listen)
	must(t, err)
	w.Apply(t, fmt.Sprintf(endpoints, isolation.NodeIP, port))
	// The isolation has no other address than loopback and the nodes'.
	w.Start(t, "--listen", ":"+port)

	cert, key := filepath.Join(w.Dir, "kubelet-client.crt"), filepath.Join(w.Dir, "kubelet-client.key")
	must(t, errors.Join(os.WriteFile(cert, w.Config.CertData, 0o600), os.WriteFile(key, w.Config.KeyData, 0o600)))
	w.KillAPIServer(t)("--kubelet-client-certificate="+cert, "--kubelet-client-key="+key)

	for _, node := range []string{"a", "b"} {
		// The API server does not proxy to 127.0.0.1.
		kubelet.Start(t, w.Cluster, node, "--address="+isolation.NodeIP)
	}
	w.Eventually(t, func() error {
		names, _, _ := w.Kubectl(t, "", "get", "csr", "-o", "name")
		_, _, _ = w.Kubectl(t, "", append([]string{"certificate", "approve"}, strings.Fields(names)...)...)
		return errors.Join(w.call(t, w.Config, "GET", "a", "/healthz", http.StatusOK), w.call(t, w.Config, "GET", "b", "/healthz", http.StatusOK))
	})
	return w
}

// call goes straight to a kubelet, and gives nil if the answer has the status.
func (w world) call(t *testing.T, as *rest.Config, method, node, path string, status int) error {
	object, err := w.Client.CoreV1().Nodes().Get(t.Context(), node, metav1.GetOptions{})
	if err != nil {
		return err
	}
	client, err := rest.HTTPClientFor(as)
	must(t, err)
	request, err := http.NewRequestWithContext(t.Context(), method, fmt.Sprintf("https://%s:%d%s", isolation.NodeIP, object.Status.DaemonEndpoints.KubeletEndpoint.Port, path), nil)
	must(t, err)
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != status {
		return fmt.Errorf("%s %s on %s: got %s, want %d", method, path, node, response.Status, status)
	}
	return nil
}

func get(t *testing.T, as *rest.Config, path string) error {
	return kubernetes.NewForConfigOrDie(as).CoreV1().RESTClient().Get().RequestURI("/api/v1/" + path).Do(t.Context()).Error()
}

func TestWithRealKubelets(t *testing.T) {
	w := newWorld(t)
	t.Run("an agent calls only its own kubelet", w.calls)
	t.Run("kured drains only its own node", w.drains)
	t.Run("a quarantined node reads nothing", w.quarantine)
}

func (w world) calls(t *testing.T) {
	held, free := w.PodToken(t, "agents", "held", "a"), w.PodToken(t, "agents", "free", "a")
	for _, path := range []string{"/pods", "/metrics", "/configz"} {
		w.Eventually(t, func() error { return w.call(t, held, "GET", "a", path, http.StatusOK) })
		must(t, errors.Join(w.call(t, held, "GET", "b", path, http.StatusForbidden), w.call(t, free, "GET", "b", path, http.StatusOK)))
	}
	const run = "/run/apps/absent/main"
	must(t, errors.Join(w.call(t, held, "POST", "a", run, http.StatusNotFound), w.call(t, held, "POST", "b", run, http.StatusForbidden)))
	must(t, errors.Join(get(t, held, "nodes/a/proxy/pods"), testwebhook.Refused(get(t, held, "nodes/b/proxy/pods"), confine.RuleOwnNode)))
}

func (w world) drains(t *testing.T) {
	for _, node := range []string{"a", "b"} {
		w.Pod(t, "apps", "on-"+node, "default", node)
		if _, stderr, err := w.Kubectl(t, "", "label", "pod", "-n", "apps", "on-"+node, "app=web"); err != nil {
			t.Fatal(stderr)
		}
	}
	phase := func(name string) corev1.PodPhase {
		pod, _ := w.Client.CoreV1().Pods("apps").Get(t.Context(), name, metav1.GetOptions{})
		return pod.Status.Phase
	}
	w.Eventually(t, func() error {
		if a, b := phase("on-a"), phase("on-b"); a != corev1.PodRunning || b != corev1.PodRunning {
			return fmt.Errorf("the pods are %s and %s", a, b)
		}
		return nil
	})
	if _, stderr, err := w.Kubectl(t, "", "cordon", "b"); err != nil {
		t.Fatal(stderr)
	}
	kubeconfig := w.Kubeconfig(t, w.PodToken(t, "kube-system", "kured", "a"))
	for node, refused := range map[string]bool{"a": false, "b": true} {
		_, stderr, err := w.Kubectl(t, "", "--kubeconfig", kubeconfig, "drain", node, "--force", "--timeout=90s", "--pod-selector", "app=web")
		if (err != nil) != refused || (confine.WebhookRule(stderr) == confine.RuleOwnNode) != refused {
			t.Errorf("draining %s: %v\n%s", node, err, stderr)
		}
	}
	if a, b := phase("on-a"), phase("on-b"); a != "" || b != corev1.PodRunning {
		t.Errorf("the pods are %q and %q", a, b)
	}
}

func (w world) quarantine(t *testing.T) {
	// Its pod's token is not yet in any kubelet's cache.
	token := w.TokenOf(t, w.Pod(t, "agents", "late", "free", "a"))
	w.Apply(t, read(t, testchart.Dir(t), "definitions", "nodemoat.internal_quarantines.yaml"))
	w.Apply(t, "apiVersion: nodemoat.internal/v1alpha1\nkind: Quarantine\nmetadata: {name: a}")
	w.Eventually(t, func() error {
		return testwebhook.Refused(get(t, w.Kubelet(t, "a"), "nodes/a"), confine.RuleQuarantined)
	})
	must(t, errors.Join(
		w.call(t, token, "GET", "b", "/pods", http.StatusForbidden),
		w.call(t, w.PodToken(t, "agents", "free", "b"), "GET", "b", "/pods", http.StatusOK),
		get(t, w.Kubelet(t, "b"), "nodes/b"),
		// An administrator can still look into the node.
		get(t, w.Config, "nodes/a/proxy/pods")))
}
