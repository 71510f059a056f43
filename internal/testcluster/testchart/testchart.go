// Package testchart installs deploy/chart with the real helm, and runs roles
// under the accounts that it makes.
package testchart

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/testr"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	runtimelog "sigs.k8s.io/controller-runtime/pkg/log"

	"nodemoat/internal/controller"
	"nodemoat/internal/testcluster"
	"nodemoat/internal/testcluster/assets"
)

// Namespace is where the chart is installed, as the release "nodemoat".
const Namespace = controller.DefaultNamespace

// Dir is the chart's folder.
func Dir(t testing.TB) string { return filepath.Join(testcluster.Root(t), "deploy", "chart") }

// Helm runs helm in Namespace, as the cluster's administrator or, if c is nil, with no cluster.
func Helm(t testing.TB, c *testcluster.Cluster, args ...string) (stdout string, err error) {
	t.Helper()
	helm, err := assets.FindHelm()
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(helm, append([]string{"--namespace", Namespace}, args...)...)
	cmd.Env = []string{"HOME=" + t.TempDir()}
	if c != nil {
		cmd.Env = append(cmd.Env, "KUBECONFIG="+c.Kubeconfig(t, c.Config))
	}
	var out, errOut strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &errOut
	if err := cmd.Run(); err != nil {
		return out.String(), fmt.Errorf("helm %s: %w\n%s", args[0], err, &errOut)
	}
	return out.String(), nil
}

// Render gives the output of "helm template", with args such as "--set", "replicas=1".
func Render(t testing.TB, args ...string) string {
	t.Helper()
	manifest, err := Helm(t, nil, append([]string{"template", "nodemoat", Dir(t)}, args...)...)
	if err != nil {
		t.Fatal(err)
	}
	return manifest
}

// Install installs or upgrades the chart, and waits until its kinds are served
// and its rights and policies are in force.
func Install(t testing.TB, c *testcluster.Cluster, args ...string) {
	t.Helper()
	if _, err := Helm(t, c, append([]string{"upgrade", "--install", "--create-namespace", "nodemoat", Dir(t)}, args...)...); err != nil {
		t.Fatal(err)
	}
	definitions, err := filepath.Glob(filepath.Join(Dir(t), "definitions", "*.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	c.Eventually(t, func() error {
		served, err := c.Client.Discovery().ServerResourcesForGroupVersion("nodemoat.internal/v1alpha1")
		if err != nil {
			return err
		}
		missing := len(definitions)
		for _, resource := range served.APIResources {
			if !strings.Contains(resource.Name, "/") {
				missing--
			}
		}
		if missing > 0 {
			return fmt.Errorf("%d of the chart's kinds are not served", missing)
		}
		return nil
	})
	accounts, err := c.Client.CoreV1().ServiceAccounts(Namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "app.kubernetes.io/name=nodemoat"})
	if err != nil {
		t.Fatal(err)
	}
	for _, account := range accounts.Items {
		// These two hold no Lease and write no Node.
		if account.Name != "nodemoat-serve" && account.Name != "nodemoat-webhook" {
			awaitPolicies(t, c, kubernetes.NewForConfigOrDie(c.UnboundToken(t, Namespace, account.Name)))
			return
		}
	}
}

func awaitPolicies(t testing.TB, c *testcluster.Cluster, role kubernetes.Interface) {
	t.Helper()
	const name = "testchart-probe"
	dryRun := []string{metav1.DryRunAll}
	if _, err := c.Client.CoreV1().Nodes().Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
	c.Eventually(t, func() error {
		_, nodeErr := role.CoreV1().Nodes().Patch(t.Context(), name, types.MergePatchType, []byte(`{"spec": {"unschedulable": true}}`), metav1.PatchOptions{DryRun: dryRun})
		_, leaseErr := role.CoordinationV1().Leases(Namespace).Create(t.Context(), &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{DryRun: dryRun})
		if answers := fmt.Sprint(nodeErr, "; ", leaseErr); !strings.Contains(answers, "role-keys:") || !strings.Contains(answers, "role-lease:") {
			return fmt.Errorf("the chart's policies are not in force: %s", answers)
		}
		return nil
	})
	if err := c.Client.CoreV1().Nodes().Delete(t.Context(), name, metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
}

// Token acts as a role's ServiceAccount.
func Token(t testing.TB, c *testcluster.Cluster, role string) *rest.Config {
	t.Helper()
	return c.UnboundToken(t, Namespace, "nodemoat-"+role)
}

// Client knows nodemoat's kinds, and has no cache.
func Client(t testing.TB, config *rest.Config) client.WithWatch {
	t.Helper()
	runtimelog.SetLogger(logr.Discard())
	scheme, err := controller.NewScheme()
	if err != nil {
		t.Fatal(err)
	}
	c, err := client.NewWithWatch(config, client.Options{Scheme: scheme})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// Run runs a role in this process under its own ServiceAccount, until stop is
// called or the test ends. It logs to the test.
func Run(t testing.TB, c *testcluster.Cluster, role controller.Role) (stop func()) {
	t.Helper()
	return RunWith(t, controller.Options{Config: Token(t, c, role.Name)}, role)
}

// RunWith is Run with any options and roles.
func RunWith(t testing.TB, options controller.Options, roles ...controller.Role) (stop func()) {
	t.Helper()
	runtimelog.SetLogger(logr.Discard())
	log := &testLog{t: t}
	options.Logger = testr.NewWithInterface(log, testr.Options{LogTimestamp: true})
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := controller.Run(ctx, options, roles...); err != nil {
			t.Errorf("running the controller: %v", err)
		}
	})
	stop = func() {
		cancel()
		running.Wait()
		log.close()
	}
	t.Cleanup(stop)
	return stop
}

// testLog drops the lines that libraries log after a stop, which would panic a finished test.
type testLog struct {
	mu sync.Mutex
	t  testing.TB
}

func (l *testLog) Helper() {}

func (l *testLog) Log(args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.t != nil {
		l.t.Log(args...)
	}
}

func (l *testLog) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.t = nil
}
