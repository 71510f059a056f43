package docs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/confine"
	"nodemoat/internal/scan"
	"nodemoat/internal/scan/baseline"
	"nodemoat/internal/testcluster/testchart"
)

func TestSamplesDecode(t *testing.T) {
	for _, p := range manual(t) {
		for _, b := range p.blocks {
			if b.language != "yaml" {
				continue
			}
			for document := range strings.SplitSeq(b.text, "\n---\n") {
				if err := checkSample(t, []byte(document)); err != nil {
					t.Errorf("%s:%d: %v", p.path, b.line, err)
				}
			}
		}
	}
	for _, broken := range []string{
		"a: [", "kind: Quarantine\nspec: {pod: Evict}", "spec: {attestation: {tmp: {}}}", "kind: Baseline\nentry: []",
		"apiVersion: nodemoat.internal/v1alpha1\nkind: Quarantin", "roles: {aprover: {}}",
		"apiVersion: nodemoat.internal/v1alpha1\nkind: NodeAgentPolicy\nmetadata: {name: a}\nspec: {}",
	} {
		if checkSample(t, []byte(broken)) == nil {
			t.Errorf("this passes:\n%s", broken)
		}
	}
}

// checkSample decodes our kinds strictly, whole or in part, and renders the chart's values. All else must be YAML.
func checkSample(t *testing.T, document []byte) error {
	var head struct {
		metav1.TypeMeta `json:",inline"`
		Spec, Roles     *struct{}
	}
	if _, err := yaml.YAMLToJSONStrict(document); err != nil || strings.HasPrefix(string(document), "- ") {
		return err
	}
	if err := yaml.Unmarshal(document, &head); err != nil {
		return err
	}
	switch head.Kind {
	case "NodeAgentPolicy":
		var policy v1alpha1.NodeAgentPolicy
		if err := yaml.UnmarshalStrict(document, &policy); err != nil || head.APIVersion == "" {
			return err
		}
		return confine.Validate(&policy).ToAggregate()
	case "NodeIdentity":
		return decodes[v1alpha1.NodeIdentity](document)
	case "NodeConfig":
		return decodes[v1alpha1.NodeConfig](document)
	case "ShadowNode":
		return decodes[v1alpha1.ShadowNode](document)
	case "Quarantine":
		return decodes[v1alpha1.Quarantine](document)
	case "Baseline":
		_, err := baseline.Parse("sample", document, scan.Rules())
		return err
	}
	switch {
	case strings.HasPrefix(head.APIVersion, v1alpha1.Group):
		return fmt.Errorf("there is no kind %q", head.Kind)
	case head.Kind == "" && head.Spec != nil:
		// The manual shows a bare spec only for these two.
		policy, identity := decodes[v1alpha1.NodeAgentPolicy](document), decodes[v1alpha1.NodeIdentity](document)
		if policy != nil && identity != nil {
			return errors.Join(policy, identity)
		}
	case head.Roles != nil:
		values := filepath.Join(t.TempDir(), "values.yaml")
		must(t, os.WriteFile(values, document, 0o600))
		return render(t, testchart.Dir(t), "--values", values)
	}
	return nil
}

func decodes[T any](document []byte) error { return yaml.UnmarshalStrict(document, new(T)) }

func render(t *testing.T, chart string, args ...string) error {
	_, err := testchart.Helm(t, nil, append([]string{"template", "nodemoat", chart}, args...)...)
	return err
}
