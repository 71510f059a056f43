package exposure_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/quarantine/exposure"
	"nodemoat/internal/testcluster"
)

func textOf(t *testing.T, q *v1alpha1.Quarantine) string {
	t.Helper()
	var out strings.Builder
	must(t, exposure.NewReport(q).WriteText(&out))
	return out.String()
}

func example(t *testing.T) *v1alpha1.Quarantine {
	t.Helper()
	q := &v1alpha1.Quarantine{}
	must(t, yaml.UnmarshalStrict([]byte(`
metadata: {name: worker-7}
spec: {reason: incident 4711}
status:
  exposure:
    time: 2030-01-02T03:04:05Z
    pods: 4
    secrets:
    - {namespace: ci, name: deployer-token, via: Pod/runner-0}
    - {namespace: shop, name: database, via: Pod/cart-5d9f}
    - {namespace: storage, name: ceph-user, via: PersistentVolume/cart}
    unboundTokens:
    - {namespace: ci, secret: deployer-token, account: deployer, via: Pod/runner-0}
    accounts:
    - namespace: monitoring
      name: agent
      access: Mounted
      reach:
      - {power: ReadSecrets, scopes: [monitoring/*, shop/api-key], bindings: [RoleBinding/monitoring/agent, RoleBinding/shop/agent]}
      - {power: WriteNodes, scopes: ["*"], bindings: [ClusterRoleBinding/agent]}
    - {namespace: ci, name: deployer, access: Secret, unbound: true, reach: [{power: RunPods, scopes: [shop/*], bindings: [RoleBinding/shop/deploy]}]}
    - {namespace: ci, name: default, access: Requestable}
    - {namespace: shop, name: cart, access: Mounted}
    unknowns: ['Rights: RoleBinding/shop/old refers to Role "old", which does not exist']
`), q))
	return q
}

func TestTheTextIsTheDocumentedOne(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(testcluster.Root(t), "docs", "incident.md"))
	must(t, err)
	if text := textOf(t, example(t)); !strings.Contains(string(page), "```text\n"+text+"```") {
		t.Errorf("docs/incident.md lacks:\n%s", text)
	}
}

func TestTextSaysWhatIsUncertain(t *testing.T) {
	q := example(t)
	e := q.Status.Exposure
	q.Spec.Reason = "a\x1b[2J\nb"
	e.UnboundTokens[0].Inferred, e.Accounts[0].Access, e.Omitted.Secrets = true, v1alpha1.AccessRequestable, 2
	e.Accounts[0].Reach[0].OmittedScopes, e.Accounts[0].Reach[0].Bindings = 5, []string{"RoleBinding/a/\r"}
	text := textOf(t, q) + textOf(t, &v1alpha1.Quarantine{})
	for _, want := range []string{
		`Reason: a\x1b[2J\nb`, "by its name probably holds", "no token is mounted", "no room for 2 more Secrets.",
		`shop/api-key and 5 more, by RoleBinding/a/\r`, "is not recorded, and so is unknown",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("%q is not in\n%s", want, text)
		}
	}
}

func TestJSON(t *testing.T) {
	q := example(t)
	q.Status.Conditions = []metav1.Condition{{Type: v1alpha1.QuarantineIsolated, Status: metav1.ConditionTrue}}
	out, err := json.Marshal(exposure.NewReport(q))
	must(t, err)
	var got struct {
		SchemaVersion int
		Node, Reason  string
		Conditions    []metav1.Condition
		Exposure      *v1alpha1.Exposure
		Warnings      []string
	}
	must(t, yaml.UnmarshalStrict(out, &got))
	equal(t, "exposure", got.Exposure, q.Status.Exposure)
	if got.SchemaVersion != 1 || got.Node != "worker-7" || len(got.Conditions) != 1 || !strings.Contains(got.Warnings[0], "Rotate under new names") {
		t.Errorf("got %s", out)
	}
}
