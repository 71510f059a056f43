package exposure_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/client-go/rest"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/quarantine/exposure"
	"nodemoat/internal/testcluster"
	"nodemoat/internal/testcluster/assets"
	"nodemoat/internal/testcluster/testchart"
)

type charted struct {
	*testcluster.Lazy
	installed sync.Once
}

var clusters = map[string]*charted{
	assets.Newest: {Lazy: testcluster.NewLazy(testcluster.WithControllers("serviceaccount-token-controller"))},
	assets.Oldest: {Lazy: testcluster.NewLazy(testcluster.WithVersion(assets.Oldest))},
}

func TestMain(m *testing.M) {
	for _, cluster := range clusters {
		defer cluster.Stop()
	}
	m.Run()
}

// world is a shared cluster with the chart. Each test has its own node and namespaces.
type world struct {
	*testcluster.Cluster
	role *rest.Config
}

func newWorld(t testing.TB, version string) world {
	t.Helper()
	c := clusters[version].Get(t)
	clusters[version].installed.Do(func() { testchart.Install(t, c) })
	return world{c, testchart.Token(t, c, "quarantine")}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func optionsFor(node string) exposure.Options {
	return exposure.Options{Node: node, Namespace: testchart.Namespace, Now: time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)}
}

func record(t testing.TB, config *rest.Config, node string) *v1alpha1.Exposure {
	t.Helper()
	e, err := exposure.Record(t.Context(), config, optionsFor(node))
	must(t, err)
	return e
}

func sharpen(t testing.TB, config *rest.Config, node string, recorded *v1alpha1.Exposure) *v1alpha1.Exposure {
	t.Helper()
	e, err := exposure.Sharpen(t.Context(), config, node, recorded)
	must(t, err)
	return e
}

// grant binds rules to a subject, in a namespace or else everywhere.
func (w world) grant(t testing.TB, name, namespace, subject, rules string) {
	t.Helper()
	kind := "RoleBinding"
	if namespace == "" {
		kind = "ClusterRoleBinding"
	}
	w.Apply(t, fmt.Sprintf(`---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: %[1]s}, rules: [%[5]s]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: %[2]s, metadata: {name: %[1]s, namespace: %[3]q}, roleRef: {kind: ClusterRole, name: %[1]s}, subjects: [%[4]s]}`,
		name, kind, namespace, subject, rules))
}

func account(namespace, name string) string {
	return fmt.Sprintf("{kind: ServiceAccount, namespace: %s, name: %s}", namespace, name)
}

func rule(verbs, group, resources, names string) string {
	return fmt.Sprintf("{verbs: [%s], apiGroups: [%q], resources: [%s], resourceNames: [%s]}", verbs, group, resources, names)
}

// accountsOf gives a line for each account, with its powers.
func accountsOf(e *v1alpha1.Exposure) (lines []string) {
	for _, a := range e.Accounts {
		line := fmt.Sprint(a.Namespace, "/", a.Name, " ", a.Access)
		if a.Unbound {
			line += " unbound"
		}
		for _, r := range a.Reach {
			line += fmt.Sprintf(" %s=%s", r.Power, strings.Join(r.Scopes, ","))
		}
		lines = append(lines, line)
	}
	return lines
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// watching shows each request to a function, which may fail it.
func watching(config *rest.Config, see func(*http.Request) error) *rest.Config {
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if err := see(r); err != nil {
				return nil, err
			}
			return next.RoundTrip(r)
		})
	})
	return config
}
