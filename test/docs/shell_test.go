package docs

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/util/cert"
	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/interp"
	"mvdan.cc/sh/v3/syntax"

	"nodemoat/internal/cli"
	"nodemoat/internal/testcluster"
	"nodemoat/internal/testcluster/testchart"
)

// shell follows one page's commands in order, in a folder of its own. It starts
// no program that a page names: nodemoat runs in this process, and helm only renders.
type shell struct {
	t       *testing.T
	chart   string
	targets []string

	// The commands of a pipeline run at once, and take turns here.
	mu      sync.Mutex
	faults  []error
	printed strings.Builder
	ran     []string
}

func newShell(t *testing.T) *shell {
	s := &shell{t: t, chart: testchart.Dir(t), targets: matchesIn(t, "Makefile", `(?m)^([a-z0-9-]+):`)}
	examples := filepath.Join(testcluster.Root(t), "examples")
	log := string(read(t, "test/docs/testdata/audit.log"))
	t.Chdir(t.TempDir())
	// What pages call the reader's own files.
	for name, example := range map[string]string{"examples": ".", "manifests": "cluster", "configs": "joining"} {
		must(t, os.CopyFS(name, os.DirFS(filepath.Join(examples, example))))
	}
	must(t, os.Mkdir("logs", 0o700))
	s.write("logs/audit.log", log)
	s.write("audit.log", log)
	ca, err := cert.NewSelfSignedCACert(cert.Config{CommonName: "example"}, ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	must(t, err)
	s.write("ca.crt", string(pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: ca.Raw})))
	// Should a command look for a cluster after all, it fails before it dials.
	s.write("kubeconfig", "this is no kubeconfig")
	t.Setenv("KUBECONFIG", "kubeconfig")
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	return s
}

func (s *shell) write(name, text string) { must(s.t, os.WriteFile(name, []byte(text), 0o600)) }

func (s *shell) follow(b block) error {
	switch b.language {
	case "csv":
		s.write("machines.csv", b.text)
	case "sh":
		return s.interpret(b.text, "")
	case "console":
		var faults []error
		for _, turn := range strings.Split("\n"+b.text, "\n$ ")[1:] {
			command, shown, _ := strings.Cut(strings.ReplaceAll(turn, "\\\n", ""), "\n")
			faults = append(faults, s.interpret(command, shown))
		}
		return errors.Join(faults...)
	}
	return nil
}

// interpret checks a script and, if any of it ran, the output that the page shows.
// That may be wrapped otherwise, and "..." stands for any text.
func (s *shell) interpret(script, shown string) error {
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil {
		return err
	}
	runner, err := interp.New(interp.Env(expand.ListEnviron()), interp.OpenHandler(openLocal),
		interp.ExecHandlers(func(interp.ExecHandlerFunc) interp.ExecHandlerFunc { return s.exec }))
	must(s.t, err)
	ranBefore := len(s.ran)
	s.faults = nil
	s.printed.Reset()
	if err := runner.Run(s.t.Context(), file); err != nil && !errors.As(err, new(interp.ExitStatus)) {
		return err
	}
	if len(s.ran) > ranBefore {
		rest := strings.Join(strings.Fields(s.printed.String()), " ")
		for part := range strings.SplitSeq(shown, "...") {
			var found bool
			if _, rest, found = strings.Cut(rest, strings.Join(strings.Fields(part), " ")); !found {
				return fmt.Errorf("%s does not print\n%s\nbut\n%s", script, part, s.printed.String())
			}
		}
	}
	return errors.Join(s.faults...)
}

// openLocal keeps redirections in the page's folder.
func openLocal(_ context.Context, path string, flag int, mode os.FileMode) (io.ReadWriteCloser, error) {
	if file, err := os.OpenFile(filepath.Base(path), flag, mode); err == nil {
		return file, nil
	}
	return os.Open(os.DevNull)
}

// exec succeeds whatever it finds, so that the rest of the script is checked too.
func (s *shell) exec(ctx context.Context, args []string) error {
	streams := interp.HandlerCtx(ctx)
	if streams.Stdin != nil {
		_, _ = io.Copy(io.Discard, streams.Stdin)
	}
	line := strings.Join(args, " ")
	if len(args) > 1 && (args[0] == "sudo" || args[0] == "kubectl" && args[1] == "nodemoat") {
		args = args[1:]
	}
	var stdout bytes.Buffer
	var err error
	s.mu.Lock()
	switch filepath.Base(args[0]) {
	case "nodemoat":
		err = s.nodemoat(ctx, args[1:], &stdout)
	case "make":
		err = s.checkMake(args[1:])
	case "helm":
		err = s.checkHelm(args[1:])
	}
	if err != nil {
		s.faults = append(s.faults, fmt.Errorf("%s: %w", line, err))
	}
	s.mu.Unlock()
	_, _ = stdout.WriteTo(streams.Stdout)
	return nil
}

func (s *shell) nodemoat(ctx context.Context, args []string, stdout io.Writer) error {
	cmd, err := parse(args)
	if err != nil {
		return err
	}
	if !worksOffline(cmd) {
		s.t.Log("parsed:", args)
		return nil
	}
	s.t.Log("ran:", args)
	s.ran = append(s.ran, cmd.Name())
	var stderr strings.Builder
	env := cli.Env{In: strings.NewReader(""), Out: io.MultiWriter(stdout, &s.printed), Err: io.MultiWriter(&stderr, &s.printed), Now: time.Now}
	if code := cli.Run(ctx, args, env); code > 1 {
		return fmt.Errorf("exit code %d\n%s", code, stderr.String())
	}
	return nil
}

func (s *shell) checkMake(args []string) error {
	for _, arg := range args {
		if !strings.Contains(arg, "=") && !slices.Contains(s.targets, arg) {
			return fmt.Errorf("the Makefile has no target %s", arg)
		}
	}
	return nil
}

// checkHelm renders the chart with the line's values.
func (s *shell) checkHelm(args []string) error {
	var values []string
	for i, arg := range args {
		switch {
		case strings.HasPrefix(arg, "--set") && strings.Contains(arg, "="):
			values = append(values, arg)
		case strings.HasPrefix(arg, "--set") && i+1 < len(args):
			values = append(values, arg, args[i+1])
		}
	}
	if len(values) == 0 {
		return nil
	}
	return render(s.t, s.chart, values...)
}
