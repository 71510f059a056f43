package apply_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"nodemoat/internal/enroll/machine/apply"
	"nodemoat/internal/testcluster/filetree"
)

var errKilled = errors.New("killed")

func killAt(step int) func() error {
	return func() error {
		if step--; step < 0 {
			return errKilled
		}
		return nil
	}
}

// kill runs a config as far as a step, and reports whether there were that many.
func (m machine) kill(config string, step int, activate func(apply.Result) error) bool {
	m.t.Helper()
	_, err := m.run(config, killAt(step), activate)
	if !errors.Is(err, errKilled) {
		must(m.t, err)
	}
	return err != nil
}

// inMemory moves a test's folders to a tmpfs, since it waits for the disk thousands of times.
func inMemory(t *testing.T) {
	if dir, err := os.MkdirTemp("/dev/shm", "nodemoat"); err == nil {
		t.Cleanup(func() { os.RemoveAll(dir) })
		t.Setenv("TMPDIR", dir)
	}
}

func TestKilledAtEveryStep(t *testing.T) {
	inMemory(t)
	for name, c := range map[string]struct{ before, killed string }{
		"first run": {"", everything}, "change": {everything, turned}, "withdrawal": {everything, "storage: {}"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			prepare := func() machine {
				m := installed(t)
				if c.before != "" {
					m.apply(c.before)
				}
				return m
			}
			whole := prepare()
			old := whole.tree()
			wantResult := whole.apply(c.killed)
			want := filetree.Describe(t, whole.dir)
			step := 0
			for ; ; step++ {
				m := prepare()
				var told []apply.Result
				activate := func(result apply.Result) error { told = append(told, result); return nil }
				if !m.kill(c.killed, step, activate) {
					break
				}
				about := fmt.Sprint("killed at step ", step)
				for name, entry := range m.readable() {
					if !strings.HasSuffix(name, ".tmp") && name != recordFile && entry != old[name].Contents && entry != want[name].Contents {
						t.Fatalf("%s: %s is half written: %q", about, name, entry)
					}
				}
				_, err := m.run(c.killed, nil, activate)
				must(t, err)
				same(t, about, filetree.Describe(t, m.dir), want)
				// Only the list of what is kept is not stored.
				told[0].Kept = wantResult.Kept
				same(t, about, told[0], wantResult)
			}
			if step < 30 {
				t.Errorf("only %d steps", step)
			}
		})
	}
}

// readable returns the files that others than their owner may open.
func (m machine) readable() map[string]string {
	files := map[string]string{}
	must(m.t, filepath.Walk(m.dir, func(path string, info fs.FileInfo, err error) error {
		switch {
		case info.IsDir() && info.Mode()&0o011 == 0:
			return fs.SkipDir
		case info.Mode().IsRegular() && info.Mode()&0o044 != 0:
			var data []byte
			data, err = os.ReadFile(path)
			files[strings.TrimPrefix(path, m.dir)] = string(data)
		}
		return err
	}))
	return files
}

func TestASecretIsNeverReadableAndNeverLeftBehind(t *testing.T) {
	inMemory(t)
	// First its directory hides it, and then its own mode.
	configs := []string{
		`storage: {directories: [{path: /keys, mode: 0700}], files: [{path: /keys/a, contents: {source: "data:,hunter2"}},
			{path: /key, mode: 0600, contents: {source: "data:,hunter2"}}, {path: /open, mode: 0600, append: [{source: "data:,hunter2"}]}]}`,
		`storage: {directories: [{path: /keys, mode: 0755}], files: [{path: /keys/a, mode: 0600, contents: {source: "data:,hunter2"}},
			{path: /key, mode: 0644, contents: {source: "data:,public"}}]}`,
	}
	m := newMachine(t, "open = theirs")
	for _, config := range configs {
		_, err := m.run(config, func() error {
			for name, contents := range m.readable() {
				if strings.Contains(contents, "hunter2") {
					return errors.New(name + " is readable")
				}
			}
			return nil
		}, nil)
		must(t, err)
	}
	for step := 0; ; step++ {
		m := newMachine(t, "open = theirs")
		if !m.kill(configs[0], step, nil) {
			break
		}
		m.apply("")
		var names []string
		for name, entry := range filetree.Describe(t, m.dir, recordFile) {
			names = append(names, name+entry.Contents)
		}
		same(t, fmt.Sprint("withdrawn after step ", step), slices.Sorted(slices.Values(names)), []string{"/opentheirs", "/var", "/var/lib", stateDirectory})
	}
}
