package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"nodemoat/internal/testcluster/testchart"
)

func TestInventoryExitCodes(t *testing.T) {
	clean := nodemoat(t, "", "inventory", "testdata/machines.csv").exits(t, 0)
	if strings.Count(clean.stdout, "kind: NodeIdentity") != 3 || clean.stderr != "Drafted 3 machines.\n" {
		t.Errorf("got %+v", clean)
	}
	shared := nodemoat(t, "name,ip\na,2001:db8::1\nb,2001:DB8:0::01\n", "inventory", "-").exits(t, 1)
	if want := "duplicate address 2001:db8::1: listed by a (stdin:2) and b (stdin:3)\n"; !strings.HasSuffix(shared.stderr, want) {
		t.Errorf("got %q, want %q", shared.stderr, want)
	}
	broken := nodemoat(t, "name,ip\na,192.0.2.1\nb,\x1b[2J\n", "inventory", "-", "absent.csv").exits(t, 2)
	if broken.stdout != "" || strings.Contains(broken.stderr, "\x1b") || !strings.Contains(broken.stderr, "stdin:3: column 2 (ip)") || !strings.Contains(broken.stderr, "absent.csv") {
		t.Errorf("got %+v", broken)
	}
}

func (c chartCluster) draftsAndRuns(t *testing.T) {
	node := c.Node(t, "worker")
	node.Labels["rack"] = "007"
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "192.0.2.1"}}
	chartMust(t, c.admin.Status().Update(t.Context(), node))
	kubeconfig := c.Kubeconfig(t, c.Config)

	live := nodemoat(t, "", "inventory", "--kubeconfig", kubeconfig).exits(t, 0)
	if !strings.Contains(live.stdout, `rack: "007" # the node may have chosen this`) || !strings.Contains(live.stderr, "a node may have chosen its labels") {
		t.Errorf("got %+v", live)
	}
	for _, format := range []string{"yaml", "json"} {
		dump, _, err := c.Kubectl(t, "", "get", "nodes", "-o", format)
		chartMust(t, err)
		if got := nodemoat(t, dump, "inventory", "-").exits(t, 0); got != live {
			t.Errorf("a dump in %s gives %+v, but the cluster %+v", format, got, live)
		}
	}
	imported := nodemoat(t, "", "inventory", "testdata/machines.csv").exits(t, 0)
	if _, stderr, err := c.Kubectl(t, live.stdout+imported.stdout, "apply", "-f", "-"); err != nil {
		t.Fatal(stderr)
	}

	controllerStart(t, "--kubeconfig", kubeconfig)
	c.Eventually(t, func() error {
		table, _, err := c.Kubectl(t, "", "get", "nodeid")
		if !regexp.MustCompile(`(?s)NAME +ADDRESS +READY +REASON +ENROLLED +AGE\nworker +192.0.2.1 +True +InSync .*worker-7 +192.0.2.7 +False +NodeNotFound`).MatchString(table) {
			return fmt.Errorf("kubectl prints %s: %w", table, err)
		}
		return nil
	})
	kubelet := testchart.Client(t, c.Kubelet(t, "worker"))
	chartMust(t, kubelet.Patch(t.Context(), node, client.RawPatch(types.MergePatchType, []byte(`{"metadata": {"labels": {"rack": "chosen"}}}`))))
	c.Eventually(t, func() error {
		chartMust(t, c.admin.Get(t.Context(), client.ObjectKeyFromObject(node), node))
		if node.Labels["rack"] != "007" {
			return fmt.Errorf("the labels are %v", node.Labels)
		}
		return nil
	})
}
