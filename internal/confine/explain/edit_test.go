package explain_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"nodemoat/internal/admit"
	"nodemoat/internal/confine/explain"
	"nodemoat/internal/snapshot"
	"nodemoat/internal/testcluster/testchart"
)

const input = `
apiVersion: nodemoat.internal/v1alpha1
kind: NodeAgentPolicy
metadata: {name: x}
spec:
  serviceAccount: {namespace: agents, name: x}
  node: {labels: ["own/*"]}
  objects:
  - {group: coordination.k8s.io, resources: [leases], namespace: agents, node: {name: "x-{node}"}}
  - {group: x.io, resources: [ws], node: {field: spec.nodeName}}
  shared:
  - {group: "", resources: [configmaps], names: [other], labels: [l]}
  - {group: "", resources: [configmaps], names: [c], annotations: [lock]}
  - {group: apps, resources: [daemonsets], names: [x], annotations: [lock]}
---
{apiVersion: v1, kind: Node, metadata: {name: b}}
`

const (
	node      = `{apiVersion: v1, kind: Node, metadata: {name: a}}`
	pod       = `{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {nodeName: a, containers: [{name: c, image: x}]}}`
	configMap = `{apiVersion: v1, kind: ConfigMap, metadata: {name: c}}`
	label     = `{metadata: {labels: {own/x: "1", pool: p}}}`
)

type request struct{ old, new, patch, subresource string }

func answer(t *testing.T, text string, r request) *explain.Answer {
	t.Helper()
	object := func(text string) *unstructured.Unstructured {
		if text == "" {
			return nil
		}
		object, err := explain.ReadObject("object", strings.NewReader("---\n"+text))
		if err != nil {
			t.Fatal(err)
		}
		return object
	}
	s, err := snapshot.Parse("input", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	in := explain.Input{User: admit.PodUser(types.NamespacedName{Namespace: "agents", Name: "x"}, "a", "x-a"), Old: object(r.old), New: object(r.new), Subresource: r.subresource}
	if r.patch != "" {
		if in.Patch, err = explain.ReadPatch("patch", strings.NewReader(r.patch)); err != nil {
			t.Fatal(err)
		}
	}
	built, err := explain.FromObjects(s, in)
	if err != nil {
		t.Fatal(err)
	}
	result, err := explain.Explain(t.Context(), s, built, "")
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func named(kind, name, rest string) string {
	apiVersion, kind, _ := strings.Cut(kind, " ")
	return fmt.Sprintf(`{apiVersion: %s, kind: %s, metadata: {name: %s}, %s}`, apiVersion, kind, name, rest)
}

func shadow(name string) string {
	return `{apiVersion: nodemoat.internal/v1alpha1, kind: ShadowNode, metadata: {namespace: agents, name: ` + name + `}, spec: {policy: x, nodeName: a}}`
}

func TestEditsAreSmallestAndWork(t *testing.T) {
	const lease = "coordination.k8s.io/v1 Lease"
	for want, r := range map[string]request{
		`spec.node {"labels":["pool"]}`:              {old: node, patch: label},
		`spec.pods {"labels":["own/x","pool"]}`:      {old: pod, patch: label},
		`spec.pods {"delete":true}`:                  {old: pod},
		`spec.pods {"evict":true} this allows it`:    {old: pod, subresource: "eviction"},
		`spec.pods {"exec":true} this allows it`:     {old: pod, subresource: "exec"},
		`spec.reads {"ownNode":["nodes/proxy"]}`:     {old: node, subresource: "proxy"},
		`spec.shared[1] {"fields":["data"]}`:         {old: configMap, patch: `{data: {k: v}, metadata: {annotations: {lock: a}}}`},
		`spec.objects[1].resources ["ws/status"]`:    {old: named("x.io/v1 W", "w", "spec: {nodeName: a}"), patch: `{status: {x: 1}}`, subresource: "status"},
		`"node":{"name":"{node}"}`:                   {new: named("storage.k8s.io/v1 CSINode", "a", "")},
		`"node":{"field":"spec.host"}`:               {new: named("x.io/v1 V", "v", "spec: {host: a}")},
		`"names":["s"]}] every node can`:             {new: named("v1 Secret", "s", "")},
		`spec.unconfined [{"group":"","resources":[`: {new: named("v1 Event", "e", "")},
		`spec.tokens [{"namespace":"agents","name"`:  {new: named("authentication.k8s.io/v1 TokenRequest", "cni", "")},

		"none: cross-node write":                         {old: named("v1 Node", "b", ""), patch: label},
		"none: cross-node write: the object belongs":     {new: named("storage.k8s.io/v1 CSINode", "b", "")},
		"none: the policy ties these objects":            {new: named(lease, "x-c", "")},
		"none: every policy holds ShadowNodes":           {new: shadow("y.a")},
		"none: a new pod":                                {new: pod},
		`none: field "spec.containers": a new pod`:       {old: pod, patch: `{spec: {containers: [{name: c, image: z}]}}`},
		"none: no policy allows creating or deleting":    {old: node},
		`none: label "node-role.kubernetes.io/x": the k`: {old: node, patch: `{metadata: {labels: {node-role.kubernetes.io/x: ""}}}`},
		`none: condition "a b": a policy cannot name`:    {old: node, patch: `{status: {conditions: [{type: a b}]}}`, subresource: "status"},
		`none: field "spec.template": through this`:      {old: named("apps/v1 DaemonSet", "x", ""), patch: `{spec: {template: {spec: {hostPID: true}}}}`},
		"none: no policy allows a token":                 {new: named("authentication.k8s.io/v1 TokenRequest", "x", "spec: {boundObjectRef: {kind: Node, name: b}}")},
	} {
		step := answer(t, input, r).Policies[0]
		got := "none: " + step.NoEdit
		if edit := step.Edit; edit != nil {
			added, _ := json.Marshal(edit.Add)
			got = fmt.Sprintf("%s %s %s", edit.Path, added, edit.Caution)
			edited, _ := json.Marshal(edit.Policy)
			if again := answer(t, string(edited), r); again.Verdict != explain.Allowed {
				t.Errorf("after the edit %s: %s", got, again.Message)
			}
		}
		if step.Verdict != explain.Denied || !strings.Contains(got, want) {
			t.Errorf("%+v: %s, with edit %s; want %s", r, step.Verdict, got, want)
		}
	}
}

func TestEveryOffendingKeyIsNamed(t *testing.T) {
	var labels []string
	for i := range 150 {
		labels = append(labels, fmt.Sprintf(`own/%03d: "", other/%03[1]d: ""`, i))
	}
	keys := answer(t, input, request{old: node, patch: `{metadata: {labels: {` + strings.Join(labels, ", ") + `}}}`}).Policies[0].OffendingKeys
	if len(keys) != 150 || keys[0].Key != "other/000" || keys[149].Key != "other/149" {
		t.Errorf("got %v", keys)
	}
}

func TestTheAllowanceIsNamed(t *testing.T) {
	for want, r := range map[string]request{
		"spec.shared[1]":                  {old: configMap, patch: `{metadata: {annotations: {lock: a}}}`},
		"the rule for its own ShadowNode": {new: shadow("x.a")},
		"spec.objects[0]":                 {new: named("coordination.k8s.io/v1 Lease", "x-a", "")},
		"a token for its own pod":         {new: named("authentication.k8s.io/v1 TokenRequest", "x", "spec: {boundObjectRef: {kind: Pod, name: x-a}}")},
	} {
		if step := answer(t, input, r).Policies[0]; step.Verdict != explain.Allowed || step.Rule != want {
			t.Errorf("got %+v, want %s", step, want)
		}
	}
}

func TestWhatIsLeftToTheWebhookIsSaid(t *testing.T) {
	for _, c := range []struct {
		spec       string
		request    request
		rule, note string
	}{
		{"pods: {evict: true}", request{old: pod, subresource: "eviction"}, "spec.pods", "pods/eviction"},
		{"pods: {exec: true}", request{old: pod, subresource: "attach"}, "spec.pods", "pods/attach"},
		{"pods: {evict: true, delete: true}", request{old: pod}, "spec.pods", ""},
		{`pods: {exec: true}, unconfined: [{group: "", resources: [pods/exec]}]`, request{old: pod, subresource: "exec"}, "spec.pods", ""},
		{"node: {cordon: true}, reads: {ownNode: [nodes/proxy]}", request{old: node, subresource: "proxy"}, "spec.reads", ""},
	} {
		got := answer(t, "---\n"+named("nodemoat.internal/v1alpha1 NodeAgentPolicy", "x", "spec: {serviceAccount: {namespace: agents, name: x}, "+c.spec+"}"), c.request)
		_, rest, _ := strings.Cut(strings.Join(got.Notes, "\n"), "only nodemoat webhook holds ")
		if note, _, _ := strings.Cut(rest, " "); got.Verdict != explain.Allowed || got.Policies[0].Rule != c.rule || note != c.note {
			t.Errorf("%s: got %+v", c.spec, got)
		}
	}
}

func TestTheChartChangesNoVerdict(t *testing.T) {
	chart := testchart.Render(t, "--set", "roles.quarantine.enabled=true")
	if !strings.Contains(chart, "paramKind") {
		t.Fatal("the chart has no policy for quarantines")
	}
	for patch, want := range map[string]explain.Verdict{`{metadata: {labels: {own/x: "1"}}}`: explain.Allowed, label: explain.Denied} {
		if got := answer(t, input+"---\n"+chart, request{old: node, patch: patch}); got.Verdict != want {
			t.Errorf("%s: got %+v, want %s", patch, got, want)
		}
	}
}

func TestWhatOnlyAServerKnowsIsUnknown(t *testing.T) {
	const policy = `---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: p}, spec: {policyName: p, validationActions: [Deny]}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: p}
spec:
  paramKind: {apiVersion: v1, kind: ConfigMap}
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}]}
  validations: [{expression: "has(params.data)"}]
`
	if got := answer(t, input+policy, request{old: node, new: node}); got.Verdict != explain.Unknown || !strings.Contains(got.Message, "takes parameters") {
		t.Errorf("a request that the policy is about: %+v", got)
	}
	if got := answer(t, input+policy, request{old: configMap, new: configMap}); got.Verdict != explain.Allowed {
		t.Errorf("another request: %+v", got)
	}
}
