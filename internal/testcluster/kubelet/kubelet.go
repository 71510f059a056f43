//go:build linux

// Package kubelet runs real kubelets against a test cluster, inside the package
// isolation only. Their container runtime is a fake: pods start, and nothing runs.
package kubelet

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"nodemoat/internal/testcluster"
	"nodemoat/internal/testcluster/assets"
	"nodemoat/internal/testcluster/isolation"
)

// Kubelet is a running kubelet.
type Kubelet struct {
	// Node is its node's name.
	Node string
	// Config holds its own certificate, as root on the node would. It is nil after StartOn.
	Config *rest.Config

	version string
	dir     string
	prefix  []string
	flags   []string
	cmd     *exec.Cmd
	exited  chan struct{}
}

// Start runs a kubelet, with further flags, until the test ends. It does not wait for the Node.
func Start(t testing.TB, c *testcluster.Cluster, node string, flags ...string) *Kubelet {
	t.Helper()
	k := prepare(t, c, node)
	k.Config = c.Kubelet(t, node)
	k.flags = append([]string{"--cert-dir=" + k.path("pki"), "--kubeconfig=" + k.path("kubeconfig"), "--node-ip=" + isolation.NodeIP}, flags...)
	if err := k.writeFiles(); err != nil {
		t.Fatalf("configuring kubelet %s: %v", node, err)
	}
	k.run(t)
	return k
}

func prepare(t testing.TB, c *testcluster.Cluster, node string) *Kubelet {
	t.Helper()
	if err := isolation.AddHost(node); err != nil {
		t.Fatalf("refusing to start a kubelet: %v", err)
	}
	// The paths of its sockets would be too long under t.TempDir, and it leaves
	// volumes mounted. The folder goes with the isolation.
	dir, err := os.MkdirTemp("", "kubelet-")
	if err != nil {
		t.Fatal(err)
	}
	return &Kubelet{Node: node, version: c.Version, dir: dir}
}

func (k *Kubelet) run(t testing.TB) {
	t.Helper()
	serveRuntime(t, k.path("cri.sock"), k.dir)
	if err := k.launch(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		k.Stop()
		if t.Failed() {
			t.Logf("the log of kubelet %s ends:\n%s", k.Node, k.logTail())
		}
	})
}

// Restart stops the kubelet and starts it again. Its files and its runtime's containers stay.
func (k *Kubelet) Restart(t testing.TB) {
	t.Helper()
	k.Stop()
	if err := k.launch(); err != nil {
		t.Fatal(err)
	}
}

// Stop ends the kubelet at once, and leaves its Node.
func (k *Kubelet) Stop() {
	_ = k.cmd.Process.Kill()
	<-k.exited
}

// launch is the only place that executes a kubelet.
func (k *Kubelet) launch() error {
	// The thread whose namespaces were checked is the one that forks.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := isolation.Verify(); err != nil {
		return fmt.Errorf("refusing to start a kubelet: %w", err)
	}
	programs, err := assets.Find(k.version, assets.Kubelet)
	if err != nil {
		return err
	}
	log, err := os.OpenFile(k.path("log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	line := slices.Concat(k.prefix, []string{
		programs[assets.Kubelet],
		"--config=" + k.path("config.yaml"),
		"--root-dir=" + k.path("root"),
		"--hostname-override=" + k.Node,
	}, k.flags)
	cmd := exec.Command(line[0], line[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = k.dir, log, log
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("starting kubelet %s: %w", k.Node, err)
	}
	exited := make(chan struct{})
	k.cmd, k.exited = cmd, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	return nil
}

// StaticPod gives the kubelet a manifest, and gives the name that its mirror pod has.
func (k *Kubelet) StaticPod(t testing.TB, pod *corev1.Pod) string {
	t.Helper()
	pod = pod.DeepCopy()
	pod.APIVersion, pod.Kind = "v1", "Pod"
	manifest, err := json.Marshal(pod)
	// The kubelet must not read half a file.
	draft := k.path(pod.Name + ".json")
	if err := errors.Join(err, os.WriteFile(draft, manifest, 0o600), os.Rename(draft, k.path("manifests", pod.Name+".json"))); err != nil {
		t.Fatalf("writing a static pod: %v", err)
	}
	return pod.Name + "-" + k.Node
}

// SecretVolume is the folder on the node that holds a pod's Secret volume.
func (k *Kubelet) SecretVolume(pod *corev1.Pod, volume string) string {
	return k.path("root", "pods", string(pod.UID), "volumes", "kubernetes.io~secret", volume)
}

func (k *Kubelet) path(elem ...string) string { return filepath.Join(k.dir, filepath.Join(elem...)) }

func (k *Kubelet) logTail() string {
	text, err := os.ReadFile(k.path("log"))
	if err != nil {
		return err.Error()
	}
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	// Its complaints about disk statistics, which it cannot gather here, would crowd out the rest.
	lines = slices.DeleteFunc(lines, func(line string) bool { return strings.Contains(line, "cannot find filesystem info") })
	return strings.Join(lines[max(0, len(lines)-25):], "\n")
}
