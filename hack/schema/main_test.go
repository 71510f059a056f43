package main

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/xeipuuv/gojsonschema"
	"sigs.k8s.io/yaml"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/confine"
	"nodemoat/internal/confine/profile"
	"nodemoat/internal/snapshot"
)

const (
	source = "../../api/v1alpha1/nodeagentpolicy.go"
	head   = "apiVersion: nodemoat.internal/v1alpha1\nkind: NodeAgentPolicy\nmetadata: {name: a}\nspec:\n  "
	agent  = head + "serviceAccount: {namespace: a, name: a}\n  "
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// checker lists what the schema has against a JSON document.
func checker() func(document []byte) string {
	compiled := must(gojsonschema.NewSchema(gojsonschema.NewBytesLoader(must(generate(source)))))
	return func(document []byte) (problems string) {
		for _, problem := range must(compiled.Validate(gojsonschema.NewBytesLoader(document))).Errors() {
			problems += problem.String() + "\n"
		}
		return problems
	}
}

func TestPoliciesInExamplesAndDocsAreValid(t *testing.T) {
	check, count := checker(), 0
	for _, pattern := range []string{"../../examples/*/*.yaml", "../../docs/*.md"} {
		for _, path := range must(filepath.Glob(pattern)) {
			for _, text := range regexp.MustCompile("(?m)^(---|```.*)$").Split(string(must(os.ReadFile(path))), -1) {
				if !strings.Contains(text, "\nkind: NodeAgentPolicy\n") || !strings.Contains(text, "\napiVersion: ") {
					continue
				}
				count++
				if problems := check(must(yaml.YAMLToJSON([]byte(text)))); problems != "" {
					t.Errorf("%s: %s", path, problems)
				}
			}
		}
	}
	if count < 4 {
		t.Errorf("found only %d policies", count)
	}
}

func TestProfilesAreValid(t *testing.T) {
	check, count := checker(), 0
	for _, p := range must(profile.All()) {
		for _, c := range append(p.Cases, profile.Case{Outcome: p.Outcome}) {
			if c.Policy == nil {
				continue
			}
			count++
			policy := v1alpha1.NodeAgentPolicy{Spec: *c.Policy}
			policy.APIVersion, policy.Kind, policy.Name = v1alpha1.APIVersion, v1alpha1.NodeAgentPolicyKind, p.Name
			policy.Spec.ServiceAccount = &v1alpha1.AccountReference{Namespace: "a", Name: "a"}
			if problems := check(must(json.Marshal(policy))); problems != "" {
				t.Errorf("%s: %s", p.Name, problems)
			}
		}
	}
	if count < 15 {
		t.Errorf("found only %d policies", count)
	}
}

func TestSchemaAgreesWithConfine(t *testing.T) {
	check := checker()
	for text, want := range map[string]string{
		head + "kubelet: {}": "",
		head + "kubelet: {selfRegister: false, mirrorPods: {labels: {tier: [a]}}}":     "",
		agent + "unconfined: [{resources: [events]}]":                                  "",
		agent + "reads: {ownNode: [pods, pods/log, secrets, configmaps, nodes/proxy]}": "",
		agent + "heartbeat: {label: a, lease: {timeout: 9s}}":                          "",
		strings.Replace(agent, "{name: a}", "{name: a, labels: {team: b}}", 1):         "",
		strings.Replace(agent, "{name: a}", "{}", 1):                                   "metadata: name is required",
		strings.Replace(agent, "spec:", "specs:", 1):                                   "property specs is not allowed",
		head + "mode: Deny":                                                 "one and only one",
		head + "serviceAccount: {name: a}":                                  "namespace is required",
		head + "kubelet: {mirrorPods: {labels: {tier: a}}}":                 "Expected: array",
		agent + "kubelet: {}":                                               "one and only one",
		agent + "mode: deny":                                                "spec.mode must be one of",
		agent + "node: {lables: [a]}":                                       "property lables is not allowed",
		agent + "node: {labels: a}":                                         "Expected: array",
		agent + "node: {cordon: 'true'}":                                    "Expected: boolean",
		agent + "pods: {taints: [a]}":                                       "property taints is not allowed",
		agent + "objects: [{resources: [configmaps]}]":                      "node is required",
		agent + "objects: [{resources: [configmaps], node: {}}]":            "at least 1 properties",
		agent + "objects: [{resources: [configmaps], node: {name: a}}]":     "Does not match pattern",
		agent + "unconfined: [{resources: []}]":                             "at least 1 items",
		agent + "reads: {ownNode: [nodes]}":                                 "must be one of",
		agent + "heartbeat: {label: a, daemonSet: a, lease: {timeout: 9s}}": "one and only one",
	} {
		documents := must(snapshot.Documents("policy.yaml", strings.NewReader(text)))
		if _, err := confine.Decode(documents); (err == nil) != (want == "") {
			t.Errorf("%s\nconfine says: %v", text, err)
		}
		if got := check(documents[0].JSON); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s\nthe schema says %q, want %q", text, got, want)
		}
	}
}

func TestFieldWithoutCommentIsRefused(t *testing.T) {
	bare := filepath.Join(t.TempDir(), "types.go")
	if err := os.WriteFile(bare, bytes.ReplaceAll(must(os.ReadFile(source)), []byte("// Cordon "), []byte("//go:cordon ")), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := generate(bare); err == nil || !strings.Contains(err.Error(), "NodeRule.Cordon needs a comment") {
		t.Errorf("got %v", err)
	}
}
