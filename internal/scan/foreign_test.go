package scan_test

import (
	"fmt"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"nodemoat/internal/scan"
	"nodemoat/internal/scan/finding"
	"nodemoat/internal/snapshot"
	"nodemoat/internal/testcluster"
	"nodemoat/internal/testcluster/testchart"
)

const theirPolicy = `---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: theirs}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status]}]
  matchConditions: [{name: agent, expression: "request.userInfo.username == 'system:serviceaccount:ns:agent'"}]
  validations: [{expression: "request.name == request.userInfo.extra['authentication.kubernetes.io/node-name'][0]"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: theirs}
spec: {policyName: theirs, validationActions: [Deny]}
`

// Each verdict is compared with what the server does to a cross-node write.
func TestOthersPolicies(t *testing.T) {
	const ownNodeTest = "request.name == request.userInfo.extra['authentication.kubernetes.io/node-name'][0]"
	base := agent("ns/agent", "patch nodes", "patch nodes/status")
	cluster := testcluster.Start(t)
	cluster.Apply(t, base+node("b", "", ""))
	token := cluster.PodToken(t, "ns", "agent", "a")
	token.WarningHandler = rest.NoWarnings{}
	client := kubernetes.NewForConfigOrDie(token)
	crossNodeWritePasses := func() bool {
		_, err := client.CoreV1().Nodes().Patch(t.Context(), "b", "application/merge-patch+json", []byte(`{"metadata":{"labels":{"team":"x"}}}`),
			metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}, "status")
		return err == nil
	}
	const open, probed, flawed = "agent node-write high open", "agent node-write high probed", "theirs ineffective-policy medium open"
	for _, test := range []struct {
		name   string
		edits  []string
		want   []string
		says   string
		passes bool
	}{
		{"works", nil, []string{probed}, "", false},
		{"wrong account", []string{"ns:agent", "ns:agent-old"}, []string{open, flawed}, "Name system:serviceaccount:ns:agent, which DaemonSet ns/agent runs as", true},
		{"any token with a node", []string{"request.userInfo.username == 'system:serviceaccount:ns:agent'", "'authentication.kubernetes.io/node-name' in request.userInfo.?extra.orValue({})"}, []string{probed}, "", false},
		{"misses status", []string{", nodes/status", ""}, []string{open, probed, flawed}, "Add nodes/status", true},
		{"misses the version", []string{"[v1]", "[v2]"}, []string{open, flawed}, `Set apiVersions: ["*"]`, true},
		{"no binding", []string{"policyName: theirs", "policyName: other"}, []string{open, flawed}, "Add a ValidatingAdmissionPolicyBinding", true},
		{"only warns", []string{"[Deny]", "[Warn]"}, []string{open}, "", true},
		{"holds keys but not the node", []string{ownNodeTest, "object.spec == oldObject.spec"}, []string{open}, "", true},
		{"refuses probes from anyone", []string{"== 'system:serviceaccount:ns:agent'", "!= 'someone'", ownNodeTest, "'team' in object.metadata.?labels.orValue({})"}, []string{open}, "", true},
		{"fails on probes", []string{ownNodeTest, "object.metadata.labels.team == 'x'"}, []string{open}, "", true},
	} {
		t.Run(test.name, func(t *testing.T) {
			policy := strings.NewReplacer(test.edits...).Replace(theirPolicy)
			result := scanText(t, base+policy)
			wantLines(t, outline(result, "own-node-steering"), test.want...)
			if last := result.Findings[len(result.Findings)-1]; !strings.Contains(last.Fix, test.says) {
				t.Errorf("fix %q, want %q", last.Fix, test.says)
			}
			// Start from the opposite state, so that a stale policy cannot pass for this one.
			for _, state := range []struct {
				policy string
				passes bool
			}{{strings.Replace(theirPolicy, ownNodeTest, fmt.Sprint(!test.passes), 1), !test.passes}, {policy, test.passes}} {
				cluster.Apply(t, state.policy)
				cluster.Eventually(t, func() error {
					if crossNodeWritePasses() != state.passes {
						return fmt.Errorf("the cross-node write passes: %t", !state.passes)
					}
					return nil
				})
			}
		})
	}

	t.Run("does not compile", func(t *testing.T) {
		policy := strings.Replace(theirPolicy, "request.name ==", "requst.name ==", 1)
		result := scanText(t, base+policy)
		wantLines(t, outline(result), open, flawed)
		broken := parse(t, policy).AdmissionPolicies[0].Object.DeepCopy()
		broken.Name = "broken"
		_, err := cluster.Client.AdmissionregistrationV1().ValidatingAdmissionPolicies().Create(t.Context(), broken, metav1.CreateOptions{})
		if err == nil || !strings.Contains(result.Findings[1].Message, "undeclared reference to 'requst'") {
			t.Errorf("the server says %v, and the scan %s", err, result.Findings[1].Message)
		}
	})
}

func TestGapsBeyondNodes(t *testing.T) {
	const widgets = `---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.x.example}, spec: {group: x.example, scope: Cluster,
 names: {kind: Widget, plural: widgets}, versions: [{name: v1, served: true, storage: true, subresources: {status: {}}}, {name: v2, served: true, storage: false}]}}
`
	const theirRules = `resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status]}]`
	const onWidgets = `resourceRules: [{apiGroups: [x.example], apiVersions: [v1], operations: [UPDATE], resources: [widgets]}]`
	for _, test := range []struct{ right, rules, want string }{
		{"update widgets.x.example", onWidgets, ""},
		{"update widgets.x.example/status", onWidgets, "may also write widgets/status"},
		{"update widgets.x.example", "matchPolicy: Exact\n    " + onWidgets, "may write widgets v2"},
		{"create pods/eviction", `resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [pods]}]`, "may also write pods/eviction"},
		{"patch pods/ephemeralcontainers", `resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}]`, "may also write pods/ephemeralcontainers"},
	} {
		got := ""
		for _, f := range scanText(t, agent("ns/agent", test.right)+widgets+strings.Replace(theirPolicy, theirRules, test.rules, 1)).Findings {
			if f.Rule == "ineffective-policy" {
				got += f.Message
			}
		}
		if !strings.Contains(got, test.want) || (got == "") != (test.want == "") {
			t.Errorf("%s: got %q, want %q", test.right, got, test.want)
		}
	}
}

func TestAPolicyWithParametersEarnsNothing(t *testing.T) {
	s := parse(t, agent("ns/agent", "patch nodes")+theirPolicy)
	s.AdmissionPolicies[0].Object.Spec.ParamKind = &admissionv1.ParamKind{APIVersion: "v1", Kind: "ConfigMap"}
	wantLines(t, outline(run(t, s, scan.Options{})), "agent node-write high open")
}

func TestTheChartsPoliciesAreNotCalledIneffective(t *testing.T) {
	s := parse(t, testchart.Render(t, "--set", "roles.quarantine.enabled=true")+agent("ns/agent", "patch nodes"))
	if len(s.AdmissionPolicies) == 0 {
		t.Fatal("the chart has no policy")
	}
	for _, f := range run(t, s, scan.Options{}).Findings {
		if f.Rule == "ineffective-policy" {
			t.Errorf("%s: %s", f.Workload, f.Message)
		}
	}
}

func TestPublishedDRAPolicies(t *testing.T) {
	for file, want := range map[string][]string{
		"dra-example-driver.yaml": {"resourceslice-write probed"},
		"dra-nvidia-gpu.yaml":     {"resourceslice-write open", "ineffective-policy open"},
	} {
		s, err := snapshot.Load(t.Context(), snapshot.Source{Paths: []string{testcluster.Shared(t, "corpus", file)}})
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, f := range run(t, s, scan.Options{}).Findings {
			if f.Rule == "ineffective-policy" || f.Rule == "resourceslice-write" && f.Workload.IsEverywhere() && f.Severity > finding.Note {
				got = append(got, fmt.Sprint(f.Rule, " ", f.Status))
			}
		}
		wantLines(t, got, want...)
	}
}
