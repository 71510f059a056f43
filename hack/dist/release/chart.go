package release

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"

	"sigs.k8s.io/yaml"

	"nodemoat/internal/testcluster/assets"
)

const (
	chartDir  = "deploy/chart"
	namespace = "nodemoat-system"
)

var helmLabel = regexp.MustCompile(`(?m)^ *app\.kubernetes\.io/managed-by: "?Helm"?\n`)

// DefaultRepository is the image's name in the chart's values.
func DefaultRepository() (string, error) {
	var values struct {
		Image struct {
			Repository string `json:"repository"`
		} `json:"image"`
	}
	data, err := os.ReadFile(chartDir + "/values.yaml")
	if err == nil {
		err = yaml.Unmarshal(data, &values)
	}
	if err != nil {
		return "", fmt.Errorf("reading the chart, from the top of the repository: %w", err)
	}
	return values.Image.Repository, nil
}

// packChart stands in for "helm package", which records when the files were checked out.
func packChart() ([]byte, error) {
	entries, err := readFolder(chartDir, "nodemoat/")
	if err != nil {
		return nil, err
	}
	return newTarGz(slices.DeleteFunc(entries, entry.isDir))
}

// renderChart gives the chart with its default values, for kubectl.
func renderChart(repository string) ([]byte, error) {
	helm, err := assets.FindHelm()
	if err != nil {
		return nil, err
	}
	objects, err := output(exec.Command(helm, "template", "nodemoat", chartDir,
		"--namespace", namespace, "--kube-version", assets.Oldest, "--set-string", "image.repository="+repository))
	if err != nil {
		return nil, err
	}
	return fmt.Appendf(nil, `# Do not pass this file to "kubectl delete": that would also delete the
# CustomResourceDefinitions, and every NodeIdentity and Quarantine with them.
apiVersion: v1
kind: Namespace
metadata:
  name: %s
  labels:
    pod-security.kubernetes.io/enforce: restricted
%s
`, namespace, bytes.TrimSpace(helmLabel.ReplaceAll(objects, nil))), nil
}
