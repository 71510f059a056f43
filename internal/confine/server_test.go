package confine_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/confine"
	"nodemoat/internal/testcluster"
)

const (
	nodes      = "/api/v1/nodes"
	pods       = "/api/v1/namespaces/agents/pods"
	accounts   = "/api/v1/namespaces/agents/serviceaccounts"
	leases     = "/apis/coordination.k8s.io/v1/namespaces/agents/leases"
	widgets    = "/apis/test.example/v1/widgets"
	daemonSet  = "/apis/apps/v1/namespaces/agents/daemonsets/example"
	ownLabel   = `{metadata: {labels: {agent.example/x: "1"}}}`
	ownNote    = `{metadata: {annotations: {agent.example/ip: "1"}}}`
	widgetType = `apiVersion: test.example/v1, kind: Widget`
)

type tableRow struct {
	name string
	call
	// refusal is part of the message, or empty for a write that must pass.
	refusal string
}

func manyLabels(prefix string, count int) string {
	labels := make([]string, count)
	for i := range labels {
		labels[i] = fmt.Sprintf(`"%s/key-%d": "v"`, prefix, i)
	}
	return `{"metadata": {"labels": {` + strings.Join(labels, ",") + `}}}`
}

func nodeRows() []tableRow {
	return []tableRow{
		{"own label", call{"MERGE", nodes + "/a", ownLabel}, ""},
		{"own label through status", call{"STRATEGIC", nodes + "/a/status", ownLabel}, ""},
		{"own label removed", call{"JSON", nodes + "/a", `[{op: remove, path: /metadata/labels/agent.example~1old}]`}, ""},
		{"own label by apply", call{"APPLY", nodes + "/a", `{apiVersion: v1, kind: Node, metadata: {name: a, labels: {agent.example/x: "1"}}}`}, ""},
		{"subdomain label", call{"MERGE", nodes + "/a", `{metadata: {labels: {cpu.agent.example/x: "1"}}}`}, ""},
		{"own annotation", call{"MERGE", nodes + "/a/status", ownNote}, ""},
		{"own taint", call{"JSON", nodes + "/a", `[{op: add, path: /spec/taints/-, value: {key: agent.example/not-ready, effect: NoSchedule}}]`}, ""},
		{"own condition", call{"STRATEGIC", nodes + "/a/status", `{status: {conditions: [{type: AgentReady, status: "True"}]}}`}, ""},
		{"own finalizer", call{"STRATEGIC", nodes + "/a", `{metadata: {finalizers: [agent.example/node]}}`}, ""},
		{"own capacity", call{"MERGE", nodes + "/a/status", `{status: {capacity: {agent.example/widgets: "4"}, allocatable: {agent.example/widgets: "4"}}}`}, ""},
		{"5,000 own labels", call{"MERGE", nodes + "/a", manyLabels("agent.example", 5000)}, ""},

		{"another node", call{"MERGE", nodes + "/b", ownLabel}, `own-node: example on "a" may not update nodes "b": it is not this node's own`},
		{"another node through status", call{"MERGE", nodes + "/b/status", ownLabel}, `own-node: example on "a" may not update nodes/status "b"`},
		{"foreign keys", call{"MERGE", nodes + "/a/status", `{metadata: {labels: {pool: red, zone: z, agent.example/x: "1"}, annotations: {foreign: null}}}`},
			`own-keys: example on "a" may not update nodes/status "a": NodeAgentPolicy example does not list annotation "foreign", label "pool", label "zone"`},
		{"labels wiped", call{"MERGE", nodes + "/a", `{metadata: {labels: null}}`}, `does not list label "pool"`},
		{"own domain as a key's name", call{"MERGE", nodes + "/a", `{metadata: {labels: {node-role.kubernetes.io/agent.example: ""}}}`}, `label "node-role.kubernetes.io/agent.example"`},
		{"own domain as a suffix", call{"MERGE", nodes + "/a", `{metadata: {labels: {notagent.example/x: ""}}}`}, `label "notagent.example/x"`},
		{"own domain as a prefix", call{"MERGE", nodes + "/a", `{metadata: {labels: {agent.example.org/x: ""}}}`}, `label "agent.example.org/x"`},
		{"exact key as a prefix", call{"MERGE", nodes + "/a", `{metadata: {annotations: {agent.example/ip6: ""}}}`}, `annotation "agent.example/ip6"`},
		{"foreign taint removed", call{"JSON", nodes + "/a", `[{op: remove, path: /spec/taints/0}]`}, `taint "pool"`},
		{"foreign taint weakened", call{"JSON", nodes + "/a", `[{op: replace, path: /spec/taints/0/effect, value: PreferNoSchedule}]`}, `does not list taint "pool"`},
		{"foreign condition", call{"STRATEGIC", nodes + "/a/status", `{status: {conditions: [{type: Ready, status: "False"}]}}`}, `condition "Ready"`},
		{"condition with a newline", call{"STRATEGIC", nodes + "/a/status", `{status: {conditions: [{type: "a\nb", status: "True"}]}}`}, `condition "a\nb"`},
		{"addresses", call{"MERGE", nodes + "/a/status", `{status: {addresses: [{type: InternalIP, address: 192.0.2.9}]}}`}, `field "status.addresses"`},
		{"foreign capacity", call{"MERGE", nodes + "/a/status", `{status: {allocatable: {cpu: "99"}}}`}, `capacity "cpu"`},
		{"owner references", call{"MERGE", nodes + "/a/status", `{metadata: {ownerReferences: [{apiVersion: v1, kind: Node, name: x, uid: x}]}}`}, `field "metadata.ownerReferences"`},
		{"foreign finalizer", call{"MERGE", nodes + "/a/status", `{metadata: {finalizers: null}}`}, `finalizer "other.example/hold"`},
		{"cordon", call{"MERGE", nodes + "/a", `{spec: {unschedulable: true}}`}, `field "spec.unschedulable"`},
		{"create a node", call{"POST", nodes, `{metadata: {name: c}}`}, `unlisted: example on "a" may not create nodes "c"`},
		{"delete own node", call{"DELETE", nodes + "/a", ""}, `unlisted: example on "a" may not delete nodes "a"`},
		{"12 foreign labels", call{"MERGE", nodes + "/a", manyLabels("x.example", 12)}, `label "x.example/key-6", label "x.example/key-7" and 2 more`},
		{"5,000 foreign labels", call{"MERGE", nodes + "/a", manyLabels("x.example", 5000)}, `label "x.example/key-0" and 4999 more`},
		{"too many own labels", call{"MERGE", nodes + "/a", manyLabels("agent.example", confine.MaxMapKeys)}, "too-many-keys: "},
	}
}

func podRows() []tableRow {
	const image = `[{op: replace, path: /spec/containers/0/image, value: other}]`
	return []tableRow{
		{"own pod's annotation", call{"MERGE", pods + "/on-a", ownNote}, ""},
		{"own pod's annotation through status", call{"MERGE", pods + "/on-a/status", ownNote}, ""},
		{"delete own pod", call{"DELETE", pods + "/on-a", ""}, ""},
		{"delete own pods together", call{"DELETE", pods + "?fieldSelector=spec.nodeName=a", ""}, ""},

		{"another node's pod", call{"MERGE", pods + "/on-b", ownNote}, `own-node: example on "a" may not update pods "agents/on-b": it belongs to node "b"`},
		{"another node's pod through status", call{"MERGE", pods + "/on-b/status", ownNote}, "own-node: "},
		{"an unscheduled pod", call{"MERGE", pods + "/pending", ownNote}, "own-node: "},
		{"own pod's image", call{"JSON", pods + "/on-a", image}, `field "spec.containers"`},
		{"own pod's label", call{"MERGE", pods + "/on-a/status", ownLabel}, `label "agent.example/x"`},
		{"delete another node's pod", call{"DELETE", pods + "/on-b", ""}, "own-node: "},
		{"delete another node's pods together", call{"DELETE", pods + "?fieldSelector=metadata.name=on-b", ""}, `may not delete pods "agents/on-b"`},
		{"evict", call{"POST", pods + "/on-b/eviction", `{apiVersion: policy/v1, kind: Eviction, metadata: {name: on-b}}`}, `unlisted: example on "a" may not create pods/eviction`},
	}
}

func newPodRows() []tableRow {
	const binding = `{metadata: {name: pending}, target: {kind: Node, name: a}}`
	const debugger = `{spec: {ephemeralContainers: [{name: debug, image: x}]}}`
	return []tableRow{
		{"create a pod on own node", call{"POST", pods, `{metadata: {name: new}, spec: {nodeName: a, containers: [{name: c, image: x}]}}`}, "new-pod: "},
		{"bind a pod to own node", call{"POST", pods + "/pending/binding", binding}, "new-pod: "},
		{"bind through bindings", call{"POST", "/api/v1/namespaces/agents/bindings", binding}, "new-pod: "},
		{"ephemeral container on own node", call{"STRATEGIC", pods + "/on-a/ephemeralcontainers", debugger}, "new-pod: "},
		{"ephemeral container on another node", call{"STRATEGIC", pods + "/on-b/ephemeralcontainers", debugger}, "new-pod: "},
	}
}

func objectRows() []tableRow {
	return []tableRow{
		{"own lease", call{"POST", leases, `{metadata: {name: example-a}}`}, ""},
		{"own CSINode", call{"POST", "/apis/storage.k8s.io/v1/csinodes", `{metadata: {name: a}, spec: {drivers: []}}`}, ""},
		{"own widget", call{"MERGE", widgets + "/w-a", `{spec: {size: 2}}`}, ""},
		{"own widget's scalar status", call{"MERGE", widgets + "/w-a/status", `{status: ready}`}, ""},
		{"delete own widget", call{"DELETE", widgets + "/w-a", ""}, ""},
		{"widget with own label", call{"POST", widgets, `{` + widgetType + `, metadata: {generateName: x-, labels: {agent.example/node: a}}}`}, ""},
		{"shared lock", call{"MERGE", daemonSet, `{metadata: {annotations: {agent.example/lock: a}}}`}, ""},
		{"shared scalar status", call{"MERGE", widgets + "/shared-1/status", `{status: ready}`}, ""},
		{"shared map status", call{"MERGE", widgets + "/shared-1/status", `{status: {phase: ready, conditions: 3}}`}, ""},
		{"shared lease", call{"POST", leases, `{metadata: {name: leader}, spec: {holderIdentity: a}}`}, ""},
		{"unconfined event", call{"POST", "/api/v1/namespaces/agents/events", `{metadata: {name: e}, involvedObject: {namespace: agents}}`}, ""},

		{"another node's lease", call{"MERGE", leases + "/example-b", `{spec: {holderIdentity: a}}`}, `own-node: example on "a" may not update leases.coordination.k8s.io "agents/example-b"`},
		{"own lease elsewhere", call{"POST", "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases", `{metadata: {name: example-a}}`}, "unlisted: "},
		{"another node's CSINode", call{"DELETE", "/apis/storage.k8s.io/v1/csinodes/b", ""}, "own-node: "},
		{"another node's widget", call{"MERGE", widgets + "/w-b/status", `{status: ready}`}, `widgets.test.example/status "w-b": it belongs to node "b"`},
		{"squat on a name", call{"POST", widgets, `{` + widgetType + `, metadata: {name: w-c}, spec: {nodeName: a}}`}, "own-node: "},
		{"give own widget away", call{"MERGE", widgets + "/w-a", `{spec: {nodeName: b}}`}, "own-node: "},
		{"take a widget by its label", call{"MERGE", widgets + "/labelled-b", `{metadata: {labels: {agent.example/node: a}}}`}, "own-node: "},
		{"shared template", call{"JSON", daemonSet, `[{op: replace, path: /spec/template/spec/containers/0/image, value: other}]`}, `field "spec.template"`},
		{"delete a shared object", call{"DELETE", daemonSet, ""}, "unlisted: "},
		{"shared scalar spec", call{"MERGE", widgets + "/shared-1", `{spec: 8}`}, `field "spec"`},
		{"a field unknown today", call{"MERGE", widgets + "/shared-1", `{future: {x: 1}}`}, `field "future"`},
		{"an unlisted resource", call{"POST", "/api/v1/namespaces/agents/configmaps", `{metadata: {name: c}}`},
			`unlisted: example on "a" may not create configmaps "agents/c": NodeAgentPolicy example does not list this request`},
	}
}

func tokenRows() []tableRow {
	bound := func(kind, name string) string {
		return `{spec: {boundObjectRef: {apiVersion: v1, kind: ` + kind + `, name: ` + name + `}}}`
	}
	return []tableRow{
		{"token for own pod", call{"POST", accounts + "/example/token", bound("Pod", "example-a")}, ""},
		{"listed unbound token", call{"POST", accounts + "/helper/token", `{spec: {}}`}, ""},

		{"token for its pod on another node", call{"POST", accounts + "/example/token", bound("Pod", "example-b")}, "own-token: "},
		{"own unbound token", call{"POST", accounts + "/example/token", `{spec: {}}`}, "own-token: "},
		{"listed account's token on another node", call{"POST", accounts + "/helper/token", bound("Pod", "helper-b")}, "own-token: "},
		{"another account's token", call{"POST", accounts + "/default/token", `{spec: {}}`}, "own-token: "},
	}
}

func startWorld(t *testing.T, options ...testcluster.Option) *testcluster.Cluster {
	t.Helper()
	cluster := testcluster.Start(t, options...)
	cluster.Apply(t, read(t, "world.yaml"))
	for name, node := range map[string]string{"on-a": "a", "on-b": "b", "pending": ""} {
		cluster.Pod(t, "agents", name, "default", node)
	}
	cluster.Pod(t, "agents", "example-b", "example", "b")
	cluster.Pod(t, "agents", "helper-b", "helper", "b")
	return cluster
}

func runRows(t *testing.T, confined, free *caller, rows ...tableRow) {
	t.Helper()
	for _, row := range rows {
		t.Run(row.name, func(t *testing.T) {
			err := confined.try(t.Context(), row.call)
			if row.refusal == "" {
				if err != nil {
					t.Fatalf("an honest write was refused: %v", err)
				}
				return
			}
			if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), row.refusal) {
				t.Errorf("got %v\nwant a 403 with %s", err, row.refusal)
			}
			if free != nil {
				if err := free.try(t.Context(), row.call); err != nil {
					t.Errorf("the write fails without a policy too: %v", err)
				}
			}
		})
	}
}

func legacyToken(t *testing.T, cluster *testcluster.Cluster) *rest.Config {
	t.Helper()
	cluster.Apply(t, `{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token,
  metadata: {namespace: agents, name: legacy, annotations: {kubernetes.io/service-account.name: example}}}`)
	return cluster.TokenInSecret(t, cluster.Config, "agents", "legacy")
}

func TestAdmissionTable(t *testing.T) {
	for _, version := range testcluster.Versions() {
		t.Run(version, func(t *testing.T) {
			cluster := startWorld(t, testcluster.WithVersion(version), testcluster.WithControllers("serviceaccount-token-controller"))
			all := []string{"*"}
			install(t, cluster, example(t), agent("wide", v1alpha1.ModeDeny, v1alpha1.NodeAgentPolicySpec{
				Node:       &v1alpha1.NodeRule{Keys: v1alpha1.Keys{Labels: []string{"*", "node-*", "*.kubernetes.io/*", "node-role.kubernetes.io/edge"}, Conditions: all, Fields: all}},
				Pods:       &v1alpha1.PodRule{Keys: v1alpha1.Keys{Fields: all}, Evict: true, Exec: true},
				Unconfined: []v1alpha1.UnconfinedRule{{Resources: v1alpha1.Resources{Group: "*", Resources: all}}},
			}))
			as := func(account, node string) *caller { return newCaller(cluster.PodToken(t, "agents", account, node)) }
			confined, free := as("example", "a"), as("free", "a")
			confined.awaitRefusal(t, cluster, call{"MERGE", nodes + "/b", ownLabel}, "own-node")

			runRows(t, confined, free, slices.Concat(nodeRows(), podRows(), newPodRows(), objectRows(), tokenRows())...)
			// With no kubelet, no one can get further than admission.
			runRows(t, confined, nil,
				tableRow{"exec", call{"CONNECT", pods + "/on-a/exec", ""}, "may not connect pods/exec"},
				tableRow{"attach", call{"CONNECT", pods + "/on-a/attach", ""}, "may not connect pods/attach"},
				tableRow{"port-forward", call{"CONNECT", pods + "/on-a/portforward", ""}, "may not connect pods/portforward"},
				tableRow{"own kubelet's proxy", call{"CONNECT", nodes + "/a/proxy/pods", ""}, "may not connect nodes/proxy"})
			// Admission never sees these, which is why scan reports the rights.
			runRows(t, confined, nil,
				tableRow{"its own binding", call{"DELETE", "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/nodemoat-deny", ""}, ""},
				tableRow{"a token review", call{"POST", "/apis/authentication.k8s.io/v1/tokenreviews", `{spec: {token: x}}`}, ""},
				tableRow{"a read", call{"GET", nodes + "/b", ""}, ""})
			runRows(t, newCaller(legacyToken(t, cluster)), free,
				tableRow{"legacy token", call{"MERGE", nodes + "/a", ownLabel}, "no-node-claim: "})
			runRows(t, newCaller(cluster.UnboundToken(t, "agents", "example")), free,
				tableRow{"unbound token", call{"MERGE", nodes + "/a", ownLabel}, `no-node-claim: example may not update nodes "a"`})
			runRows(t, as("example", "bare"), free,
				tableRow{"missing maps", call{"MERGE", nodes + "/bare", `{metadata: {labels: {agent.example/x: "1"}, annotations: {agent.example/ip: "1"}}}`}, ""},
				tableRow{"foreign key in a missing map", call{"MERGE", nodes + "/bare", `{metadata: {labels: {pool: blue}}}`}, `label "pool"`})
			label := func(key string) call { return call{"MERGE", nodes + "/a", `{metadata: {labels: {` + key + `: x}}}`} }
			runRows(t, as("wide", "a"), free, append(newPodRows(),
				tableRow{"wildcard label", label("pool"), ""},
				tableRow{"reserved label by name", label("node-role.kubernetes.io/edge"), ""},
				tableRow{"wildcard condition", call{"STRATEGIC", nodes + "/a/status", `{status: {conditions: [{type: Any, status: "True"}]}}`}, ""},
				tableRow{"wildcard resource", call{"DELETE", daemonSet, ""}, ""},
				tableRow{"allowed eviction", call{"POST", pods + "/on-b/eviction", `{apiVersion: policy/v1, kind: Eviction, metadata: {name: on-b}}`}, ""},
				tableRow{"wildcards skip node-role", label("node-role.kubernetes.io/control-plane"), "own-keys: "},
				tableRow{"wildcards skip node-restriction", label("a.node-restriction.kubernetes.io/pool"), "own-keys: "},
				tableRow{"wildcards skip the kubelet's conditions", call{"STRATEGIC", nodes + "/a/status", `{status: {conditions: [{type: Ready, status: "False"}]}}`}, "own-keys: "},
				tableRow{"wildcards skip owners", call{"MERGE", nodes + "/a", `{metadata: {ownerReferences: [{apiVersion: v1, kind: Node, name: x, uid: x}]}}`}, "own-keys: "},
				tableRow{"wildcards skip other nodes", call{"MERGE", nodes + "/b", ownLabel}, "own-node: "},
				tableRow{"wildcards skip pod deletion", call{"DELETE", pods + "/on-b", ""}, "unlisted: "},
				tableRow{"wildcards skip tokens", call{"POST", accounts + "/default/token", `{spec: {}}`}, "own-token: "})...)

			t.Run("whole update of a node with 5,000 labels", func(t *testing.T) {
				if err := cluster.Client.CoreV1().RESTClient().Patch("application/merge-patch+json").AbsPath(nodes + "/a").
					Body([]byte(manyLabels("x.example", 5000))).Do(t.Context()).Error(); err != nil {
					t.Fatal(err)
				}
				node, err := confined.client.Get().AbsPath(nodes+"/a").SetHeader("Accept", "application/json").DoRaw(t.Context())
				if err != nil {
					t.Fatal(err)
				}
				honest := strings.Replace(string(node), `"agent.example/old":"x"`, `"agent.example/new":"y"`, 1)
				runRows(t, confined, free,
					tableRow{"honest", call{"PUT", nodes + "/a", honest}, ""},
					tableRow{"honest through status", call{"PUT", nodes + "/a/status", honest}, ""},
					tableRow{"foreign", call{"PUT", nodes + "/a", strings.Replace(honest, `"pool":"blue"`, `"pool":"red"`, 1)}, `label "pool"`})
			})
		})
	}
}

func TestApplyingASetLeavesNoStaleEnforcement(t *testing.T) {
	cluster := startWorld(t)
	crossNode := call{"MERGE", nodes + "/b", ownLabel}
	one, two := newCaller(cluster.PodToken(t, "agents", "one", "a")), newCaller(cluster.PodToken(t, "agents", "two", "a"))
	outcome := func(c *caller) string {
		err := c.try(t.Context(), crossNode)
		return fmt.Sprintf("refused=%t warnings=%d", err != nil, len(c.warnings))
	}
	outcomes := map[v1alpha1.Mode]string{
		"": "refused=false warnings=0", v1alpha1.ModeAudit: "refused=false warnings=0",
		v1alpha1.ModeWarn: "refused=false warnings=1", v1alpha1.ModeDeny: "refused=true warnings=0",
	}
	for _, modes := range [][2]v1alpha1.Mode{{"Deny", "Warn"}, {"Warn", "Deny"}, {"Audit", "Deny"}, {"Deny", ""}, {"", ""}, {"Warn", "Warn"}} {
		var agents []*v1alpha1.NodeAgentPolicy
		for i, name := range []string{"one", "two"} {
			if modes[i] != "" {
				agents = append(agents, agent(name, modes[i], v1alpha1.NodeAgentPolicySpec{Node: &v1alpha1.NodeRule{}}))
			}
		}
		install(t, cluster, agents...)
		cluster.Eventually(t, func() error {
			if got := [2]string{outcome(one), outcome(two)}; got != [2]string{outcomes[modes[0]], outcomes[modes[1]]} {
				return fmt.Errorf("in modes %q: %q", modes, got)
			}
			return nil
		})
	}

	// Warn mode records every request, and an error in that must refuse none.
	warned := example(t)
	warned.Spec.Mode = v1alpha1.ModeWarn
	install(t, cluster, warned)
	c := newCaller(cluster.PodToken(t, "agents", "example", "a"))
	cluster.Eventually(t, func() error {
		if got := outcome(c); got != outcomes[v1alpha1.ModeWarn] {
			return fmt.Errorf("not warning yet: %s", got)
		}
		return nil
	})
	for _, row := range slices.Concat(nodeRows(), podRows(), newPodRows(), objectRows(), tokenRows()) {
		err := c.try(t.Context(), row.call)
		warned := slices.ContainsFunc(c.warnings, func(w string) bool { return strings.Contains(w, "nodemoat-warn") && strings.Contains(w, row.refusal) })
		if err != nil || warned != (row.refusal != "") {
			t.Errorf("%s in Warn mode: error %v, warnings %q", row.name, err, c.warnings)
		}
	}
}
