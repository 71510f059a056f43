//go:build node

package join

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// process ends with the test that started it, at the latest.
type process struct {
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

func start(t *testing.T, line ...string) *process {
	t.Helper()
	log := must(os.Create(filepath.Join(t.TempDir(), "log")))
	defer log.Close()
	p := &process{cmd: exec.Command(line[0], line[1:]...), log: log.Name(), exited: make(chan struct{})}
	p.cmd.Stdout, p.cmd.Stderr = log, log
	check(t, p.cmd.Start())
	go func() {
		_ = p.cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.signal(os.Kill)
		if text := p.output(); t.Failed() {
			t.Logf("%s:\n%s", strings.Join(line, " "), text[max(0, len(text)-6000):])
		}
	})
	return p
}

func (p *process) output() string { return read(p.log) }

func (p *process) signal(signal os.Signal) {
	_ = p.cmd.Process.Signal(signal)
	<-p.exited
}

// wait gives the exit code, which is -1 after a kill.
func (p *process) wait(t *testing.T) int {
	t.Helper()
	select {
	case <-p.exited:
	case <-time.After(2 * time.Minute):
		t.Fatalf("%s does not end", p.cmd)
	}
	return p.cmd.ProcessState.ExitCode()
}

// exits gives the output.
func (p *process) exits(t *testing.T, want int) string {
	t.Helper()
	if code := p.wait(t); code != want {
		t.Fatalf("%s ended with %d, want %d", p.cmd, code, want)
	}
	return p.output()
}

// says is a check for a line with all these parts.
func (p *process) says(parts ...string) func() error {
	return func() error {
		for line := range strings.Lines(p.output()) {
			if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
				return nil
			}
		}
		return fmt.Errorf("%s has printed no line with %q", p.cmd, parts)
	}
}

// read is empty for a missing file.
func read(path ...string) string {
	content, _ := os.ReadFile(filepath.Join(path...))
	return string(content)
}

func write(t *testing.T, path, content string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, []byte(content), 0o600))
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
