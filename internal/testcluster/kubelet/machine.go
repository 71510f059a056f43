//go:build linux

package kubelet

import (
	"testing"

	"nodemoat/internal/testcluster"
	"nodemoat/internal/testcluster/isolation"
)

// Port is where a kubelet that StartOn started serves, on its Host.
const Port = 10250

// bindMachine lays two folders of the machine's root over the isolation's own, for one process.
const bindMachine = `for folder in /etc/kubernetes /var/lib/kubelet; do
	mkdir -p "$0$folder" "$folder"
	mount --bind "$0$folder" "$folder"
done
exec "$@"`

// StartOn runs a kubelet on a Host as kubeadm's unit does, with no credential but
// those under root. The Host must reach the API server: see its Forward.
func StartOn(t testing.TB, c *testcluster.Cluster, node string, host *isolation.Host, root string, flags ...string) *Kubelet {
	t.Helper()
	k := prepare(t, c, node)
	k.prefix = append(host.Prefix(), "unshare", "--mount", "--propagation", "slave", "sh", "-ec", bindMachine, root)
	k.flags = append([]string{
		"--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf",
		"--kubeconfig=/etc/kubernetes/kubelet.conf",
		"--node-ip=" + host.IP,
	}, flags...)
	if err := k.writeConfig(host.IP, Port, "/etc/kubernetes/pki/ca.crt"); err != nil {
		t.Fatalf("configuring kubelet %s: %v", node, err)
	}
	k.run(t)
	return k
}
