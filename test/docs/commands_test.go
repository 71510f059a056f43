package docs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"nodemoat/internal/cli"
)

func TestCommands(t *testing.T) {
	ran := map[string]bool{}
	for _, p := range manual(t) {
		t.Run(p.path, func(t *testing.T) {
			s := newShell(t)
			for _, b := range p.blocks {
				if err := s.follow(b); err != nil {
					t.Errorf("%s:%d: %v", p.path, b.line, err)
				}
			}
			for _, span := range p.spans {
				if err := s.checkMention(span); err != nil {
					t.Errorf("%s: `%s`: %v", p.path, span, err)
				}
			}
			for _, name := range s.ran {
				ran[name] = true
			}
		})
	}
	// A fault in the choice of what to run must not leave everything merely parsed.
	for _, name := range []string{"scan", "confine", "explain", "learn", "profiles", "inventory", "check-config", "pointer"} {
		if !ran[name] {
			t.Errorf("no page runs nodemoat %s", name)
		}
	}
}

func TestWrongCommandsFail(t *testing.T) {
	s := newShell(t)
	for _, b := range []block{
		{language: "sh", text: "nodemoat scann"},
		{language: "sh", text: "nodemoat verify --none | kubectl apply -f -"},
		{language: "sh", text: "nodemoat confine --mode strict"},
		{language: "sh", text: "nodemoat quarantine"},
		{language: "sh", text: "nodemoat scan examples/none"},
		{language: "sh", text: "nodemoat scan examples/cluster --node none"},
		{language: "sh", text: "make none"},
		{language: "sh", text: "helm upgrade nodemoat deploy/chart --set roles.serve.enabled=true"},
		{language: "console", text: "$ nodemoat scan examples/cluster\n3 of 5 nodes\n"},
	} {
		if s.follow(b) == nil {
			t.Errorf("this passes: %s", b.text)
		}
	}
	for _, span := range []string{"nodemoat scann", "nodemoat scan --none", "nodemoat scan -z", "make none"} {
		if s.checkMention(span) == nil {
			t.Errorf("this passes: `%s`", span)
		}
	}
}

func TestWhatCouldConnectIsOnlyParsed(t *testing.T) {
	s := newShell(t)
	must(t, s.follow(block{language: "sh", text: `
		nodemoat join --print-identity
		nodemoat scan
		nodemoat scan --cluster examples/cluster
		nodemoat scan examples/cluster --server https://127.0.0.1:1
		nodemoat scan --static-pods /etc/kubernetes/manifests
		nodemoat verify
		nodemoat publish examples/cluster`}))
	if len(s.ran) > 0 {
		t.Errorf("ran %v", s.ran)
	}
}

// parse checks a command line as far as is possible without running it.
func parse(args []string) (*cobra.Command, error) {
	cmd, rest, err := cli.Commands().Find(args)
	if err != nil {
		return nil, err
	}
	cmd.InitDefaultHelpFlag()
	cmd.InitDefaultVersionFlag()
	if err := cmd.ParseFlags(rest); err != nil || cmd.Flags().Changed("help") {
		return cmd, err
	}
	return cmd, errors.Join(cmd.ValidateArgs(cmd.Flags().Args()), cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
}

// worksOffline lists what may run: a command that needs no cluster, on files that the page's folder has.
func worksOffline(cmd *cobra.Command) bool {
	flags := cmd.Flags()
	connects := flags.Changed("cluster")
	cli.ConnectionFlags().VisitAll(func(shared *pflag.Flag) {
		flag := flags.Lookup(shared.Name)
		connects = connects || flag != nil && flag.Changed && flag.Usage == shared.Usage
	})
	if connects {
		return false
	}
	switch cmd.Name() {
	case "rules", "profiles", "version":
		return true
	case "verify":
		return flags.Changed("print-rbac")
	case "pointer":
		return hasInputs(flags, nil)
	case "scan", "confine", "explain", "learn", "inventory", "check-config":
		return flags.NArg() > 0 && hasInputs(flags, flags.Args())
	}
	return false
}

func hasInputs(flags *pflag.FlagSet, paths []string) bool {
	for _, name := range []string{"baseline", "old", "new", "event", "policy", "ca-file", "token-file", "webhook-ca"} {
		if !flags.Changed(name) {
			continue
		}
		switch value := flags.Lookup(name).Value.(type) {
		case pflag.SliceValue:
			paths = append(paths, value.GetSlice()...)
		default:
			paths = append(paths, value.String())
		}
	}
	return !flags.Changed("static-pods") && !slices.ContainsFunc(paths, func(path string) bool {
		if strings.HasPrefix(path, "examples/") {
			return false // If it is missing, the run says so.
		}
		// A command that was only parsed leaves its output empty.
		info, err := os.Stat(path)
		return err != nil || !filepath.IsLocal(path) || info.Size() == 0 && !info.IsDir()
	})
}

// checkMention checks code in running text, which has placeholders and leaves out arguments, for its names alone.
func (s *shell) checkMention(span string) error {
	span, _, _ = strings.Cut(span, " | ")
	words := strings.Fields(span)
	switch {
	case len(words) < 2:
		return nil
	case words[0] == "make":
		return s.checkMake(words[1:])
	case words[0] != "nodemoat" || words[1] == strings.ToUpper(words[1]):
		return nil
	}
	cmd, rest, err := cli.Commands().Find(words[1:])
	if err != nil {
		return err
	}
	cmd.InitDefaultHelpFlag()
	cmd.InitDefaultVersionFlag()
	for _, word := range rest {
		word, _, _ = strings.Cut(word, "=")
		long, isLong := strings.CutPrefix(word, "--")
		isShort := !isLong && len(word) == 2 && word[0] == '-'
		if isLong && cmd.Flags().Lookup(long) == nil || isShort && cmd.Flags().ShorthandLookup(word[1:]) == nil {
			return fmt.Errorf("%s has no flag %s", cmd.CommandPath(), word)
		}
	}
	return nil
}
