package report

import (
	"bytes"
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/owenrumney/go-sarif/v3/pkg/report/v210/sarif"
	"github.com/xeipuuv/gojsonschema"

	"nodemoat/internal/scan"
	"nodemoat/internal/scan/finding"
	"nodemoat/internal/snapshot"
	"nodemoat/internal/testcluster"
)

// officialSchema reads the OASIS schema out of go-sarif, which does not export
// it. That library's Validate judges its own structs, which have by then
// dropped misspelled members and filled in missing ones.
func officialSchema(t *testing.T) *gojsonschema.Schema {
	t.Helper()
	folder, err := exec.CommandContext(t.Context(), "go", "list", "-f", "{{.Dir}}", reflect.TypeFor[sarif.Report]().PkgPath()).Output()
	if err != nil {
		t.Fatalf("finding go-sarif with go list: %v", err)
	}
	file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(strings.TrimSpace(string(folder)), "schema.go"), nil, 0)
	if err != nil {
		t.Fatal(err)
	}
	var text string
	for node := range ast.Preorder(file) {
		if literal, ok := node.(*ast.BasicLit); ok {
			piece, _ := strconv.Unquote(literal.Value)
			text += piece
		}
	}
	if !strings.Contains(text, `"id": "`+sarifSchema+`"`) {
		t.Fatalf("go-sarif does not hold the schema %s", sarifSchema)
	}
	schema, err := gojsonschema.NewSchema(gojsonschema.NewStringLoader(text))
	if err != nil {
		t.Fatal(err)
	}
	return schema
}

func sarifOf(t *testing.T, result *finding.Result, root string) (string, sarifRun) {
	t.Helper()
	var out bytes.Buffer
	if err := SARIF(&out, result, SARIFOptions{Rules: scan.Rules(), Root: root}); err != nil {
		t.Fatal(err)
	}
	var log sarifLog
	if err := json.Unmarshal(out.Bytes(), &log); err != nil {
		t.Fatal(err)
	}
	return out.String(), log.Runs[0]
}

func TestSARIFFollowsTheSchema(t *testing.T) {
	schema := officialSchema(t)
	problems := func(log string) []gojsonschema.ResultError {
		verdict, err := schema.Validate(gojsonschema.NewStringLoader(log))
		if err != nil {
			t.Fatal(err)
		}
		return verdict.Errors()
	}
	for name, result := range map[string]*finding.Result{
		"corpus": scanned(t, testcluster.Shared(t, "corpus")), "every state": everyState(), "hostile": hostile(), "empty": {},
	} {
		log, run := sarifOf(t, result, ".")
		if errs := problems(log); len(errs) > 0 {
			t.Errorf("%s: %v", name, errs)
		}
		for _, alert := range run.Results {
			if rule := run.Tool.Driver.Rules[alert.RuleIndex]; rule.ID != alert.RuleID {
				t.Errorf("%s: a result of %s points at rule %s", name, alert.RuleID, rule.ID)
			}
		}
		// GitHub's own demands.
		for _, rule := range run.Tool.Driver.Rules {
			if rule.ShortDescription.Text == "" || rule.Help.Text == "" || rule.FullDescription.Text == "" || len(rule.FullDescription.Text) > 1024 {
				t.Errorf("GitHub would not take rule %+v", rule)
			}
		}
	}
	log, _ := sarifOf(t, everyState(), ".")
	for sound, broken := range map[string]string{
		`"version": "2.1.0"`: `"version": "2.0.0"`, `"level": "error"`: `"level": "high"`, `"startLine": 7`: `"startLine": 0`,
		`"partialFingerprints"`: `"partialFingerprint"`, `"kind": "external"`: `"kind": "baseline"`, `"uri": "agent.yaml"`: `"uri": "100%.yaml"`,
	} {
		if len(problems(strings.Replace(log, sound, broken, 1))) == 0 {
			t.Errorf("the schema takes %s in place of %s", broken, sound)
		}
	}
}

func TestSARIFAlertsOnlyOnWhatIsOpenOrUnknown(t *testing.T) {
	_, run := sarifOf(t, everyState(), ".")
	var got []string
	for _, alert := range run.Results {
		summary := []string{alert.RuleID, alert.Level, run.Tool.Driver.Rules[alert.RuleIndex].Properties.SecuritySeverity}
		for _, s := range alert.Suppressions {
			summary = append(summary, s.Kind, s.Status, s.Justification)
		}
		got = append(got, strings.Join(summary, " "))
	}
	want := []string{
		"node-proxy error 9.5", "node-write error 8.0", "secret-read warning 5.5 external accepted Until 2031-01-31: The vendor needs it",
		"csr-create note 2.0", "list-without-watch note 0.0",
		"unknown warning 0.0", "unknown warning 0.0 external accepted Until 2031-01-31: It is scanned live",
	}
	if !slices.Equal(got, want) {
		t.Errorf("results:\n%q\nwant:\n%q", got, want)
	}
	if notifications := run.Invocations[0].Notifications; len(notifications) != 2 {
		t.Errorf("notifications: %+v", notifications)
	}
	if message := run.Results[0].Message.Text; !strings.Contains(message, "Since it was accepted, it adds get on nodes/proxy.") {
		t.Errorf("the message does not say what grew: %s", message)
	}
	if message := run.Results[0].Message.Text; !strings.HasSuffix(message, "\n[Bound by ClusterRoleBinding/agent](1)\n[Allowed by a rule of ClusterRole/agent](2)") {
		t.Errorf("the message does not link to the binding and the rule: %s", message)
	}
	var related []string
	for _, l := range run.Results[0].RelatedLocations {
		related = append(related, l.Message.Text+" "+l.Physical.Artifact.URI+":"+strconv.Itoa(l.Physical.Region.StartLine))
	}
	if want := []string{"Bound by ClusterRoleBinding/agent agent.yaml:20", "Allowed by a rule of ClusterRole/agent agent.yaml:7"}; !slices.Equal(related, want) {
		t.Errorf("related locations: %q, want %q", related, want)
	}
}

func TestSARIFLocations(t *testing.T) {
	root := snapshot.RealPath(t.TempDir())
	for _, folder := range []string{".git", "deploy"} {
		if err := os.Mkdir(filepath.Join(root, folder), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	t.Chdir(filepath.Join(root, "deploy"))
	if err := os.WriteFile("real.yaml", nil, 0o644); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink("real.yaml", "link.yaml"); err != nil {
		t.Fatal(err)
	}
	beside := (&url.URL{Scheme: "file", Path: filepath.Dir(root)}).String()
	for want, at := range map[string]*finding.Location{
		"deploy/a.yaml:3":                            {File: "./a.yaml", Line: 3, Template: "chart/templates/a.yaml"},
		"deploy/my%20agents/100%25%231%3F.yaml:3":    {File: "my agents/100%#1?.yaml", Line: 3},
		"deploy/n%C5%93ud/%E8%8A%82%E7%82%B9.yaml:3": {File: "nœud/节点.yaml", Line: 3},
		"c%3Ad.yaml:3":                               {File: "../c:d.yaml", Line: 3},
		"absolute.yaml:1":                            {File: filepath.Join(root, "absolute.yaml")},
		"deploy/real.yaml:3":                         {File: "link.yaml", Line: 3},
		beside + "/out%20side%23.yaml:3":             {File: "../../out side#.yaml", Line: 3},
		"stdin:3":                                    {File: "stdin", Line: 3},
		"stdin:4":                                    {File: "stdin", Line: 4, Template: "../../x"},
		"chart/templates/my%20role.yaml:1":           {File: "stdin", Line: 3, Template: "chart/templates/my role.yaml"},
		"cluster/DaemonSet/agents/agent:1":           nil,
	} {
		f := found("agent", "node-write", finding.High)
		f.Location = at
		_, run := sarifOf(t, &finding.Result{Findings: []finding.Finding{f}}, CheckoutRoot("."))
		location := run.Results[0].Locations[0]
		if got := location.Physical.Artifact.URI + ":" + strconv.Itoa(location.Physical.Region.StartLine); got != want {
			t.Errorf("%+v is at %s, want %s", at, got, want)
		}
		if got := location.Logical[0].FullyQualifiedName; got != "DaemonSet/agents/agent" {
			t.Errorf("logical location %q", got)
		}
	}
}

func TestSARIFMessagesStayText(t *testing.T) {
	got := sarifText("{0} [a](https://example.test) \\[b](1) }\x1b").Text
	if want := `{{0}} \[a\](https://example.test) \\\[b\](1) }}\\x1b`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestSARIFFingerprintsTellFindingsApart(t *testing.T) {
	base := found("agent", "node-write", finding.High)
	findings := []finding.Finding{base, base, base, base, base, base, base}
	findings[1].Rule = "pod-write"
	findings[2].Workload.Kind = "Deployment"
	findings[3].Workload.Namespace, findings[3].Workload.Name = "agent", "sagent"
	findings[4].Workload.Name = "other"
	findings[5].Part = "sidecar"
	_, run := sarifOf(t, &finding.Result{Findings: findings}, ".")
	seen := map[string]bool{}
	for i, alert := range run.Results {
		fingerprint := alert.PartialFingerprints["primaryLocationLineHash"]
		if seen[fingerprint] || strings.HasSuffix(fingerprint, ":2") != (i == 6) {
			t.Errorf("finding %d has fingerprint %s", i, fingerprint)
		}
		seen[fingerprint] = true
	}
	// A release that changed this would reopen every alert that users have dismissed.
	if got, want := run.Results[0].PartialFingerprints["primaryLocationLineHash"], "615dc0a7bb3db09efb2f9fc19652d47b:1"; got != want {
		t.Errorf("fingerprint %s, want %s", got, want)
	}
}
