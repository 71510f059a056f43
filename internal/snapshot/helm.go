package snapshot

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

const chartFile = "Chart.yaml"

var errTemplate = errors.New("found {{ }}")

func chartError(folder string) error {
	return fmt.Errorf("this is a Helm chart, which must be rendered first: %s", helmCommand(folder))
}

func helmCommand(folder string) string {
	if folder == "" {
		folder = "CHART"
	} else if !filepath.IsAbs(folder) && !strings.HasPrefix(folder, ".") {
		folder = "./" + folder // or Helm may take it for REPO/CHART
	}
	return "helm template " + shellWord(folder) + " | nodemoat scan -"
}

func shellWord(word string) string {
	if !strings.ContainsAny(word, " \t\n\"'`$\\&|;<>()*?[]{}#~!") {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// templateError is an error in a document that has {{ }} in it.
type templateError struct {
	cause error
	chart string
}

func (e *templateError) Error() string {
	return fmt.Sprintf("%v; this looks like a Helm template, which must be rendered first: %s", e.cause, helmCommand(e.chart))
}

func (e *templateError) Unwrap() error { return e.cause }

// enclosingChart is the chart whose templates folder holds the file, if any.
func enclosingChart(file string) string {
	for folder := filepath.Dir(RealPath(file)); folder != filepath.Dir(folder); folder = filepath.Dir(folder) {
		if filepath.Base(folder) != "templates" {
			continue
		}
		if _, err := os.Stat(filepath.Join(filepath.Dir(folder), chartFile)); err == nil {
			return filepath.Dir(folder)
		}
	}
	return ""
}

// templated finds the templates that are valid YAML because their {{ }} are
// quoted. Only names are searched: real objects have {{ }} in other fields.
func (r *record) templated() bool {
	has := func(name string) bool { return strings.Contains(name, "{{") }
	switch c := r.content.(type) {
	case *Workload:
		if has(c.Credentials.Account) || slices.ContainsFunc(c.Template.Spec.Containers, func(c corev1.Container) bool { return has(c.Image) }) {
			return true
		}
	case *Binding:
		for _, subject := range c.Subjects {
			if has(subject.Namespace) || has(subject.Name) || has(c.RoleRef.Name) {
				return true
			}
		}
	}
	return has(r.name.Name) || has(r.name.Namespace)
}
