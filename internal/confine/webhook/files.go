package webhook

import (
	"fmt"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/confine"
	"nodemoat/internal/snapshot"
)

// The files that the API server's flags name, and the client certificate that the user supplies.
const (
	AuthorizationFile = "authorization.yaml"
	AdmissionFile     = "admission.yaml"
	ClientCertFile    = "client.crt"
	ClientKeyFile     = "client.key"
)

// File is one file for the API server.
type File struct {
	Name string
	Text []byte
}

// Setup says how the API server reaches the authorizer.
type Setup struct {
	// Endpoint needs both its URL and the Namespace that the webhook runs in.
	confine.Endpoint
	// Dir is where the API server finds the files.
	Dir string
}

const admissionTemplate = `apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
- name: ValidatingAdmissionWebhook
  configuration:
    apiVersion: apiserver.config.k8s.io/v1
    kind: WebhookAdmissionConfiguration
    kubeConfigFile: %s
`

// Files gives the API server's files for the policies that are installed in a
// snapshot. Each comes after those that it names.
func (s Setup) Files(in *snapshot.Snapshot) ([]File, error) {
	const confined, others, admission = "confined.kubeconfig", "others.kubeconfig", "admission.kubeconfig"
	if len(in.AgentPolicies) > 0 {
		return nil, fmt.Errorf("%s: this reads what nodemoat confine writes, and not the NodeAgentPolicies behind it", in.AgentPolicies[0].Origin)
	}
	for _, unknown := range in.Unknowns {
		if strings.Contains(unknown.Message, "validatingadmissionpolicies") {
			return nil, fmt.Errorf("the files would leave out every agent: %s", unknown.Message)
		}
	}
	var policies []*v1alpha1.NodeAgentPolicy
	for _, installed := range confine.FindInstalled(in) {
		if installed.Unreadable != nil || installed.Edited {
			return nil, fmt.Errorf("admission policy %s %s", installed.Object.Name, installed.Shortfall())
		}
		policies = append(policies, installed.Agents...)
	}
	authorization, err := confine.Authorizer{
		Namespace: s.Namespace, ConfinedKubeconfig: path.Join(s.Dir, confined), OthersKubeconfig: path.Join(s.Dir, others),
	}.Configuration(policies)
	if err != nil {
		return nil, err
	}
	files := []File{{Name: confined}, {Name: others}, {Name: admission}}
	for i, config := range []clientcmdapi.Config{s.kubeconfig(confine.AuthorizeConfinedPath), s.kubeconfig(confine.AuthorizeOthersPath), s.admissionKubeconfig(in)} {
		if files[i].Text, err = clientcmd.Write(config); err != nil {
			return nil, fmt.Errorf("encoding %s: %w", files[i].Name, err)
		}
	}
	return append(files,
		File{AdmissionFile, fmt.Appendf(nil, admissionTemplate, strconv.Quote(path.Join(s.Dir, admission)))},
		File{AuthorizationFile, authorization}), nil
}

func (s Setup) client() *clientcmdapi.AuthInfo {
	return &clientcmdapi.AuthInfo{ClientCertificate: path.Join(s.Dir, ClientCertFile), ClientKey: path.Join(s.Dir, ClientKeyFile)}
}

func (s Setup) kubeconfig(route string) clientcmdapi.Config {
	const name = confine.WebhookName
	return clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: strings.TrimRight(s.URL, "/") + route, CertificateAuthorityData: s.CA}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: s.client()},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}
}

// admissionKubeconfig names its users after hosts, as the server looks them up.
// With a current context, every other webhook would be shown the certificate too.
func (s Setup) admissionKubeconfig(in *snapshot.Snapshot) clientcmdapi.Config {
	endpoints := []confine.Endpoint{s.Endpoint}
	for _, config := range in.AdmissionWebhooks {
		if installed := confine.ReadWebhook(config.Object); installed != nil {
			endpoints = append(endpoints, installed.Endpoint)
		}
	}
	users := map[string]*clientcmdapi.AuthInfo{}
	for _, at := range endpoints {
		if at.Namespace != "" {
			users[confine.WebhookName+"."+at.Namespace+".svc"] = s.client()
		}
		if u, err := url.Parse(at.URL); err == nil && u.Host != "" {
			users[u.Host] = s.client()
		}
	}
	return clientcmdapi.Config{AuthInfos: users}
}

// WriteFiles replaces each file whole, since a running API server reloads them.
func WriteFiles(dir string, files []File) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for _, file := range files {
		draft := filepath.Join(dir, "."+file.Name+".new")
		if err := os.WriteFile(draft, file.Text, 0o644); err != nil {
			return err
		}
		if err := os.Rename(draft, filepath.Join(dir, file.Name)); err != nil {
			return err
		}
	}
	return nil
}
