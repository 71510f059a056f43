package learn_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/confine"
	"nodemoat/internal/confine/audit"
	"nodemoat/internal/confine/learn"
	"nodemoat/internal/snapshot"
)

// event is a recorded write at Metadata level, from "NODE VERB RESOURCE TARGET KEY=VALUE...".
// The pairs go into the record; with "unrecorded" there is none. Node "-" is no claim.
func event(line string) string {
	words := strings.Fields(line)
	resource, subresource, _ := strings.Cut(words[2], "/")
	resource, group, _ := strings.Cut(resource, ".")
	namespace, name, found := strings.Cut(words[3], "/")
	if !found {
		namespace, name = "", namespace
	}
	user := map[string]any{"username": "system:serviceaccount:agents:x"}
	if words[0] != "-" {
		user["extra"] = map[string][]string{"authentication.kubernetes.io/node-name": {words[0]}}
	}
	record, changed := map[string]string{"s-warn/verdict": "allowed"}, 0
	for _, pair := range words[4:] {
		key, value, _ := strings.Cut(pair, "=")
		if record["s-warn/"+key] = value; slices.Contains(confine.KeyKinds(), confine.KeyKind(key)) {
			changed += strings.Count(value, ",") + 1
		}
	}
	if record["s-warn/changed-keys"] = fmt.Sprint(changed); slices.Contains(words, "unrecorded") {
		record = nil
	}
	text, err := json.Marshal(map[string]any{
		"stage": "ResponseComplete", "verb": words[1], "user": user, "annotations": record,
		"objectRef": map[string]string{"apiGroup": group, "resource": resource, "subresource": subresource, "namespace": namespace, "name": name},
	})
	if err != nil {
		panic(err)
	}
	return string(text) + "\n"
}

func logOf(lines []string) audit.Source {
	var log strings.Builder
	for _, line := range lines {
		log.WriteString(event(line))
	}
	return audit.Source{Paths: []string{"-"}, Stdin: strings.NewReader(log.String())}
}

// draft gives the policy as confine reads it back, its text, and the notes.
func draft(t *testing.T, lines []string) (policy *v1alpha1.NodeAgentPolicy, text, notes string) {
	t.Helper()
	drafts, _, err := learn.Drafts(t.Context(), logOf(lines), nil)
	if err != nil || len(drafts) != 1 {
		t.Fatalf("%d drafts, error %v", len(drafts), err)
	}
	data, err := drafts[0].Marshal()
	if err != nil {
		t.Fatal(err)
	}
	s, err := snapshot.Parse("draft", data)
	if err != nil {
		t.Fatal(err)
	}
	policies, err := confine.Decode(s.AgentPolicies)
	if err == nil {
		_, err = confine.Compile(confine.DefaultSet, policies)
	}
	if err != nil {
		t.Fatalf("%v\n%.2000s", err, data)
	}
	return policies[0], string(data), fmt.Sprint(drafts[0].NotLearned)
}

func replay(t *testing.T, policy *v1alpha1.NodeAgentPolicy, lines []string) *learn.Result {
	t.Helper()
	results, _, err := learn.Replay(t.Context(), logOf(lines), []learn.Subject{{Policy: policy, Set: confine.DefaultSet}})
	if err != nil {
		t.Fatal(err)
	}
	return results[0]
}

func policyOf(t *testing.T, spec string) *v1alpha1.NodeAgentPolicy {
	t.Helper()
	policy := confine.NewPolicy("x", v1alpha1.NodeAgentPolicySpec{ServiceAccount: &v1alpha1.AccountReference{Namespace: "agents", Name: "x"}})
	if err := yaml.UnmarshalStrict([]byte("{"+spec+"}"), &policy.Spec); err != nil {
		t.Fatal(err)
	}
	return policy
}

const lease, leases = "leases.coordination.k8s.io", "group: coordination.k8s.io, resources: [leases], namespace: ns"

// Each case's honest writes must be learned and pass, and its other writes be
// reported and refused, in whatever order the log has them.
func TestDrafts(t *testing.T) {
	for name, c := range map[string]struct {
		honest, other []string
		spec, note    string
	}{
		"another node": {
			[]string{"a patch nodes a labels=y,on", "b patch nodes/status b conditions=C"}, []string{"a patch nodes b labels=stolen"},
			`node: {labels: ["on", "y"], conditions: [C]}`, `cross-node write: the object belongs to another node ("b" from "a")`,
		},
		"another node's pod": {
			[]string{"a delete pods ns/p object-node=a"}, []string{"a patch pods ns/q object-node=b labels=stolen", "a patch pods ns/r labels=x"},
			`pods: {delete: true}`, "bound to no node",
		},
		"no claim": {[]string{"a patch nodes a"}, []string{"- patch nodes a labels=x", "- create events ns/e"}, `node: {}`, "the token names no node"},
		"never allowed": {
			nil, []string{"a create pods ns/p object-node=a", "a create pods/binding ns/p", "a patch pods/ephemeralcontainers ns/p object-node=a", "a delete nodes a", "a create nodes c"},
			``, "a new pod",
		},
		"reserved keys": {
			[]string{"a patch nodes a labels=x"},
			[]string{"a patch nodes a labels=node-role.kubernetes.io/master", "a patch nodes a taints=x.node-restriction.kubernetes.io/t", "a patch nodes/status a conditions=Ready", "a patch nodes a fields=metadata.ownerReferences"},
			`node: {labels: [x]}`, `reserved: others trust it because a node's agents cannot set it (condition "Ready")`,
		},
		"hostile keys": {
			nil, []string{"a patch nodes/status a conditions=*", "a patch nodes/status a conditions=x:#\x1b[2J", "a patch nodes a fields=spec.*"},
			`node: {}`, `cannot name this key (condition "*" and condition "x:#\x1b[2J")`,
		},
		"blind": {nil, []string{"a create pods/eviction ns/p", "a get pods/exec ns/p", "a get nodes/proxy a"}, ``, "pods.evict would allow evicting any pod"},
		"tokens": {
			[]string{"a create serviceaccounts/token agents/x bound-to=own-pod", "a create serviceaccounts/token ns/cni bound-to=nothing"},
			[]string{"a create serviceaccounts/token ns/admin bound-to=other", "a create serviceaccounts/token ns/root bound-to=own-pod"},
			`tokens: [{namespace: ns, name: cni}]`, "bound to anything but",
		},
		"another node's lease": {
			[]string{"a update " + lease + " ns/x-a node-fields=spec.holderIdentity", "b update " + lease + " ns/x-b unrecorded"},
			[]string{"a update " + lease + " ns/x-b", "a update " + lease + " ns/x-unseen"},
			`objects: [{` + leases + `, node: {name: "x-{node}"}}]`, "cross-node write, it seems",
		},
		"a node whose name holds the caller's": {
			[]string{"a-gpu patch nodes a-gpu"}, []string{"a create " + lease + " ns/x-a-gpu"}, `node: {}`, "cross-node",
		},
		"nodes that the log never shows": {
			nil, []string{"a update " + lease + " kube-node-lease/unseen", "n1 update " + lease + " ns/x-n22", "pool-ab update " + lease + " ns/pool-cd", "a create csinodes.storage.k8s.io z"},
			``, "the name looks like another node's",
		},
		"leader election": {
			[]string{"node-1 update " + lease + " ns/leader node-fields=spec.holderIdentity fields=spec.renewTime"}, nil, `shared: [{` + leases + `, names: [leader]}]`, "",
		},
		"name and field": {
			[]string{"a create ws.x.io w-a object-node=a node-fields=spec.nodeName", "b patch ws.x.io/status w-b object-node=b node-fields=spec.nodeName"},
			[]string{"a create ws.x.io w-b object-node=a node-fields=spec.nodeName", "a patch ws.x.io other object-node=b fields=spec.x"},
			`objects: [{group: x.io, resources: [ws, ws/status], node: {name: "w-{node}", field: spec.nodeName}}]`, "cross-node",
		},
		"label, in many namespaces": {
			[]string{"a create ws.x.io n1/a-x7k2p node-labels=host", "a create ws.x.io n2/q node-labels=host", "a create ws.x.io n3/r node-labels=host"},
			[]string{"a patch ws.x.io n1/theirs fields=spec.x"},
			`objects: [{group: x.io, resources: [ws], node: {label: host}}]`, "cross-node write, it seems",
		},
		"a lock on a DaemonSet": {
			[]string{"a patch daemonsets.apps ns/x annotations=lock"}, []string{"b patch daemonsets.apps ns/x fields=spec.template", "a create jobs.batch ns/j"},
			`shared: [{group: apps, resources: [daemonsets], namespace: ns, names: [x], annotations: [lock]}]`, "run pods on others",
		},
		"no stable name": {
			nil, []string{"a create configmaps ns/c-x7k2p", "a create configmaps ns/wild*", "a patch configmaps ns/idle", "a patch secrets ns/s unrecorded", "b patch secrets ns/s unrecorded"},
			``, "the log does not show which node",
		},
	} {
		t.Run(name, func(t *testing.T) {
			lines := slices.Concat(c.honest, c.other)
			policy, text, notes := draft(t, lines)
			got, _ := json.Marshal(policy.Spec)
			want, _ := json.Marshal(policyOf(t, c.spec).Spec)
			if string(got) != string(want) || !strings.Contains(notes, c.note) {
				t.Fatalf("got  %s\nwant %s\nnotes %s", got, want, notes)
			}
			rand.New(rand.NewPCG(1, 2)).Shuffle(len(lines), func(i, j int) { lines[i], lines[j] = lines[j], lines[i] })
			if _, again, notesAgain := draft(t, lines); again+notesAgain != text+notes {
				t.Errorf("in another order the draft is\n%s%s", again, notesAgain)
			}
			if result := replay(t, policy, lines); result.Refused() != len(c.other) || len(result.Unknown) > 0 {
				t.Errorf("replay refuses %d writes, want %d: %+v %v", result.Refused(), len(c.other), result.Refusals, result.Unknown)
			}
		})
	}
}

func TestOneNodeCannotCrowdOutTheOthers(t *testing.T) {
	var lines []string
	for i := range 20000 {
		lines = append(lines, fmt.Sprintf("a patch nodes a labels=%s.example/%d", strings.Repeat("x", 60), i))
	}
	lines = append(lines, "b patch nodes b labels=z.example/honest", "c patch nodes c labels=z.example/honest")
	policy, _, notes := draft(t, lines)
	if labels := policy.Spec.Node.Labels; len(labels) > 500 || !slices.Contains(labels, "z.example/honest") || !strings.Contains(notes, "too many distinct") {
		t.Errorf("%d labels, notes %s", len(labels), notes)
	}
	if result := replay(t, policyOf(t, `node: {labels: ["*"]}`), lines); result.Safe() || result.Unknown[0].Nodes() != 1 {
		t.Errorf("writes that were not replayed count as %v", result.Unknown)
	}
}

func TestOnlyAgentsAreDrafted(t *testing.T) {
	claimed := event("a patch nodes a unrecorded")
	log := strings.Replace(claimed, "system:serviceaccount:agents:x", "system:node:a", 1) + strings.Replace(claimed, "system:serviceaccount:agents:x", "jo", 1) +
		event("- patch nodes a unrecorded") + strings.Replace(claimed, `"user":`, `"user":{"username":"admin"},"impersonatedUser":`, 1)
	if drafts, _, err := learn.Drafts(t.Context(), audit.Source{Paths: []string{"-"}, Stdin: strings.NewReader(log)}, nil); err != nil || len(drafts) > 0 {
		t.Errorf("%d drafts, error %v", len(drafts), err)
	}
}

func TestReplayNeedsOnlyTheFactsThatThePolicyAsksFor(t *testing.T) {
	policy := policyOf(t, `node: {labels: ["*"]}, pods: {delete: true}, tokens: [{namespace: ns, name: cni}], `+
		`objects: [{`+leases+`, node: {name: "x-{node}"}}, {group: x.io, resources: [ws], node: {field: spec.pool.name}}], `+
		`shared: [{group: "", resources: [configmaps], names: [c, "d*"]}], heartbeat: {label: alive, lease: {timeout: 90s}}`)
	for line, want := range map[string]string{
		"a update " + lease + " ns/x-a unrecorded":                            "safe",
		"a update " + lease + " ns/x-b unrecorded":                            "refused",
		"a update " + lease + " other/x-a unrecorded":                         "refused",
		"a update " + lease + " agents/x.b unrecorded":                        "refused",
		"a create shadownodes.nodemoat.internal agents/x.a unrecorded":        "safe",
		"a create shadownodes.nodemoat.internal agents/x.b unrecorded":        "refused",
		"a patch shadownodes.nodemoat.internal agents/y.a unrecorded":         "refused",
		"a patch shadownodes.nodemoat.internal other/x.a unrecorded":          "refused",
		"a patch shadownodes.nodemoat.internal agents/x.a unrecorded":         "safe",
		"a deletecollection shadownodes.nodemoat.internal agents/ unrecorded": "unknown",
		"a update configmaps ns/dd unrecorded":                                "safe",
		"a update configmaps ns/cc unrecorded":                                "refused",
		"a patch nodes a unrecorded":                                          "unknown",
		"a delete pods ns/p unrecorded":                                       "unknown",
		"a deletecollection pods ns/p object-node=a":                          "unknown",
		"a create serviceaccounts/token ns/cni unrecorded":                    "unknown",
		"a create serviceaccounts/token ns/admin unrecorded":                  "refused",
		"a create ws.x.io w":                                                  "unknown",
		"a patch ws.x.io w node-fields=spec.pool.name fields=spec.pool":       "safe",
		"a patch nodes a verdict=too-many-keys":                               "refused",
	} {
		// The writes before it differ in little but the name, and must not lend it their verdict.
		result := replay(t, policy, []string{"a update " + lease + " ns/x-a unrecorded", "a update " + lease + " agents/x.a unrecorded", "a update configmaps ns/c unrecorded", line})
		got := "unknown"
		if result.Safe() {
			got = "safe"
		} else if result.Refused() == 1 {
			got = "refused"
		}
		if got != want {
			t.Errorf("%s: %s, want %s: %+v", line, got, want, result.Refusals)
		}
	}
}

func TestReplaySaysWhatIsLeftToTheWebhook(t *testing.T) {
	policy := policyOf(t, `pods: {evict: true, delete: true}, unconfined: [{group: "", resources: [pods/eviction], namespace: open}]`)
	result := replay(t, policy, []string{"a create pods/eviction ns/p", "b create pods/eviction ns/q", "c create pods/eviction open/r", "c delete pods ns/s object-node=c"})
	var text strings.Builder
	if err := learn.WriteResults(&text, []*learn.Result{result}, learn.Reading{}); err != nil {
		t.Fatal(err)
	}
	if !result.Safe() || len(result.LeftToWebhook) != 1 || !strings.Contains(text.String(), "note: create pods/eviction, 2 writes from 2 nodes: only nodemoat webhook holds") {
		t.Errorf("got %s", &text)
	}
}
