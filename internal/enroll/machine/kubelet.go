package machine

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	certutil "k8s.io/client-go/util/cert"

	"nodemoat/internal/enroll"
	"nodemoat/internal/enroll/attest"
)

// nodeFile gives a kubelet's unit the name to pass as --hostname-override.
const nodeFile = "/etc/nodemoat/node.env"

// KubeletPaths are absolute, as the machine sees them.
type KubeletPaths struct {
	CertDir, Kubeconfig, CA string
}

// KubeadmPaths are where a kubelet that kubeadm's packages installed looks.
func KubeadmPaths() KubeletPaths {
	return KubeletPaths{CertDir: "/var/lib/kubelet/pki", Kubeconfig: "/etc/kubernetes/kubelet.conf", CA: "/etc/kubernetes/pki/ca.crt"}
}

// current is the link that the kubelet moves when it renews.
func (p KubeletPaths) current() string { return path.Join(p.CertDir, "kubelet-client-current.pem") }

// kubeletCredential is nil if the kubelet has none that can be read.
func (r *run) kubeletCredential() *credential {
	both, err := r.root.ReadFile(r.Kubelet.current())
	if err != nil {
		return nil
	}
	c, err := parseCredential(both)
	if err != nil {
		return nil
	}
	return c
}

// credentials are the kubelet's, which it may have renewed, and then the machine's first.
func (r *run) credentials() []*credential {
	var held []*credential
	own, kubelets := r.state.credential, r.kubeletCredential()
	if kubelets != nil && (own == nil || kubelets.node() == own.node() && !kubelets.Leaf.Equal(own.Leaf)) {
		held = append(held, kubelets)
	}
	if own != nil {
		held = append(held, own)
	}
	return held
}

// claimKubeletFiles lets a new enrolment replace what an earlier one left.
func (r *run) claimKubeletFiles() {
	for _, file := range []string{r.Kubelet.current(), r.Kubelet.CA, r.Kubelet.Kubeconfig} {
		if content, err := r.root.ReadFile(file); err == nil {
			r.state.Replaceable[file] = enroll.Digest(content)
		}
	}
}

// mendKubelet does what need not wait for a config. A new kubelet gets no
// kubeconfig yet, and so cannot start early.
func (r *run) mendKubelet(ctx context.Context) error {
	if err := r.writeCertificate(); err != nil || r.state.Phase != phaseJoined {
		return err
	}
	if err := r.writeKubeconfig(); err != nil {
		return err
	}
	return r.restartKubelet(ctx)
}

func (r *run) writeCertificate() error {
	own, now := r.state.credential, r.server.now()
	if !own.validAt(now) {
		return nil
	}
	if present, err := r.root.ReadFile(r.Kubelet.current()); err == nil && !r.kubeletCredential().validAt(now) {
		r.state.Replaceable[r.Kubelet.current()] = enroll.Digest(present)
	}
	content := []byte(r.state.Credential)
	return r.replace(r.Kubelet.current(), content, func() error {
		// The kubelet names its own files by the time, and needs the current one to be a link.
		name := fmt.Sprintf("kubelet-client-%.12s.pem", enroll.Digest(own.Leaf.Raw))
		if err := r.write(path.Join(r.Kubelet.CertDir, name), content, 0o600); err != nil {
			return err
		}
		_, err := r.root.Symlink(name, r.Kubelet.current())
		return err
	})
}

func (r *run) writeKubeconfig() error {
	cluster, current := r.state.Cluster, r.Kubelet.current()
	// kubeadm join copies the CA from a discovery file, so it is there in full.
	kubeconfig, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"default": {Server: cluster.Server, CertificateAuthorityData: []byte(cluster.CA)}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"default": {ClientCertificate: current, ClientKey: current}},
		Contexts:       map[string]*clientcmdapi.Context{"default": {Cluster: "default", AuthInfo: "default"}},
		CurrentContext: "default",
	})
	if err != nil {
		return err
	}
	if err := r.replaceFile(r.Kubelet.CA, []byte(cluster.CA), 0o644); err != nil {
		return err
	}
	return r.replaceFile(r.Kubelet.Kubeconfig, kubeconfig, 0o600)
}

func (r *run) replaceFile(file string, content []byte, mode fs.FileMode) error {
	return r.replace(file, content, func() error { return r.write(file, content, mode) })
}

// replace calls write unless the file has the content already, or someone else's.
func (r *run) replace(file string, content []byte, write func() error) error {
	switch present, err := r.root.ReadFile(file); {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case err == nil && bytes.Equal(present, content):
	case err == nil && enroll.Digest(present) != r.state.Replaceable[file]:
		if file != r.Kubelet.current() {
			r.sayOnce("Leaving %s, which someone else wrote. Remove it to have it written afresh.", file)
		}
		return nil
	default:
		r.state.RestartKubelet = true
		if err := r.save(); err != nil {
			return err
		}
		if err := write(); err != nil {
			return err
		}
		r.Say("Wrote %s.", file)
	}
	r.state.Replaceable[file] = enroll.Digest(content)
	return r.save()
}

// restartKubelet forgives a failure, since a machine may run its kubelet in some other way.
func (r *run) restartKubelet(ctx context.Context) error {
	if !r.state.RestartKubelet {
		return nil
	}
	if err := r.systemctl(ctx, "restart", "kubelet.service"); err != nil {
		r.Say("Start the kubelet yourself: %v.", err)
	}
	r.state.RestartKubelet = false
	return r.save()
}

func checkCluster(cluster enroll.Cluster) error {
	if _, err := attest.ParseURL(cluster.Server, "https"); err != nil {
		return fmt.Errorf("the API server's address: %w", err)
	}
	if _, err := certutil.ParseCertsPEM([]byte(cluster.CA)); err != nil {
		return fmt.Errorf("the API server's CA: %w", err)
	}
	return nil
}
