package compat

import (
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"
)

var update = flag.Bool("update", false, "add new facts to testdata/pins; no line is ever removed")

const (
	brokenPromise = "Earlier releases promised these lines, and what users wrote or stored relies on them. " +
		"Bring them back, and add what is new beside them (docs/compatibility.md)"
	newPromise = "These lines are new, and every later release must keep them. " +
		"If that is meant, run: go test ./test/compat -update"
)

// pin compares today's facts with testdata/pins/NAME.txt.
func pin(t *testing.T, name string, facts []string) {
	t.Helper()
	if len(facts) == 0 {
		t.Fatalf("found nothing to pin in %s", name)
	}
	if err := comparePin(filepath.Join("testdata", "pins", name+".txt"), facts, *update); err != nil {
		t.Error(err)
	}
}

func comparePin(path string, facts []string, add bool) error {
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	pinned, today := sets.New(strings.Split(string(text), "\n")...).Delete(""), sets.New(facts...)
	lines := func(s sets.Set[string]) string { return strings.Join(sets.List(s), "\n") + "\n" }
	switch lost, gained := pinned.Difference(today), today.Difference(pinned); {
	case len(lost) > 0:
		return fmt.Errorf("%s: %s:\n%sNew lines:\n%s", path, brokenPromise, lines(lost), lines(gained))
	case len(gained) == 0:
		return nil
	case add:
		return os.WriteFile(path, []byte(lines(today)), 0o644)
	default:
		return fmt.Errorf("%s: %s\n%s", path, newPromise, lines(gained))
	}
}

func TestAPinOnlyGrows(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		facts        string
		add          bool
		fails, after string
	}{
		{"c a", false, "", "a\nc\n"},
		{"a b c", false, newPromise, "a\nc\n"},
		{"c b a", true, "", "a\nb\nc\n"},
		{"a", false, brokenPromise, "a\nc\n"},
		{"a b", true, brokenPromise, "a\nc\n"},
	} {
		path := filepath.Join(t.TempDir(), "pin.txt")
		check(t, os.WriteFile(path, []byte("a\nc\n"), 0o644))
		err := comparePin(path, strings.Fields(c.facts), c.add)
		if (err == nil) != (c.fails == "") || !strings.Contains(fmt.Sprint(err), c.fails) || read(t, path) != c.after {
			t.Errorf("%q with -update=%t: got %v, and the file %q", c.facts, c.add, err, read(t, path))
		}
	}
}

// A sample that could be edited would prove nothing about what users have stored.
func TestSamplesAreUnchanged(t *testing.T) {
	t.Parallel()
	var facts []string
	for _, path := range append(samples(t, "*"), glob(t, "../../internal/enroll/machine/testdata/state-v*.json")...) {
		facts = append(facts, fmt.Sprintf("%s %x", filepath.ToSlash(path), sha256.Sum256([]byte(read(t, path)))))
	}
	pin(t, "samples", facts)
}
