package deploy

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// namesIn gives what the pattern's first group matches, sorted and once each.
func namesIn(text, pattern string) []string {
	names := map[string]bool{}
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		names[match[1]] = true
	}
	return slices.Sorted(maps.Keys(names))
}

// productSource is all the Go under internal, but for tests.
func productSource(t *testing.T) string {
	t.Helper()
	var source strings.Builder
	if err := filepath.WalkDir("../internal", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") {
			source.WriteString(read(t, path))
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
	return source.String()
}

func TestVersionIsTheCharts(t *testing.T) {
	var stated struct{ Version, AppVersion string }
	if err := yaml.Unmarshal([]byte(chart), &stated); err != nil {
		t.Fatal(err)
	}
	if got := Version(); got == "" || got != stated.AppVersion || got != stated.Version {
		t.Errorf("the version is %q, and Chart.yaml has %+v", got, stated)
	}
}

func TestAlertsAndDocsNameRealMetrics(t *testing.T) {
	rules, docs := read(t, "alerts/nodemoat.rules.yaml"), read(t, "../docs/metrics.md")
	metrics := namesIn(productSource(t), `"(nodemoat_\w+)"`)
	if documented := namesIn(docs, "(?m)^\\| `(nodemoat_\\w+)"); len(metrics) == 0 || !slices.Equal(documented, metrics) {
		t.Errorf("docs/metrics.md lists\n%s\nand the code has\n%s", documented, metrics)
	}
	for _, name := range namesIn(rules, `\b(nodemoat_\w+)`) {
		if !slices.Contains(metrics, name) {
			t.Errorf("an alert names %s, which is no metric", name)
		}
	}
	if alerts, documented := namesIn(rules, `alert: (\w+)`), namesIn(docs, "(?m)^\\| `(Nodemoat\\w+)"); len(alerts) == 0 || !slices.Equal(documented, alerts) {
		t.Errorf("docs/metrics.md lists\n%s\nand the rules have\n%s", documented, alerts)
	}
}
