//go:build linux

package kubelet

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// The kubelet's own types would drop the empty list and the zeros, which differ from the defaults.
const configTemplate = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: %[2]s
port: %[3]d
healthzPort: 0
readOnlyPort: 0
authentication: {x509: {clientCAFile: %[4]s}}
rotateCertificates: true
serverTLSBootstrap: true
containerRuntimeEndpoint: unix://%[1]s/cri.sock
staticPodPath: %[1]s/manifests
podLogsDir: %[1]s/pod-logs
volumePluginDir: %[1]s/volume-plugins

# Leave the machine alone.
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
failCgroupV1: false
protectKernelDefaults: true
oomScoreAdj: 0
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
imageGCHighThresholdPercent: 100
resolvConf: ""
evictionHard: {memory.available: 1Mi}

# Report often, so that a short test sees many heartbeats.
nodeStatusUpdateFrequency: 1s
nodeStatusReportFrequency: 2s
nodeLeaseDurationSeconds: 8
`

func (k *Kubelet) writeConfig(address string, port int, clientCA string) error {
	return errors.Join(
		os.Mkdir(k.path("manifests"), 0o700),
		os.WriteFile(k.path("config.yaml"), fmt.Appendf(nil, configTemplate, k.dir, address, port, clientCA), 0o600))
}

func (k *Kubelet) writeFiles() error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	current := k.path("pki", "kubelet-client-current.pem")
	return errors.Join(
		listener.Close(),
		os.Mkdir(k.path("pki"), 0o700),
		k.writeConfig("127.0.0.1", listener.Addr().(*net.TCPAddr).Port, k.path("ca.crt")),
		os.WriteFile(k.path("ca.crt"), k.Config.CAData, 0o600),
		os.WriteFile(k.path("pki", "kubelet-client-1.pem"), slices.Concat(k.Config.CertData, k.Config.KeyData), 0o600),
		os.Symlink("kubelet-client-1.pem", current),
		clientcmd.WriteToFile(clientcmdapi.Config{
			Clusters:       map[string]*clientcmdapi.Cluster{k.Node: {Server: k.Config.Host, CertificateAuthority: k.path("ca.crt")}},
			AuthInfos:      map[string]*clientcmdapi.AuthInfo{k.Node: {ClientCertificate: current, ClientKey: current}},
			Contexts:       map[string]*clientcmdapi.Context{k.Node: {Cluster: k.Node, AuthInfo: k.Node}},
			CurrentContext: k.Node,
		}, k.path("kubeconfig")))
}
