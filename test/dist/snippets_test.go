//go:build node

package dist

import (
	"os"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

func readYAML[T any](t *testing.T, path string) (into T) {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	must(t, yaml.Unmarshal(data, &into))
	return into
}

// inRepository gives a user's repository with the example cluster's manifests, and the program on the PATH.
const inRepository = `tar -xzf $D/nodemoat_${V}_linux_$ARCH.tar.gz; cp -r $D/manifests .` + "\n"

func (u user) preCommitHook(t *testing.T) {
	hook := readYAML[[]struct {
		Entry string
		Args  []string
	}](t, ".pre-commit-hooks.yaml")[0]
	contains(t, u.run(t, inRepository+hook.Entry+" "+strings.Join(hook.Args, " ")+` || echo "exit $?"`), "kube-system/kured", "\nexit 1\n")
	// KUBECONFIG names a cluster that answers.
	contains(t, u.run(t, inRepository+hook.Entry+` --fail-on low || echo "exit $?"`), "no cluster is configured", "\nexit 2\n")
}

func (u user) workflow(t *testing.T) {
	type step struct{ ID, Run string }
	var script string
	for _, s := range readYAML[struct {
		Jobs map[string]struct{ Steps []step }
	}](t, "examples/ci/github-actions.yml").Jobs["scan"].Steps {
		if s.ID == "scan" {
			script = s.Run
		}
	}
	script = `GITHUB_OUTPUT=output; (` + script + `) || echo "exit $?"; cat output nodemoat.sarif`
	contains(t, u.run(t, inRepository+script), "exit 1\ncode=1\n", `"uri": "manifests/kured.yaml"`)
	contains(t, u.run(t, inRepository+"rm -r manifests; "+script), "exit 2\ncode=2\n")
}
