//go:build node

package dist

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"nodemoat/deploy"
	"nodemoat/internal/testcluster/isolation"
	"nodemoat/internal/testcluster/testchart"
)

// rootlessRunc needs no cgroups, which are read-only here, and takes no kernel keyring.
const rootlessRunc = `#!/bin/sh
for word; do
	shift
	set -- "$@" "$word"
	if [ "$word" = create ]; then set -- "$@" --no-new-keyring; fi
done
exec runc --rootless=true "$@"
`

const containerdConfig = `version = 2
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
`

// background runs a program until the test ends, and shows its output if the test fails.
func background(t *testing.T, program string, args ...string) {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	cmd := exec.Command(program, args...)
	cmd.Stdout, cmd.Stderr = log, log
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		_ = log.Close()
		if text, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("%s printed:\n%s", program, text)
		}
	})
}

// startContainerd gives the start of a ctr command line that runs a container.
func (u user) startContainerd(t *testing.T) (ctrRun []string) {
	t.Helper()
	if err := isolation.Verify(); err != nil {
		t.Fatalf("refusing to start containerd: %v", err)
	}
	for _, program := range []string{"containerd", "ctr", "runc"} {
		if _, err := exec.LookPath(program); err != nil {
			t.Fatalf("%v: install containerd and runc", err)
		}
	}
	dir := t.TempDir()
	config, runc := filepath.Join(dir, "config.toml"), filepath.Join(dir, "runc")
	must(t, os.WriteFile(config, []byte(containerdConfig), 0o600))
	must(t, os.WriteFile(runc, []byte(rootlessRunc), 0o700))
	// --net-host mounts this file from the isolation's own /etc.
	must(t, os.WriteFile("/etc/resolv.conf", nil, 0o644))
	background(t, "containerd", "--log-level=warn", "--config", config)
	u.cluster.Eventually(t, func() error { return exec.Command("ctr", "version").Run() })
	return []string{"run", "--rm", "--snapshotter=native", "--runc-binary=" + runc, "--cgroup=", "--cpu-shares=0", "--read-only", "--net-host"}
}

// installAndRun applies install.yaml, and does a kubelet's part for one of its Deployments.
func (u user) installAndRun(t *testing.T) {
	if applied := u.run(t, `kubectl apply -f $D/install.yaml; kubectl wait --for condition=Established crd --all --timeout 90s; grep managed-by $D/install.yaml || true`); strings.Contains(applied, "Warning") || strings.Contains(applied, "Helm") {
		t.Errorf("applying install.yaml:\n%s", applied)
	}
	deployment, err := u.cluster.Client.AppsV1().Deployments(testchart.Namespace).Get(t.Context(), "nodemoat-inventory", metav1.GetOptions{})
	must(t, err)
	container := deployment.Spec.Template.Spec.Containers[0]
	contains(t, container.Image, repository+":"+deploy.Version())

	ctrRun := u.startContainerd(t)
	u.run(t, `ctr images import --snapshotter native $D/nodemoat_$V.oci.tar`)
	contains(t, u.run(t, "ctr "+strings.Join(ctrRun, " ")+" "+container.Image+" entrypoint"), "Usage:\n  nodemoat [command]")

	kubeconfig, pidFile := u.cluster.Kubeconfig(t, testchart.Token(t, u.cluster, "inventory")), filepath.Join(t.TempDir(), "pid")
	must(t, os.Chmod(kubeconfig, 0o644))
	ctrRun = append(ctrRun, "--pid-file="+pidFile, "--env=KUBECONFIG=/kubeconfig", "--mount=type=bind,options=bind:ro,dst=/kubeconfig,src="+kubeconfig)
	background(t, "ctr", append(append(ctrRun, container.Image, "inventory", "nodemoat"), container.Args...)...)
	u.cluster.Eventually(t, func() error {
		lease, err := u.cluster.Client.CoordinationV1().Leases(testchart.Namespace).Get(t.Context(), "nodemoat-inventory", metav1.GetOptions{})
		if err == nil && (lease.Spec.HolderIdentity == nil || *lease.Spec.HolderIdentity == "") {
			return fmt.Errorf("no one holds the Lease %s", lease.Name)
		}
		return err
	})
	contains(t, u.run(t, "cat /proc/$(cat "+pidFile+")/status"), "Uid:\t65532\t65532", "Gid:\t65532\t65532")

	u.run(t, "ctr tasks kill inventory")
	u.cluster.Eventually(t, func() error {
		if left := u.run(t, "ctr containers list --quiet"); left != "" {
			return fmt.Errorf("SIGTERM has not ended %s", left)
		}
		return nil
	})
}
