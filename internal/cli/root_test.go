package cli

import (
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"nodemoat/deploy"
)

func runAs(t *testing.T, program string, args ...string) (output string, code int) {
	t.Helper()
	var out strings.Builder
	code = Run(t.Context(), args, Env{Program: program, Out: &out, Err: &out})
	return out.String(), code
}

func commandsUnder(cmd *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{cmd}
	for _, child := range cmd.Commands() {
		all = append(all, commandsUnder(child)...)
	}
	return all
}

// exampleArguments gives what follows each "nodemoat" that starts a command, up to the shell's next operator.
func exampleArguments(example string) (lines [][]string) {
	for line := range strings.Lines(strings.NewReplacer("\\\n", "", "<(", "", ")", "").Replace(example)) {
		words := strings.Fields(line)
		for i, word := range words {
			if word != "nodemoat" || i > 0 && !slices.Contains([]string{"|", "&&", "until", "source"}, words[i-1]) {
				continue
			}
			args := words[i+1:]
			if end := slices.IndexFunc(args, func(word string) bool { return strings.ContainsAny(word[:1], "|&<>#;") }); end >= 0 {
				args = args[:end]
			}
			lines = append(lines, args)
		}
	}
	return lines
}

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	for _, cmd := range commandsUnder(newRoot(Env{})) {
		if cmd.Short == "" || cmd.Long == "" {
			t.Errorf("%s lacks Short or Long", cmd.CommandPath())
		}
		shown := false
		for _, args := range exampleArguments(cmd.Example) {
			named, rest, err := newRoot(Env{}).Find(args)
			if err == nil {
				err = named.ParseFlags(rest)
			}
			if err != nil {
				t.Errorf("the example %q of %s: %v", args, cmd.CommandPath(), err)
			}
			shown = shown || !cmd.HasParent() || named.CommandPath() == cmd.CommandPath()
		}
		if !shown {
			t.Errorf("%s has no example of itself", cmd.CommandPath())
		}
	}
}

func TestNamesOfTheProgram(t *testing.T) {
	for _, tt := range []struct{ program, line, want string }{
		{"/bin/nodemoat", "scan --help", "Usage:\n  nodemoat scan "},
		{"/bin/nodemoat", "scan --help", "./chart | nodemoat scan "},
		{"/bin/kubectl-nodemoat", "scan --help", "Usage:\n  kubectl nodemoat scan "},
		{"/bin/kubectl-nodemoat", "scan --help", "./chart | kubectl nodemoat scan "},
		{"/bin/kubectl-nodemoat", "verify --help", "  kubectl nodemoat verify --name nodemoat -o json"},
		{"/bin/kubectl-nodemoat", "webhook config --help", "Examples:\n  kubectl nodemoat webhook config "},
		{"/bin/kubectl-nodemoat", "completion --help", "<(nodemoat completion bash)"},
		{"/bin/kubectl-nodemoat", "scan --nope", "see kubectl nodemoat scan --help"},
		{"kubectl-nodemoat.EXE", "--help", `Use "kubectl nodemoat [command] --help"`},
		{"/bin/kubectl_complete-nodemoat", "scan -o s", "sarif\n"},
	} {
		if got, _ := runAs(t, tt.program, strings.Fields(tt.line)...); !strings.Contains(got, tt.want) {
			t.Errorf("%s %s lacks %q:\n%s", tt.program, tt.line, tt.want, got)
		}
	}
}

func TestCompletionScripts(t *testing.T) {
	for shell, want := range map[string]string{
		"bash": "__start_nodemoat nodemoat", "zsh": "#compdef nodemoat", "fish": "complete -c nodemoat", "powershell": "-CommandName 'nodemoat'",
	} {
		if got, code := runAs(t, "kubectl-nodemoat", "completion", shell); code != exitClean || !strings.Contains(got, want) {
			t.Errorf("the script for %s, with exit code %d, lacks %q", shell, code, want)
		}
	}
	if got, code := runAs(t, "", "completion", "csh"); code != exitBroken || got != "nodemoat: name one shell: bash, zsh, fish, powershell\n" {
		t.Errorf("got exit code %d and %q", code, got)
	}
}

func TestVersion(t *testing.T) {
	want := "nodemoat " + deploy.Version() + " " + runtime.GOOS + "/" + runtime.GOARCH + " go"
	for _, arg := range []string{"version", "--version"} {
		if got, code := runAs(t, "kubectl-nodemoat", arg); code != exitClean || !strings.HasPrefix(got, want) {
			t.Errorf("%s gives exit code %d and %q, want %q", arg, code, got, want)
		}
	}
	for modified, want := range map[string]string{"false": " 0123456789ab", "true": " 0123456789ab+modified"} {
		if got := commit([]debug.BuildSetting{{Key: "vcs.revision", Value: "0123456789abcdef"}, {Key: "vcs.modified", Value: modified}}); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
